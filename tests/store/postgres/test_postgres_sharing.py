"""Rondel beside an application: behind its pooler, and among its roles."""

import asyncio
import contextlib
import secrets
import threading

import numpy as np
import psycopg
import pytest

from rondel import Agent, Client, Runtime, StoreError, tool
from rondel.knowledge import pgvector
from rondel.live import pacing
from rondel.store import address, copying
from rondel.store.database import Database
from rondel.store.postgres import connection

from helpers import postgres
from helpers.provider import Raw, calls, chunk, sse
from helpers.relay import Relay
from helpers.running import shown_text, sql, until

pytestmark = pytest.mark.only_on("postgres")

# All that a session can keep from one transaction to the next.
SESSION = """
    SELECT name || ' = ' || setting FROM pg_settings
    WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')  -- PgBouncer sets these.
    UNION ALL SELECT 'prepared ' || statement FROM pg_prepared_statements
    UNION ALL SELECT 'listens' FROM pg_listening_channels()
    UNION ALL SELECT 'locks' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'cursor ' || statement FROM pg_cursors WHERE is_holdable
    UNION ALL SELECT 'temporary tables' WHERE pg_my_temp_schema() <> 0
"""


def application(url, **options):
    return psycopg.connect(address.url(url).for_libpq, prepare_threshold=None, **options)


def left_behind(url, pool_size):
    """Each open transaction holds another of the pool's connections, so this looks at all of them."""
    with contextlib.ExitStack() as stack:
        every = [stack.enter_context(application(url)) for _ in range(pool_size)]
        return [found for one in every for (found,) in one.execute(SESSION)]


def refunder(provider):
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    provider.answer = lambda asked: "Done." if asked.messages[-1]["role"] == "tool" else calls("refund")
    return Agent("a", model=provider.model(), tools=[refund])


async def following(runtime, run, events):
    async for event in runtime.events(run.id):
        events.append(event)


@pytest.mark.parametrize("pool", [(1, 0), (2, 1), (5, 0)], ids=["one", "two in turn", "five"])
async def test_a_fleet_works_in_transaction_mode_and_leaves_nothing_on_the_pool(
    postgres_server, new_pgbouncer, pool, provider, monkeypatch
):
    monkeypatch.setattr(pacing.Sweep, "ask", lambda self: None)  # Polling alone must wake everyone.
    pooler = new_pgbouncer(default_pool_size=pool[0], server_round_robin=pool[1])
    url, agent = pooler.to(direct := postgres_server.new_url()), refunder(provider)
    assert "will be made" in connection.verify(url)

    async def refunded(api, n):
        run = await api.run(agent, "Refund " + "x" * 900 * n, user=f"u{n}")
        [asked] = await api.approvals(run_id=run.id)
        await api.approve(asked.id)
        return (await api.wait(run.id)).output

    worker, api = Runtime([agent], db=url), Runtime([agent], db=url, worker=False)
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, (worker, api)))  # Both make the tables.
        assert await asyncio.gather(*(refunded(api, n) for n in range(10))) == ["Done."] * 10
        assert len([row async for row in api.records.audit(action="approval")]) == 10
        sent = await asyncio.to_thread(Client(url).submit, "a", "Refund")
        sql(direct, "INSERT INTO inbox (agent, input) VALUES ('a', 'Refund')")
        await until(lambda: len(sql(direct, "SELECT 1 FROM runs WHERE status = 'waiting'")) == 2)
        assert (await api.cancel(sent.id)).status == "cancelled"
        assert left_behind(url, pool[0]) == []
    assert left_behind(url, pool[0]) == []
    assert "WARNING" not in pooler.log.read_text()


async def test_so_do_a_copy_a_failure_a_long_write_and_pgvector(postgres_server, new_pgbouncer, tmp_path):
    url = new_pgbouncer(default_pool_size=1).to(postgres_server.new_url())
    vectors = np.eye(3, dtype="<f4")
    with contextlib.closing(Database(str(tmp_path / "old.db"))) as old:
        table = "knowledge_vectors (tenant, knowledge, meaning, model, vector)"
        rows = [(str(n), vector.tobytes()) for n, vector in enumerate(vectors)]
        await old.write(lambda tx: tx.execute_many(f"INSERT INTO {table} VALUES ('', 'k', ?, 'm', ?)", rows))
    copying.copy(str(tmp_path / "old.db"), url)
    with contextlib.closing(Database(url)) as database:
        await pgvector.refresh(database, "k", "m")
        assert await database.read(pgvector.similarities, ["k"], "m", vectors[1], 1, []) == {"1": 1}
        add = "INSERT INTO inbox (agent, input) VALUES (?, ?)"
        with pytest.raises(StoreError, match="not-null"):
            await database.write(lambda tx: tx.execute(add, (None, "")))
        await database.write(lambda tx: tx.execute_many(add, [("a", "x" * 5000)] * 1200))
        assert await database.read(lambda tx: tx.execute("SELECT count(*) FROM inbox")) == [(1200,)]
    assert left_behind(url, 1) == []


@pytest.mark.parametrize("how", ["lost", "stored", "lost in silence", "stored in silence"])
async def test_a_commit_in_doubt_is_settled_through_the_pooler(
    db, postgres_server, new_pgbouncer, how, monkeypatch
):
    monkeypatch.setattr("rondel.store.postgres.silence.QUIET_SECONDS", 0.1)
    pooler = new_pgbouncer()
    with (
        contextlib.closing(Relay(pooler)) as relay,
        contextlib.closing(Database(relay.to(pooler.to(db)))) as one,
    ):
        relay.break_at("once", how)
        await one.write(lambda tx: tx.execute("INSERT INTO inbox (agent) VALUES (?)", ["once"]))
        assert relay.broke.is_set()
    assert sql(db, "SELECT agent FROM inbox") == [("once",)]


def test_the_poolers_refusals_are_named(db, postgres_server, new_pgbouncer):
    url = new_pgbouncer().to(db)
    with pytest.raises(StoreError, match="refused the user or the password"):
        Database(url.replace(postgres_server.password, "wrong"))
    with pytest.raises(StoreError, match="There is no database"):
        Database(url.replace("/postgres?", "/other?"))


@contextlib.asynccontextmanager
async def mid_answer(provider, url):
    """One process has been sent the start of an answer that another is writing."""
    gate, events = threading.Event(), []
    provider.play(
        Raw([sse(chunk(content="The code is 4711, and more. ")), gate, sse(chunk("stop"), "[DONE]")])
    )
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=url), Runtime([agent], db=url, worker=False) as api:
        follower = asyncio.create_task(following(api, await api.submit(agent, "Hi"), events))
        try:
            await until(lambda: "4711" in shown_text(events))
            yield
        finally:
            gate.set()
        await follower


async def test_in_session_mode_text_still_travels(db, new_pgbouncer, provider):
    async with mid_answer(provider, new_pgbouncer(pool_mode="session").to(db)):
        assert sql(db, "SELECT status FROM runs") == [("running",)]


async def test_a_role_that_may_not_read_the_tables_hears_nothing(postgres_server, provider):
    db, role = postgres_server.new_url(), f"r{secrets.token_hex(4)}"
    schema = address.url(db).schema
    Database(db).close()
    sql(db, f"CREATE ROLE {role} LOGIN PASSWORD '{postgres_server.password}' IN ROLE pg_monitor")
    sql(db, f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT INSERT ON inbox TO {role}")
    [(word,)] = sql(db, "SELECT name FROM channel")
    with (
        application(db.replace("//rondel:", f"//{role}:"), autocommit=True) as other,
        postgres.connect(db) as own,
    ):
        own.execute(f'LISTEN "{word}"')
        own.execute("SELECT")  # A connection shows its last statement.
        for suffix in ("", ".all", ".workers", ".other"):
            other.execute(f'LISTEN "{schema}{suffix}"')
        async with mid_answer(provider, db):
            other.execute(f"INSERT INTO {schema}.inbox (agent) VALUES ('b')")
            assert any(one.payload == "inbox" for one in own.notifies(timeout=30))
            statements = str(other.execute("SELECT * FROM pg_stat_activity").fetchall())
            assert word not in statements and "4711" not in statements
        assert list(other.notifies(timeout=0.1)) == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            other.execute(f"TABLE {schema}.channel")
