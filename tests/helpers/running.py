"""Short ways to run an agent and look at what happened."""

import asyncio
import inspect
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

from rondel import Runtime

from helpers import postgres


async def run_once(agent, message="Hello", db=":memory:", **options):
    """The ended run and its journaled events."""
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, message, **options)
        return run, await rondel.journal(run.id, role="admin")


def of_type(events, type):
    return [event.data for event in events if event.type == type]


def outcomes(events):
    finished = sorted(of_type(events, "leg.finished"), key=lambda leg: [*map(int, leg["leg"].split("."))])
    return [leg["outcome"] for leg in finished]


def shown_text(events):
    """What a client shows: the deltas after the last reset."""
    text = ""
    for event in events:
        text = "" if event.type == "text.reset" else text + event.text
    return text


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (await met if inspect.isawaitable(met := condition()) else met):
        assert time.monotonic() < deadline, "The condition never held."
        await asyncio.sleep(0.01)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def sql(db, statement, *parameters):
    if "://" in str(db):
        return postgres.sql(db, statement, parameters)
    with closing(sqlite3.connect(db, timeout=30)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def stored_bytes(db):
    """Call it with the database closed."""
    if "://" in str(db):
        return postgres.stored_bytes(db)
    return b"".join(file.read_bytes() for file in db.parent.glob(f"{db.name}*"))


def tables(db):
    if "://" in str(db):
        return [
            name for [name] in sql(db, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        ]
    return [
        name
        for [name] in sql(db, "SELECT name FROM sqlite_master WHERE type = 'table'")
        if "sqlite" not in name
    ]


@contextmanager
def stalled(db):
    """Nobody else can change a run meanwhile."""
    if "://" in str(db):
        with postgres.stalled(db):
            yield
    else:
        with closing(sqlite3.connect(db, timeout=30, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


def is_sound(db):
    """A killed client cannot damage PostgreSQL's files, so only SQLite's are examined."""
    return "://" in str(db) or sql(db, "PRAGMA integrity_check") == [("ok",)]


def connect(db):
    """As an application would, with a transaction that it commits itself."""
    return postgres.connect(db, autocommit=False) if "://" in str(db) else sqlite3.connect(db, timeout=30)
