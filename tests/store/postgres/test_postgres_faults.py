"""What one writer on one file gave for nothing: a known outcome, an order, and no races."""

import asyncio
import contextlib
import threading
import time
from decimal import Decimal

import pytest

from rondel import Agent, ConfigError, Runtime, StoreError
from rondel.core.costs.budget import SpendCap, WorstCase
from rondel.core.costs.money import Tokens
from rondel.core.entries import ModelReplied
from rondel.intake import submission
from rondel.store.access import audit
from rondel.store.database import Database
from rondel.store.journals.writing import submitting
from rondel.store.spend import charges
from rondel.store.work import jobs
from rondel.testing import ScriptedModel, call

from helpers import postgres
from helpers.relay import Relay
from helpers.running import of_type, sql, until

pytestmark = pytest.mark.only_on("postgres")

DUE = '[["due", "x"]]'


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.silence.QUIET_SECONDS", 0.1)
    monkeypatch.setattr("rondel.store.postgres.silence._IN_FLIGHT_SECONDS", 0.2)
    monkeypatch.setattr("rondel.store.postgres.listening._QUIET_SECONDS", 0.5)
    monkeypatch.setattr("rondel.store.postgres.plain.ANSWER_SECONDS", 2)


@pytest.fixture
def relay(postgres_server):
    with contextlib.closing(Relay(postgres_server)) as made:
        yield made


@pytest.fixture
def opened(db):
    with contextlib.ExitStack() as stack:
        yield lambda url=db, *rest: stack.enter_context(contextlib.closing(Database(url, *rest)))


def payer(paid, before=lambda: None):
    def pay() -> str:
        before()
        paid.append(1)
        return "paid"

    return Agent("a", model=ScriptedModel([call("pay"), "Done."]), tools=[pay])


async def assert_done_once(rondel, run, paid):
    events = await rondel.journal(run.id)
    assert (run.status, run.output, run.flags, paid) == ("done", "Done.", [], [1])
    assert [len(of_type(events, type)) for type in ("model.replied", "leg.finished", "run.ended")] == [
        2,
        1,
        1,
    ]
    assert [one.id for one in await rondel.runs()] == [run.id]
    assert [row["calls"] for row in await rondel.spend()] == [2]


# The submission, the first request, its reply, the result with the next request, and the commit.
@pytest.mark.parametrize(
    "entry", ["run.queued", "model.requested", "model.replied", "leg.finished", "run.ended"]
)
@pytest.mark.parametrize("how", ["lost", "stored"])
async def test_a_connection_that_breaks_at_any_commit_loses_and_repeats_nothing(db, relay, entry, how):
    paid = []
    async with Runtime([payer(paid)], db=relay.to(db), worker="own", lease_seconds=3600) as rondel:
        relay.break_at(entry, how)
        run = await rondel.run("a", "Pay")
        assert relay.broke.is_set()
        await assert_done_once(rondel, run, paid)


@pytest.mark.parametrize("how", ["lost", "stored"])
async def test_a_commit_in_doubt_is_settled_after_a_long_outage(db, relay, how, monkeypatch, caplog):
    monkeypatch.setattr("rondel.store.postgres.connection.OUTAGE_SECONDS", 0.05)
    monkeypatch.setattr("rondel.store.journals.writing.writer._RETRY_SECONDS", 0.05)
    paid, submitted = [], threading.Event()
    agent = payer(paid, lambda: submitted.wait(30))
    relay.break_at("leg.finished", how, stay_down=True)
    async with Runtime([agent], db=relay.to(db), worker="own", lease_seconds=3600) as rondel:
        run = await rondel.submit("a", "Pay")
        submitted.set()
        await until(lambda: "broke during a commit" in caplog.text)
        relay.down = False
        # Until the runtime has connected again, it takes the outage to go on, and may refuse a read.
        await until(lambda: sql(db, "SELECT 1 FROM runs WHERE status NOT IN ('queued', 'running')"))
        await assert_done_once(rondel, await rondel.wait(run.id), paid)


def add_agent(tx, name):
    tx.execute("INSERT INTO inbox (agent) VALUES (?)", [name])


@pytest.mark.parametrize("how", ["lost in silence", "stored in silence"])
@pytest.mark.parametrize("entry", ["run.queued", "leg.finished"])
async def test_a_commit_that_is_met_with_silence_loses_and_repeats_nothing(db, relay, entry, how, hasty):
    paid = []
    async with Runtime([payer(paid)], db=relay.to(db), worker="own", lease_seconds=3600) as rondel:
        relay.break_at(entry, how)
        run = await rondel.run("a", "Pay")
        assert relay.broke.is_set()
        await assert_done_once(rondel, run, paid)


async def test_a_fleet_recovers_by_itself_when_all_its_connections_go_silent(db, relay, hasty, caplog):
    paid = []
    agent = payer(paid, relay.go_silent)
    async with (
        Runtime([agent], db=relay.to(db), lease_seconds=3600) as worker,
        Runtime([agent], db=relay.to(db), worker=False) as api,
    ):
        await assert_done_once(api, await api.run("a", "Pay"), paid)
        assert "has stopped answering" in caplog.text
        # Signals travel again too.
        heard = []
        worker._feed._on_work = heard.append
        await until(
            lambda: sql(db, "SELECT pg_notify(name || '.workers', ?) FROM channel", DUE) and "x" in heard
        )


async def test_a_silent_transactions_locks_are_taken_from_it(db, relay, opened, hasty, monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.connection.FROZEN_SECONDS", 600)
    tries = []

    def add(tx):
        tx.lock_name("row")
        tries.append(tx.execute("INSERT INTO inbox (agent) VALUES ('a') RETURNING id"))
        if len(tries) == 1:
            relay.go_silent()
        tx.execute("SELECT 1")

    await opened(relay.to(db)).write(add)
    assert sql(db, "SELECT id FROM inbox") == tries[-1] != tries[0]


async def test_a_slow_statement_and_a_wait_for_a_lock_are_not_taken_for_silence(db, opened, hasty):
    database, tries = opened(), []
    await database.read(lambda tx: tries.append(1) or tx.execute("SELECT 1 FROM pg_sleep(1.5)"))
    with postgres.stalled(db):
        waiting = database.write(lambda tx: tries.append(2) or tx.execute("DELETE FROM runs"))
        await asyncio.sleep(1.5)
    await waiting
    assert tries == [1, 2]


@pytest.mark.slow
async def test_when_nothing_answers_every_queued_call_fails_and_later_ones_work(
    db, relay, opened, hasty, monkeypatch
):
    monkeypatch.setattr("rondel.store.postgres.silence.UNEXPLAINED_SECONDS", 0)
    monkeypatch.setattr("rondel.store.postgres.connection.OUTAGE_SECONDS", 0)
    database = opened(relay.to(db) + "&connect_timeout=2")
    await database.read(lambda tx: tx.execute("SELECT 1"))
    relay.go_silent(new_ones_too=True)
    reads = [database.read(lambda tx: tx.execute("SELECT 1")) for _ in range(500)]
    assert all(
        "cannot be reached" in str(one) for one in await asyncio.gather(*reads, return_exceptions=True)
    )
    relay.go_silent()
    assert await database.read(lambda tx: tx.execute("SELECT 1")) == [(1,)]


async def test_the_audits_cursor_misses_no_late_commit(opened):
    database, begun, go = opened(), threading.Event(), threading.Event()

    def late(tx):
        audit.record(tx, "late", tenant="t")
        tx.execute("SELECT 1")
        begun.set()
        go.wait(30)

    writing = database.write(late)
    await until(begun.is_set)
    await database.write(audit.record, "prompt", tenant="t")
    seen = await database.read(audit.search, audit.AuditFilter(), 0, 10)
    go.set()
    await writing
    seen += await database.read(audit.search, audit.AuditFilter(), seen[-1]["id"], 10)
    assert [row["action"] for row in seen] == ["prompt", "late"]


async def test_nor_one_that_is_slow_between_its_number_and_its_commit(db, opened):
    slow = "BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END"
    database = opened()
    sql(db, f"CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS '{slow}'")
    sql(db, "CREATE TRIGGER s AFTER INSERT ON audit FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION slow()")
    try:
        first = database.write(audit.record, "first", tenant="t")
        await until(lambda: sql(db, "SELECT 1 FROM audit_n_seq WHERE is_called"))
        await database.write(audit.record, "second", tenant="t")
        assert sql(db, "SELECT action FROM audit ORDER BY n") == [("first",), ("second",)]
        await first
    finally:
        sql(db, "DROP FUNCTION slow CASCADE")


async def test_a_commit_that_arrives_after_it_was_given_up_is_refused(db, relay, opened):
    database = opened(relay.to(db))
    relay.break_at("once", "held")
    await database.write(add_agent, "once")
    await asyncio.to_thread(relay.send_what_was_held)
    await until(lambda: not sql(db, "SELECT 1 FROM pg_locks WHERE relation = CAST('inbox' AS regclass)"))
    assert sql(db, "SELECT agent FROM inbox") == [("once",)]
    assert sql(db, "SELECT last_value FROM inbox_id_seq") == [(2,)]  # Both did reach the server.


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
async def test_a_run_and_the_news_of_others_outlive_a_restart(db, postgres_server, crash):
    paid, restarts = [], []

    def stop():
        postgres_server.stop(crash=crash)
        restarts.append(threading.Timer(0.3, postgres_server.start))
        restarts[0].start()

    other = Agent("b", model=ScriptedModel(["Heard."]))
    try:
        async with Runtime([payer(paid, stop), other], db=db) as rondel:
            await assert_done_once(rondel, await rondel.run("a", "Pay"), paid)
            sql(db, "INSERT INTO inbox (agent, input) VALUES ('b', 'Hello')")
            await until(lambda: rondel.runs(agent="b", status="done"))
    finally:
        restarts[0].join()


async def test_the_server_takes_a_frozen_transactions_locks_away(db, opened, monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.connection.FROZEN_SECONDS", 0.3)
    holding, thawed = threading.Event(), threading.Event()

    def add(tx, name):
        tx.lock_name("row")
        tx.execute("INSERT INTO inbox (agent) VALUES (?) RETURNING id", [name])
        if name == "frozen" and not holding.is_set():
            holding.set()
            thawed.wait(30)

    frozen = opened().write(add, "frozen")
    await until(holding.is_set)
    await opened().write(add, "other")
    thawed.set()
    await frozen
    assert sql(db, "SELECT agent FROM inbox ORDER BY id") == [("other",), ("frozen",)]


async def test_a_lock_that_is_never_released_is_named(db, opened, monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.connection.BUSY_SECONDS", 0.1)
    database = opened()
    with postgres.stalled(db), pytest.raises(StoreError, match="Another connection has kept"):
        await database.write(lambda tx: tx.execute("DELETE FROM runs"))
    await database.write(add_agent, "later")


async def test_a_deadlock_is_tried_again(db, opened):
    both, tries = threading.Barrier(2), []

    def cross(tx, first, second):
        tx.lock_name(first)
        tx.execute("SELECT set_config('deadlock_timeout', '20ms', true)")
        if first not in tries:
            both.wait(30)
        tries.append(first)
        tx.lock_name(second)
        add_agent(tx, first)

    database = opened()
    await asyncio.gather(database.write(cross, "a", "b"), database.write(cross, "b", "a"))
    assert (len(tries) > 2, sql(db, "SELECT agent FROM inbox ORDER BY 1")) == (True, [("a",), ("b",)])


async def test_a_read_sees_one_moment(db, opened):
    def twice(tx):
        before = tx.execute("SELECT count(*) FROM inbox")
        sql(db, "INSERT INTO inbox (agent) VALUES ('a')")
        return before, tx.execute("SELECT count(*) FROM inbox")

    assert await opened().read(twice) == ([(0,)], [(0,)])


async def test_a_failed_statement_undoes_its_transaction_and_spoils_no_other(db, opened):
    def fail(tx):
        add_agent(tx, "undone")
        add_agent(tx, None)
        return tx.execute("SELECT '?', ?, sum(id), 1.5 FROM inbox", ["b"])

    database = opened()
    with pytest.raises(StoreError, match="not-null"):
        await database.write(fail)
    with pytest.raises(ConfigError, match="NUL"):
        await database.write(add_agent, "cut\0short")
    await database.write(lambda tx: tx.execute("INSERT INTO inbox (id, agent) VALUES (?, 'a')", [2**40]))
    [row] = await database.write(lambda tx: tx.execute("SELECT '?', ?, sum(id), 1.5 FROM inbox", ["b"]))
    assert [(value, type(value)) for value in row] == [("?", str), ("b", str), (2**40, int), (1.5, float)]


async def test_prepared_statements_do_not_pile_up(opened, monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.pipeline._MOST_PREPARED", 10)
    database = opened()
    for n in range(50):
        assert await database.read(lambda tx, n=n: tx.execute(f"SELECT {n % 25}")) == [(n % 25,)]
    [(kept,)] = await database.read(lambda tx: tx.execute("SELECT count(*) FROM pg_prepared_statements"))
    assert 0 < kept <= 12


async def test_leases_are_measured_on_the_servers_clock(db, opened, monkeypatch):
    database, real = opened(), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    assert await database.read(lambda tx: tx.now()) == pytest.approx(real(), abs=3600)


async def test_only_another_processs_changes_are_news(db, opened, monkeypatch):
    monkeypatch.setattr("rondel.store.postgres.listening._QUIET_SECONDS", 600)
    ours, theirs = [], []
    one, other = opened(db, lambda: ours.append(1)), opened(db, lambda: theirs.append(1))
    with postgres.connect(db) as listener:
        listener.execute('LISTEN "{}"'.format(*sql(db, "SELECT name FROM channel")[0]))
        await one.write(lambda tx: tx.execute("DELETE FROM workers"))  # It changes no row.
        await one.write(lambda tx: tx.execute("SELECT pg_notify(name, 'mark') FROM channel"))
        assert next(listener.notifies(timeout=30)).payload == "mark"
    await until(lambda: ours and theirs)
    ours.clear()
    theirs.clear()
    await one.write(lambda tx: tx.execute("INSERT INTO inbox_agents (agent) VALUES ('a')"))
    await until(lambda: theirs)
    assert not ours
    await other.write(lambda tx: tx.execute("DELETE FROM inbox_agents"))
    await until(lambda: ours)


async def test_one_key_sent_to_many_processes_at_once_is_one_run(db):
    async with contextlib.AsyncExitStack() as stack:
        senders = [await stack.enter_async_context(Runtime([Agent("a")], db=db, worker=False)) for _ in "abc"]
        sent = [one.submit("a", "Hi", key=str(key)) for key in range(10) for one in senders * 2]
        assert len({run.id for run in await asyncio.gather(*sent)}) == 10
    assert sql(db, "SELECT count(*), sum(unfinished) FROM threads") == [(10, 10)]


def new_run(tx, user="ana"):
    who = submission.identity("a", user=user, tenant=None, thread=None)
    return submitting.submit(tx, who, submission.first_entry("Hi", None), None).run


async def overlapped(db, database, first, second):
    """`second` starts while `first` is not committed, which then waits for it to end or to be held up."""
    begun, go = threading.Event(), threading.Event()

    def slow(tx):
        first(tx)
        tx.execute("SELECT 1")
        begun.set()
        go.wait(30)

    earlier = database.write(slow)
    await until(begun.is_set)
    later = database.write(second)
    await until(lambda: later.done() or sql(db, "SELECT 1 FROM pg_locks WHERE NOT granted"))
    overtook = later.done()
    go.set()
    await earlier
    return await later, overtook


@pytest.mark.parametrize("scope", [("default", "ana", "a"), (None, None, "a")])
async def test_a_caps_first_total_counts_a_call_that_is_being_settled(db, opened, scope):
    database = opened()
    one, other = await database.write(new_run), await database.write(new_run)
    reply = ModelReplied(stop="end", legs=0, parts=(), tokens=Tokens(1, 1), usd=Decimal(3))
    left, _ = await overlapped(
        db,
        database,
        lambda tx: charges.settle(tx, one, reply),
        lambda tx: charges.hold(
            tx, other, "", [SpendCap(*scope, Decimal(10))], lambda left: (left.usd, WorstCase(Decimal(1)))
        ),
    )
    assert left == 7


async def test_a_persons_jobs_are_committed_in_their_order(db, opened):
    database = opened()
    run = await database.write(new_run)

    def add(tx):
        jobs.add(tx, run, "write_back", lock="ana")

    assert await overlapped(db, database, add, add) == (None, False)


async def test_names_too_long_for_an_index_are_refused_and_hold_up_nothing(db):
    long = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    async with Runtime([Agent("a")], db=db, worker=False) as rondel:
        with pytest.raises(ConfigError, match="bytes together"):
            await rondel.submit("a", "Hi", user=long)
        sql(db, """INSERT INTO inbox (agent, input, "user") VALUES ('a', 'Hi', ?), ('a', 'Hi', 'bo')""", long)
        assert await rondel.triggers.catch_up() == 1
        assert "bytes together" in (await rondel.triggers.rejected())[0]["error"]
