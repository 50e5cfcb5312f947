"""No statement reads more because others have stored more."""

import asyncio
import contextlib
import itertools
import re
import sqlite3
import time

import pytest
from grown import Meter, fixed_statements, grow

from rondel import Deferred, Runtime, Tenant, ToolContext, Trigger
from rondel.core.waits.pauses import Pause
from rondel.service import receipts
from rondel.service.chat import chats
from rondel.service.operating import charts, deliveries, keys, load, sign_ins
from rondel.store.access import audit
from rondel.store.journals import journal
from rondel.store.journals.listing import lists
from rondel.store.work import deadlines, leases

from helpers.people import HOOK, Shop, hook
from helpers.running import sql, tables, until

DAY = 86_400
# The functions that may read as much as is stored, and why.
MAY_SCAN = {
    "records/erasure.py: decided_by": "A decision names its maker only inside its JSON.",
    "records/erasure.py: inbox_rows": "Other programs write these names, in forms that no index can hold.",
    "service/waits/misfits.py: _waiting": "`rondel check` examines every run that waits.",
    "store/work/deliveries.py: search": "A status is in the job's row. Only what has not arrived is kept.",
    "store/work/load.py: counts": "It counts the runs that have not ended.",
    "store/work/setups.py: _restamp_reminders": "It runs once for a change of key, and may match them all.",
    "store/work/clock_steps.py: mend": "It reads pending jobs and delays, at a start or a clock's step.",
}


HANDLES = []


async def render(input: str, ctx: ToolContext) -> Deferred:
    HANDLES.append(ctx.handle)
    return Deferred()


async def ask(input: str) -> str:
    raise Pause("question", input)


@contextlib.asynccontextmanager
async def opened(db, shop, **options):
    tenants = [Tenant("acme", retention={"runs": "30d", "memory": "30d"}), Tenant("globex")]
    triggers = [HOOK, Trigger("c", agent="a", cron="0 0 1 1 *", tenant="acme", input="Tick")]
    agent = shop.agent(
        render,
        ask,
        memory=True,
        deliver=[{"url": f"{shop.provider.url}/hook", "secret": "whsec_" + "A" * 32}],
    )
    async with Runtime(
        [agent], db=db, tenants=tenants, triggers=triggers, drain_seconds=0, **options
    ) as rondel:
        yield rondel


async def live_a_life(rondel, user):
    """Leaves rows of one person in every table that can have any."""
    who = {"user": user, "tenant": "acme"}
    done = await rondel.run("a", "photo: I live in Lyon.", thread="home", key="first", **who)
    failed = await rondel.run("a", "fail: no", **who)
    await rondel.run("a", "ask: Which?", thread="work", **who)
    await rondel.questions(**who)
    for _ in range(2):
        await rondel.run("a", "This one.", thread="work", key="answer", **who)
    deferred = await rondel.run("a", "render: intro", thread="work", **who)
    await rondel.steer(deferred.id, "In colour.", key="steering")
    await rondel.resolve(HANDLES[-1], "Made.")
    await rondel.wait(deferred.id)
    for tool, decide in (("pay", rondel.approve), ("child", None)):
        run = await rondel.run("a", f"{tool}: pay: 5" if tool == "child" else "pay: 5", thread="home", **who)
        if decide:
            await decide(
                (await rondel.approvals(run_id=run.id))[0].id, allow="thread", same=["input"], by="clerk"
            )
            await rondel.wait(run.id)
    await rondel.submit("a", "Later", delay=DAY, **who)
    await hook(rondel, user=user, text="Hello")
    sql(
        rondel._path,
        """INSERT INTO inbox (agent, input, tenant, "user") VALUES ('a', 'Hi', 'acme', ?)""",
        user,
    )
    await rondel.triggers.catch_up()
    await rondel.idle()
    await rondel.memory.set_profile({"city": "Lyon"}, **who)
    await rondel.memory.forget((await rondel.memory.list(**who))[0].id, **who)
    _, secret = await keys.create(rondel, "user", **who)
    await sign_ins.open(rondel, "key", secret, user, "csrf")
    return done, failed, run


async def list_everything(rondel, before):
    """Each filter with a value that nearly all rows have, and with one that none has."""
    read = rondel._db.read
    owners = [{}, {"tenant": "acme"}, {"tenant": "globex"}, {"tenant": "acme", "user": "ana"}]
    for owner, status, more in itertools.product(
        owners,
        (None, "done", "waiting", "running", "stopped"),
        ({}, {"agent": "b"}, {"thread": "home-7"}),
    ):
        await rondel.runs(**owner, status=status, **more, limit=2)
        await read(lists.run_ids, lists.Filter(**owner, status=status, **more), 2, before)
    for owner in owners:
        for times in ({"since": time.time() - 3600}, {"until": 1.0}, {"agents": ["b"]}):
            await read(lists.run_ids, lists.Filter(**owner, **times), 2, None)
        for more in ({}, {"agent": "b"}, {"thread": "none"}):
            await read(lists.threads, lists.Filter(**owner, **more), 2, None)
        for status in (None, "open", "approved", "denied"):
            await rondel.approvals(**owner, status=status, limit=2)
            await rondel.approvals(**owner, status=status, run_id=before, limit=2)
        await rondel.standing_approvals(**owner, limit=2)
        await rondel.standing_approvals(**owner, thread="none", limit=2)
        for status in (None, "pending", "failed"):
            await deliveries.search(rondel, deliveries.DeliveryFilter(**owner, status=status), 2, None)
        for more in ({}, {"action": "erase"}, {"run_id": before}, {"by": "nobody"}):
            await read(audit.search, audit.AuditFilter(**owner, **more), 0, 2)
    await rondel.triggers.describe()
    await rondel.triggers.rejected()


async def tour(rondel, db):
    who = {"user": "ana", "tenant": "acme"}
    done, failed, waiting = await live_a_life(rondel, "ana")
    await list_everything(rondel, done.id)
    await rondel.journal(done.id)
    await rondel._db.read(journal.progress, [done.id])
    await rondel._db.read(lists.run_ids, lists.Filter(**who, text="Lyon"), 2, None)
    await charts.load(rondel, await charts.find(rondel, done.id, None, None), "admin")
    await rondel.wait((await rondel.retry(failed.id)).id)
    await rondel.revoke((await rondel.standing_approvals(**who))[0].id)
    await rondel.memory.search("Lyon", **who)
    await rondel.memory.add([{"id": "pet", "text": "I have a cat."}], **who)
    await rondel.memory.correct("pet", "I have a dog.", **who)
    await rondel.spend(**who)
    await rondel.feedback(done.id, "down", comment="Wrong.", **who)
    await rondel.has_worker("a")
    await asyncio.gather(load.ping(rondel), load.counts(rondel, None), load.queued(rondel, "acme", "ana"))
    await receipts.arrive(
        rondel, receipts.Owner("acme", "a", "ana"), receipts.Attempt("ab12", 1, 9, False, False)
    )
    owner = receipts.Owner("acme", "a", "ana")
    await chats.add_bookmark(rondel, owner, "ab12", done.id)
    await chats.bookmarks_at(rondel, owner, "ab12", 2)
    await chats.remove_bookmark(rondel, owner, "ab12", done.id)
    await chats.pending(rondel, owner, "home", [done.id], "user")
    await chats.turns(rondel, owner, "home", "user", 2)
    await chats.said_up_to(rondel, done.id)
    await sign_ins.find(rondel, "ana")
    await sign_ins.close(rondel, "ana")
    await sign_ins.new_link(rondel, "http://127.0.0.1")
    [one, *_] = await deliveries.search(rondel, deliveries.DeliveryFilter(**who), 2, None)
    await deliveries.resend(rondel, deliveries.DeliveryFilter(one.id), "clerk")

    # An approval expires, a worker dies, and a run is cancelled.
    sql(db, "UPDATE waits SET deadline = 1 WHERE root = (SELECT n FROM runs WHERE id = ?)", waiting.id)
    await rondel._db.write(deadlines.expire, None)
    await rondel._db.write(deadlines.expire, [1])
    hanging = await rondel.submit("a", "hang: on", **who)
    await until(lambda: sql(db, "SELECT 1 FROM runs WHERE id = ? AND status = 'running'", hanging.id))
    sql(db, "UPDATE runs SET lease_until = 1, lapsed = 1 WHERE id = ?", hanging.id)
    await rondel._db.write(leases.take_back, leases.Scope(["a"]), 0)
    await rondel.steer(hanging.id, "Too late.", key="late")
    await rondel.cancel(hanging.id)
    await rondel.idle()

    # Many old webhook events have left only their hashes, and one run and one memory have grown old.
    sql(db, """UPDATE firings SET "user" = '', at = 1 WHERE "user" LIKE 'seed%'""")
    for table in ("deliveries", "jobs"):
        sql(db, f"DELETE FROM {table} WHERE run = (SELECT n FROM runs WHERE id = ?)", failed.id)
    sql(db, "UPDATE runs SET ended_at = 1 WHERE id = ?", failed.id)
    sql(db, """UPDATE memories SET at = 1 WHERE "user" = 'ana' AND kind = 'episode'""")
    sql(db, """UPDATE firings SET at = 1 WHERE "user" = 'ana'""")
    sql(db, """UPDATE runs SET ended_at = 1 WHERE id IN (SELECT run_id FROM inbox WHERE "user" = 'ana')""")
    sql(db, """UPDATE inbox SET created_at = 1 WHERE "user" = 'ana'""")
    await rondel.records.sweep(dry_run=True)
    await rondel.records.sweep()
    await rondel.records.export(**who)
    for thread in ("home", "work"):
        await rondel.records.delete_thread(thread, **who)
    await rondel.records.erase(**who)


@pytest.mark.slow
@pytest.mark.store
@pytest.mark.timeout(900)
@pytest.mark.no_replay("Most of its runs are copies.")
async def test_no_statement_reads_the_rows_of_others(db, backend, provider, monkeypatch, request):
    if backend == "postgres":  # A schema of its own, which no later test is lent.
        db = request.getfixturevalue("postgres_server").new_url()
    shop = Shop(provider)
    async with opened(db, shop) as rondel:
        await live_a_life(rondel, "seed")
    sql(db, "UPDATE jobs SET status = 'queued', due_at = due_at + ?", DAY)
    sql(db, "UPDATE jobs SET status = 'failed', due_at = NULL WHERE n = (SELECT min(n) FROM jobs)")
    sql(db, "UPDATE runs SET created_at = created_at - ?, ended_at = ended_at - ?", DAY, DAY)
    grow(db)
    if backend == "postgres":  # As autovacuum would. Nothing gathers statistics on SQLite.
        sql(db, f"ANALYZE {', '.join(tables(db))}")
    meter = Meter(monkeypatch)
    async with opened(db, shop) as rondel:
        await tour(rondel, db)
    async with opened(db, shop, worker="own") as rondel:
        await rondel.run("a", "Hello")
        await rondel.idle()
    scans = meter.scans(backend)
    new = [
        f"{sender} read {read:,}: {text}" for (sender, text), read in scans.items() if sender not in MAY_SCAN
    ]
    assert not new, "\n".join(sorted(new))


# Each has a few rows, however much else is stored.
SMALL = {
    "workers",
    "paused_agents",
    "inbox_agents",
    "schedules",
    "refusals",
    "reservations",
    "console_links",
    "knowledge",
    "audit_secrets",
}


@pytest.mark.only_on("sqlite")
def test_no_statement_in_the_source_reads_a_whole_table(db, store):
    """For those that the tour does not reach. SQLite plans the same way at any size."""
    planned, new = 0, []
    with contextlib.closing(sqlite3.connect(db)) as connection:
        large = set(tables(db)) - SMALL
        for sender, text in fixed_statements():
            try:
                plan = connection.execute(f"EXPLAIN QUERY PLAN {text}", [None] * text.count("?")).fetchall()
            except sqlite3.Error:  # It is for PostgreSQL alone.
                continue
            planned += 1
            whole = {found[1] for *_, step in plan if (found := re.fullmatch(r"SCAN (\w+).*", step))}
            whole -= set(re.findall(r"EXISTS \(SELECT 1 FROM (\w+)\)", text))  # It stops at the first row.
            if whole & large and sender not in MAY_SCAN and not text.endswith("LIMIT 1"):
                new.append(f"{sender}: {text}")
    assert planned > 150
    assert not new, "\n".join(new)
