"""The SQLite file: what it keeps, how it grows, and what is said when it is unusable."""

import asyncio
import random
import shutil
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Agent, Budget, Runtime, StoreError, ToolContext, tool
from rondel.store import versions
from rondel.store.postgres import schema
from rondel.store.sqlite import connection as sqlite
from rondel.store.transaction import escape, pack, unescape, unpack
from rondel.testing import ScriptedModel, call

from helpers.provider import WIRES, Says, calls
from helpers.running import of_type, run_once, sql, stored_bytes, tables, until

on_sqlite = pytest.mark.only_on("sqlite")
ODD = "a\x00b\ud800c\udfff\\u0000'%_é\ud83d"


@pytest.mark.parametrize("wire", WIRES)
async def test_fault_26_nul_and_lone_surrogates_are_stored_and_survive(provider, db, wire):
    """Elsewhere one odd tool result makes a thread impossible to resume."""
    seen = []

    def echo(text: str, ctx: ToolContext) -> str:
        seen.append((text, ctx.user, ctx.tenant, ctx.context))
        return text

    provider.play(calls("echo", text=ODD), Says(ODD), "Again.")
    agent = Agent("a", model=provider.model(wire), instructions=ODD, tools=[echo])
    who = {"user": ODD, "tenant": ODD, "thread": ODD}
    first, _ = await run_once(agent, ODD, db, key=ODD, context={ODD: ODD}, **who)

    async with Runtime([agent], db=db) as rondel:
        [run] = await rondel.runs(**who)
        assert run == first == await rondel.run(agent, ODD, key=ODD, **who)
        assert (run.input, run.output, run.user, run.tenant, run.thread) == (ODD,) * 5
        assert of_type(await rondel.journal(run.id), "leg.finished")[0]["result"] == ODD
        assert (await rondel.run(agent, "More", **who)).output == "Again."
    assert seen == [(ODD, ODD, ODD, {ODD: ODD})]
    # No provider accepts half a pair, so a request has the replacement character in its place.
    assert "a\\u0000b\ufffdc" in provider.requests[2].raw.decode()


any_text = st.text(st.sampled_from('\x00\\u0d8\ud800\udc00\udfffé\U0001f600"') | st.characters())


@given(any_text)
def test_any_text_is_kept_exactly(text):
    assert unpack(pack({text: text})) == {text: text}
    assert unescape(escape(text)) == text
    assert b"\x00" not in escape(text).encode("utf-8")


def step(n: int) -> str:
    return f"result-{n:04}-marker"


@pytest.mark.slow
@on_sqlite
async def test_fault_27_storage_grows_linearly_and_each_message_is_stored_once(tmp_path):
    """Saving the whole state at each step grows with the square of a run's length."""

    async def size_of(rounds):
        db = tmp_path / f"{rounds}.db"
        model = ScriptedModel([*(call("step", n=n) for n in range(rounds)), "Done.", "Later."])
        agent = Agent(
            "a", model=model, instructions="the-instructions", tools=[step], budget=Budget(passes=999)
        )
        await run_once(agent, "the-first-message", db, thread="t")
        await run_once(agent, "Next", db, thread="t")
        bodies = b"".join(
            body
            for [body] in sql(
                db, "SELECT body FROM journal WHERE body NOT NULL UNION ALL SELECT body FROM pins"
            )
        )
        assert [
            bodies.count(text) for text in (b"the-first-message", b"the-instructions", b"result-0000-marker")
        ] == [1] * 3
        return len(stored_bytes(db))

    small, medium, large = [await size_of(rounds) for rounds in (1, 101, 401)]
    assert large - small < 4.4 * (medium - small)


async def test_every_row_has_its_tenant(db):
    await run_once(
        Agent("a", model=ScriptedModel([call("step", n=1), "Done."]), tools=[step]), db=db, tenant="bank"
    )
    tenants = {table: sql(db, f"SELECT DISTINCT tenant FROM {table}") for table in tables(db)}
    assert all(tenants[table] == [("bank",)] for table in ("threads", "runs", "journal", "pins"))
    # Which agents have workers is no tenant's data.
    assert all(
        found in ([], [("bank",)])
        for table, found in tenants.items()
        if table not in ("workers", "inbox_agents", *schema.OWN_TABLES)
    )


async def test_all_text_is_in_the_bodies_and_a_run_still_reads_without_them(provider, db):
    def fail(note: str) -> str:
        raise ValueError(note)

    provider.play(
        Says("marker", [("fail", {"note": "marker"}), ("marker", {})]), '"marker"', '["marker"]', "[]"
    )
    agent = Agent("a", model=provider.model(), tools=[fail], output={"type": "array"})
    before, events = await run_once(agent, "marker", db, thread="t", key="marker", context={"marker": 1})
    sql(db, "UPDATE journal SET body = NULL")
    sql(db, "VACUUM")
    assert b"marker" not in stored_bytes(db)

    async with Runtime([agent], db=db) as rondel:
        run = await rondel.get(before.id)
        assert (run.status, run.usage, run.input, run.output) == ("done", before.usage, None, None)
        assert [event.type async for event in rondel.events(run.id)] == [event.type for event in events]
        assert (await rondel.run(agent, "Next", thread="t")).status == "done"
    assert b"marker" not in provider.requests[-1].raw


@on_sqlite
async def test_a_new_database_is_private_and_fully_synced(tmp_path):
    db = tmp_path / "new folder" / "rondel.db"
    async with Runtime([], db=db) as rondel:
        assert await rondel._db.write(lambda tx: tx.execute("PRAGMA synchronous")) == [(2,)]
    assert sql(db, "PRAGMA journal_mode") == [("wal",)]
    assert stat.S_IMODE(db.stat().st_mode) == 0o600


@on_sqlite
async def test_migrations_apply_in_order_and_a_failed_one_changes_nothing(db, tmp_path, monkeypatch):
    run, _ = await run_once(Agent("a", model=ScriptedModel(["Hi."])), db=db)
    [(version,)] = sql(db, "PRAGMA user_version")
    migrations = shutil.copytree(versions._MIGRATIONS, tmp_path / "migrations")
    monkeypatch.setattr(versions, "_MIGRATIONS", migrations)
    (migrations / f"sqlite/{version + 1:04}_a.sql").write_text("CREATE TABLE more (tenant TEXT);\n")
    (migrations / f"sqlite/{version + 2:04}_b.sql").write_text("INSERT INTO missing VALUES ('x');\n")
    with pytest.raises(StoreError, match="no such table"):
        await Runtime([], db=db).__aenter__()
    assert sql(db, "PRAGMA user_version") == [(version,)]

    (migrations / f"sqlite/{version + 2:04}_b.sql").write_text("INSERT INTO more VALUES ('x');\n")
    async with Runtime([], db=db) as rondel:
        assert await rondel.get(run.id) == run
    assert (sql(db, "PRAGMA user_version"), sql(db, "SELECT * FROM more")) == ([(version + 2,)], [("x",)])


def overwrite(db, start):
    data = db.read_bytes()
    db.write_bytes(data[:start] + random.Random(1).randbytes(len(data) - start))


def foreign(db):
    db.unlink()
    sql(db, "CREATE TABLE orders (id)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda db: db.write_text("name,total\n" * 50), "not a SQLite file"),
        (lambda db: db.write_bytes(db.read_bytes()[:6000]), "corrupt"),
        (lambda db: overwrite(db, 4096), "corrupt"),
        (lambda db: sql(db, "UPDATE journal SET body = x'7bff'"), "corrupt"),
        (lambda db: sql(db, "PRAGMA user_version = 99"), "newer release"),
        (foreign, "another program's database"),
    ],
)
@on_sqlite
@pytest.mark.no_replay("The database cannot be read.")
def test_an_unusable_database_gives_one_message_and_is_left_alone(project, damage, words):
    project.provider.play("Hi.")
    project.write().rondel("run", "Hi", "--thread=t")
    damage(project.db)
    before = project.db.read_bytes()

    done = project.rondel("runs", "list", code=1)
    assert words in done.stderr and str(project.db) in done.stderr and done.stderr.count("\n") == 1
    assert project.db.read_bytes() == before
    assert words in project.rondel("run", "More", "--thread=t", code=1).stderr


async def set_room(rondel, pages):
    """SQLite's own limit on the file's size, which gives the same error as a full disk."""
    await rondel._db.write(lambda tx: tx.execute(f"PRAGMA max_page_count = {pages}"))


@on_sqlite
async def test_a_full_disk_refuses_a_new_message_and_only_that_one(db):
    agent = Agent("a")
    async with Runtime([agent], db=db, worker=False) as rondel:
        await set_room(rondel, 1)
        messages = ["small", "large " * 50_000, "small too"]
        results = await asyncio.gather(
            *(rondel.submit(agent, one) for one in messages), return_exceptions=True
        )
        assert "is full. Free some space" in str(results[1])
        assert [run.input for run in await rondel.runs()] == ["small too", "small"]


@on_sqlite
async def test_a_result_that_met_a_full_disk_is_stored_once_there_is_room(db):
    receipts = []

    @tool
    def refund() -> str:
        receipts.append("receipt " * 50_000)
        return receipts[-1]

    agent = Agent("a", model=ScriptedModel([call("refund"), "Refunded."]), tools=[refund])
    async with Runtime([agent], db=db) as rondel:
        await set_room(rondel, 40)
        with pytest.raises(StoreError, match="is full"):
            await rondel.run(agent, "Refund")
        await set_room(rondel, 100_000)
        [run] = await rondel.runs()
        run = await rondel.wait(run.id)
    # The receipt is too long to show the model whole, but its outcome is known.
    assert (run.output, run.flags, len(receipts)) == ("Refunded.", ["context_dropped"], 1)


@pytest.mark.slow
@on_sqlite
def test_a_file_that_cannot_grow_gives_one_message_and_the_run_goes_on_later(project):
    resource = pytest.importorskip("resource")
    project.provider.answer = lambda request: "word" * 200_000
    project.write(top="lease_seconds = 0.3")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, 1_200_000))

    done = project.rondel("run", "Hi", code=1, preexec_fn=limit_files)
    assert "Free some space" in done.stderr and done.stderr.count("\n") == 1
    project.rondel("worker", "--until-idle")
    assert [run["status"] for run in project.json("runs", "list")] == ["done"]


@on_sqlite
async def test_a_lock_that_is_never_released_is_named(db, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.1)
    agent = Agent("a")
    async with Runtime([agent], db=db, worker=False) as rondel:
        other = sqlite.connect(str(db), migrate=False)
        with other.transaction(write=True), pytest.raises(StoreError, match="Another process has kept"):
            await rondel.submit(agent, "Hi")
        other.close()
        await rondel.submit(agent, "Hi")
        await until(rondel.runs)
