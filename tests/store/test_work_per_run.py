"""What a plain run costs SQLite and the collector, as counts."""

import asyncio
import gc
import sqlite3
import threading

import pytest

from rondel import Agent, Conflict, Runtime
from rondel.core.state import RunState
from rondel.store.database import Database
from rondel.testing import ScriptedModel, call

from helpers.running import until

pytestmark = pytest.mark.only_on("sqlite")


async def look_up(city: str) -> str:
    return f"Sunny in {city}"


def two_passes(runs):
    return Agent("a", model=ScriptedModel([call("look_up", city="Lima"), "Sunny."] * runs), tools=[look_up])


def watch_connections(monkeypatch, watch):
    connect = sqlite3.connect

    def watched(*args, **kwargs):
        watch(connection := connect(*args, **kwargs))
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)


async def test_a_second_run_has_none_of_its_inserts_compiled_again(db, monkeypatch):
    compiled = []

    def note(action, table, *_):  # SQLite asks only as it compiles a statement.
        if action == sqlite3.SQLITE_INSERT and table in ("threads", "runs", "journal", "spend"):
            compiled.append(table)
        return sqlite3.SQLITE_OK

    watch_connections(monkeypatch, lambda connection: connection.set_authorizer(note))
    async with Runtime([two_passes(2)], db=db) as rondel:
        await rondel.run("a", "Weather?")
        assert "threads" in compiled
        compiled.clear()
        assert (await rondel.run("a", "Weather?")).output == "Sunny."
        assert compiled == []


async def test_an_ended_run_is_freed_without_the_collector(db):
    async with Runtime([two_passes(1)], db=db) as rondel:
        gc.disable()
        try:
            id = (await rondel.run("a", "Weather?")).id
            await rondel.submit("a", "Later.", delay=600)  # The store's thread holds its latest write.
            await until(
                lambda: not any(type(one) is RunState and one.identity.id == id for one in gc.get_objects())
            )
        finally:
            gc.enable()


async def test_a_write_that_refuses_undoes_only_itself_in_a_shared_commit(db):
    def write(tx, n):
        if n % 5 == 1:
            raise Conflict("before a change")
        tx.execute("INSERT INTO numbers VALUES (?)", (n,))
        if n % 5 == 3:
            raise Conflict("after a change")
        return n

    database, all_are_queued = Database(str(db)), threading.Event()
    try:
        await database.write(lambda tx: tx.execute("CREATE TABLE numbers (n)"))
        first = database.write(lambda tx: all_are_queued.wait())
        writes = [database.write(write, n) for n in range(20)]
        all_are_queued.set()
        _, *outcomes = await asyncio.gather(first, *writes, return_exceptions=True)
        stored = await database.read(lambda tx: tx.execute("SELECT n FROM numbers ORDER BY rowid"))
    finally:
        database.close()

    kept = [n for n in range(20) if n % 5 not in (1, 3)]
    assert [one for one in outcomes if not isinstance(one, Conflict)] == kept
    assert stored == [(n,) for n in kept]
