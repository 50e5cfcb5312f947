import asyncio
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from rondel import Agent, ConfigError, Conflict, NotFound, Runtime
from rondel.client import Client
from rondel.testing import ScriptedModel

import helpers
from helpers.running import connect, is_sound, sql, until

DIES = [sys.executable, str(Path(helpers.__file__).with_name("dies.py"))]


def insert(db, **columns):
    columns = {"agent": "a", "input": "Hello"} | columns
    names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    return sql(db, f"INSERT INTO inbox ({names}) VALUES ({marks}) RETURNING id", *columns.values())[0][0]


def first_entries(db):
    rows = sql(db, "SELECT data, body FROM journal WHERE seq = 1 ORDER BY run")
    return [json.loads(data) | json.loads(body) for data, body in rows]


async def test_a_row_becomes_a_run_when_its_transaction_commits(db):
    async with Runtime([Agent("a", model=ScriptedModel(["Hi."]))], db=db) as runtime:
        with closing(connect(db)) as connection:
            connection.execute("INSERT INTO inbox (agent, input) VALUES ('a', 'Never')")
            connection.rollback()
            connection.execute("INSERT INTO inbox (agent, input) VALUES ('a', 'Hello')")
            connection.commit()
        await until(lambda: runtime.runs(status="done"))
        [run] = await runtime.runs()
    assert (run.input, run.output) == ("Hello", "Hi.")
    assert sql(db, "SELECT run_id, input, error FROM inbox") == [(run.id, None, None)]


async def test_every_column_is_plain_text(opened, db, backend):
    runtime = await opened()
    nul = "\x00" if backend == "sqlite" else ""  # PostgreSQL refuses it to whoever inserts.
    row = {"input": f"C:\\u0041 é{nul}", "user": "CORP\\ana", "tenant": "bank", "thread": 7, "key": "k"}
    for _ in range(2):
        insert(db, **row, context='{"order": 1}')
    await runtime.triggers.catch_up()
    [run] = await runtime.runs(user="CORP\\ana", tenant="bank")
    assert (run.input, run.thread) == (row["input"], "7")
    assert first_entries(db) == [{"trigger": "inbox", "input": row["input"], "context": {"order": 1}}]
    assert sql(db, "SELECT run_id, input, context FROM inbox") == [(run.id, None, None)] * 2
    assert Client(db).submit("a", row.pop("input"), **row | {"thread": "7"}).id == run.id


async def test_a_delay_counts_from_the_insert(opened, db):
    runtime = await opened()
    inserted = time.time() - 600
    insert(db, delay=3600, created_at=inserted)
    insert(db, delay=60, created_at=inserted)
    await runtime.triggers.catch_up()
    later, due = first_entries(db)
    assert (later["due"], "due" in due) == (pytest.approx(inserted + 3600, abs=60), False)


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"input": None}, "empty"),
        ({"input": " "}, "empty"),
        ({"input": "x" * 10_000_001}, "longer than"),
        ({"user": ""}, "user must be"),
        ({"user": b"\xff"}, "user is not UTF-8"),
        ({"context": "{"}, "not valid JSON"),
        ({"context": "[1]"}, "must be a table"),
        ({"context": "[" * 10_000}, "nested"),
        ({"delay": "soon"}, "delay must be"),
        ({"delay": -1}, "delay must be"),
        ({"delay": float("inf"), "created_at": float("inf")}, "delay must be"),
        ({"key": "used"}, "different input"),
        ({"thread": "full"}, "unanswered"),
        ({"agent": "aa"}, "Did you mean 'a'"),
    ],
)
async def test_a_bad_row_is_marked_and_blocks_nothing(opened, db, backend, monkeypatch, columns, reason):
    if backend == "postgres" and any(
        isinstance(value, bytes) or value == "soon" for value in columns.values()
    ):
        pytest.skip("PostgreSQL's columns cannot hold a value of another type.")
    monkeypatch.setattr("rondel.common.limits.THREAD_BACKLOG", 1)
    runtime = await opened()
    insert(db, input="First", key="used", thread="full")
    bad = insert(db, **columns)
    insert(db, input="Last")
    assert await runtime.triggers.catch_up() == 2
    [marked] = await runtime.triggers.rejected(10)
    assert (marked["id"], reason in marked["error"]) == (bad, True)
    assert [run.input for run in await runtime.runs()] == ["Last", "First"]
    assert sql(db, "SELECT sum(unfinished) FROM threads") == [(2,)]


@pytest.mark.only_on("sqlite")
async def test_text_that_is_not_utf8_fails_no_query(opened, db):
    runtime = await opened()
    junk = "CAST(x'ff' AS TEXT)"
    sql(db, f"INSERT INTO inbox (agent, input, tenant, delay) VALUES ({junk}, {junk}, {junk}, {junk})")
    sql(db, f"INSERT INTO inbox (agent, input, thread, created_at) VALUES ('a', 'Hi', {junk}, {junk})")
    sql(db, "INSERT INTO inbox (agent, input) VALUES ('a', CAST(x'636166e9' AS TEXT))")
    await runtime.triggers.catch_up()
    assert [run.input for run in await runtime.runs()] == ["café"]
    assert len(await runtime.triggers.rejected()) == 2
    assert (
        len(await runtime.triggers.rejected(tenant="default")) == len(await runtime.triggers.rejected(1)) == 1
    )


async def test_a_mended_row_is_tried_again(opened, db):
    runtime = await opened()
    insert(db, context="{")
    await runtime.triggers.catch_up()
    sql(db, "UPDATE inbox SET context = NULL, error = NULL")
    assert await runtime.triggers.catch_up() == 1


async def test_a_row_waits_for_the_worker_that_has_its_agent(opened, db):
    ours, theirs = await opened(), await opened(agents=["b"])
    await theirs.triggers.catch_up()
    insert(db, agent="b")
    old, new = insert(db, agent="b"), insert(db, agent="c")
    await ours.triggers.catch_up()
    assert [row["id"] for row in await ours.triggers.rejected()] == [new]
    sql(db, "UPDATE inbox SET created_at = created_at - 4000 WHERE id <= ?", old)
    fresh = insert(db, agent="b")
    await ours.triggers.catch_up()
    assert sql(db, "SELECT id FROM inbox WHERE error IS NULL") == [(fresh,)]

    assert await theirs.triggers.catch_up() == 3
    assert await (await opened(agents=["c"])).triggers.catch_up() == 1
    assert await ours.triggers.rejected() == []


async def test_runtimes_that_race_take_each_row_once_and_in_order(opened, db):
    runtimes = [await opened() for _ in range(3)]
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 249)"
    rows = "SELECT 'a', CAST(i AS TEXT) FROM n UNION ALL SELECT CAST(i AS TEXT), 'a' FROM n"
    sql(db, f"{numbers} INSERT INTO inbox (agent, input) {rows}")
    assert sum(await asyncio.gather(*(one.triggers.catch_up() for one in runtimes))) == 250
    assert [entry["input"] for entry in first_entries(db)] == [str(n) for n in range(250)]
    assert len(await runtimes[0].triggers.rejected(1000)) == 250


async def test_the_inbox_is_read_again_after_a_failure(db, backend, caplog, monkeypatch):
    fails, table = {
        "sqlite": ("BEGIN SELECT raise(ABORT, 'broken'); END", ""),
        "postgres": ("EXECUTE FUNCTION refuse('broken')", " ON inbox"),
    }[backend]
    monkeypatch.setattr("rondel.triggers.service._RETRY_SECONDS", 0.01)
    async with Runtime([Agent("a", model=ScriptedModel(["Hi."]))], db=db) as runtime:
        sql(db, f"CREATE TRIGGER broken BEFORE UPDATE ON inbox {fails}")
        insert(db)
        await until(lambda: "held up" in caplog.text)
        sql(db, f"DROP TRIGGER broken{table}")
        await until(lambda: runtime.runs(status="done"))
        assert len(await runtime.runs()) == caplog.text.count("held up") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "left"), [("before", 1), ("after", 0)])
async def test_a_kill_while_taking_a_row_neither_loses_nor_repeats_it(project, opened, moment, left):
    runtime = await opened()
    insert(project.db)
    project.write().rondel("1", moment, "worker", command=DIES, code=-signal.SIGKILL)
    assert await runtime.triggers.catch_up() == left
    assert sql(project.db, "SELECT run_id FROM inbox") == [(run.id,) for run in await runtime.runs()]


async def test_a_client_submits_for_a_worker_even_inside_a_running_loop(db):
    with Client(db) as client:
        run = client.submit("a", "Hello", user="ana", key="k", context={"order": 1})
        assert run.status == client.get(run.id).status == "queued"
        async with Runtime([Agent("a", model=ScriptedModel(["Hi.", "Again."]))], db=db) as runtime:
            await runtime.wait(run.id)
            assert (await runtime.wait(client.submit("a", "More").id)).output == "Again."
        assert client.get(run.id, user="ana").output == "Hi."
        assert client.submit("a", "Hello", user="ana", key="k").id == run.id
        with pytest.raises(Conflict):
            client.submit("a", "Other", user="ana", key="k")
        for stranger in ({"user": "bo"}, {"tenant": "bank"}, {"user": "ana", "tenant": "bank"}):
            with pytest.raises(NotFound):
                client.get(run.id, **stranger)


def test_a_client_stores_a_delay_and_refuses_bad_arguments(db):
    client = Client(db)
    client.submit("a", "Later", delay=3600)
    for agent, options in (("", {}), ("a\ud800", {}), ("a", {"delay": -1}), ("a", {"user": ""})):
        with pytest.raises(ConfigError):
            client.submit(agent, "Hello", **options)
    [entry] = first_entries(db)
    assert entry["due"] == pytest.approx(time.time() + 3600, abs=120)
    for wrong in (":memory:", "mysql://ana:password@host/db", None):
        with pytest.raises(ConfigError) as raised:
            Client(wrong)
        assert "password" not in str(raised.value)


def test_threads_share_a_client(db):
    client = Client(db)
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda n: client.submit("a", "Hello", key=str(n % 20)).id, range(60)))
    assert len(ids) == len(first_entries(db)) == 20


FORKS = """
import os, sys, threading
from rondel.client import Client

client, done = Client(sys.argv[1]), threading.Event()
def keep_busy():
    while not done.is_set():
        client.submit("a", "Parent", key="parent")
thread = threading.Thread(target=keep_busy)
thread.start()
children = []
for n in range(8):
    if not (child := os.fork()):
        os._exit(client.get(client.submit("a", f"Child {n}").id).input != f"Child {n}")
    children.append(child)
done.set()
thread.join()
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


@pytest.mark.slow
def test_a_client_survives_a_fork_while_another_thread_uses_it(db):
    subprocess.run([sys.executable, "-c", FORKS, db], check=True, timeout=100)
    assert sum(entry["input"].startswith("Child") for entry in first_entries(db)) == 8
    assert is_sound(db)
