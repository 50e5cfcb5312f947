"""Who is served next, and what must not hold a worker up."""

import asyncio
import contextlib
import itertools
import logging
import re
from collections import Counter

import pytest

from rondel import Agent, Runtime
from rondel.intake import submission
from rondel.store.database import Database
from rondel.store.journals.writing import submitting
from rondel.store.work import fairness, jobs, leases, workers
from rondel.store.work.leases import Scope

from helpers.provider import hang
from helpers.running import sql, until
from helpers.small import Small, last

pytestmark = pytest.mark.store
SCOPE = Scope(["a"])


@pytest.fixture
def store(db):
    with contextlib.closing(Database(str(db))) as database:
        yield database


def submit(tx, tenant, count=1, *, agent="a", delay=0, user=None):
    return [
        submitting.submit(
            tx,
            submission.identity(agent, user=user, tenant=tenant, thread=None),
            submission.first_entry("Hi", None, delay=delay),
            None,
        ).run
        for _ in range(count)
    ]


def tenants(claimed):
    return Counter(one.run.identity.tenant for one in claimed)


async def test_a_quiet_tenant_does_not_wait_for_a_busy_ones_backlog(provider, db):
    provider.answer = lambda request: "Done."
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, worker=False) as client:
        for tenant, count in (("busy", 6), ("quiet", 2)):
            for number in range(count):
                await client.submit(agent, f"{tenant} {number}", tenant=tenant)
    async with Runtime([agent], db=db, concurrency=1) as rondel:
        await rondel.idle()
    order = ["busy 0", "quiet 0", "busy 1", "quiet 1", "busy 2", "busy 3", "busy 4", "busy 5"]
    assert [last(request) for request in provider.requests] == order


async def test_slots_go_to_whoever_holds_fewest_and_none_is_left_empty(store):
    for tenant, count in (("busy", 20), ("middling", 9), ("odd\x00name", 1)):
        await store.write(submit, tenant, count)
    turns = fairness.Fairness()
    turns.holding(["busy"] * 4)
    claimed = await store.write(leases.claim, SCOPE, 9, 60, fairness=turns)
    assert tenants(claimed) == {"busy": 2, "middling": 6, "odd\x00name": 1}
    assert tenants(await store.write(leases.claim, SCOPE, 99, 60)) == {"busy": 18, "middling": 3}


async def test_every_tenant_gets_a_turn_when_one_claim_cannot_look_at_all(store, monkeypatch):
    monkeypatch.setattr(fairness, "_WINDOW", 3)
    await store.write(submit, "m busy", 12)
    for number in range(7):
        await store.write(submit, f"a{number}", delay=600)
    await store.write(submit, "z quiet")
    turns = fairness.Fairness()
    claimed = [await store.write(leases.claim, SCOPE, 1, 60, fairness=turns) for _ in range(3)]
    assert tenants(one for [one] in claimed) == {"m busy": 2, "z quiet": 1}


async def test_jobs_are_shared_out_in_the_same_way(store):
    for tenant, count in (("busy", 10), ("quiet", 2)):
        for run in await store.write(submit, tenant, count):
            await store.write(jobs.add, run, "kind")
    assert tenants(await store.write(jobs.claim, SCOPE, {"kind": 5}, 60)) == {"busy": 3, "quiet": 2}


async def test_a_job_of_a_quiet_user_gets_the_next_slot_beside_a_busy_users(store):
    for user, count in (("busy", 10), ("quiet", 1)):
        for run in await store.write(submit, "acme", count, user=user):
            await store.write(jobs.add, run, "kind")
        if user == "busy":
            (turns := jobs.Turns()).holding(await store.write(jobs.claim, SCOPE, {"kind": 4}, 60))
    [first] = await store.write(jobs.claim, SCOPE, {"kind": 1}, 60, turns={"kind": turns})
    assert first.run.identity.user == "quiet"
    assert len(await store.write(jobs.claim, SCOPE, {"kind": 9}, 60, turns={"kind": turns})) == 6


async def test_a_claim_reads_no_backlog(store, db, backend):
    def work(tx):
        """Steps of SQLite's virtual machine, or index entries and rows that PostgreSQL has read."""
        steps = []
        if backend == "sqlite":
            tx._sqlite.set_progress_handler(lambda: steps.append(1), 10)
        read = (
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
            "WHERE relnamespace = to_regnamespace(current_schema())"
        )
        before = 0 if backend == "sqlite" else tx.execute(read)[0][0]
        claimed = leases.claim(tx, SCOPE, 2, 60), jobs.claim(tx, SCOPE, {"kind": 2}, 60)
        assert [tenants(some) for some in claimed] == [{"busy": 1, "quiet": 1}] * 2
        return len(steps) if backend == "sqlite" else tx.execute(read)[0][0] - before

    numbers = itertools.count(1)

    def queue(tx, backlog):
        rows = [(next(numbers), tenant) for tenant in [*["busy"] * backlog, "quiet"]]
        tx.execute_many(
            """INSERT INTO threads (n, tenant, "user", agent, name) VALUES (?, ?, '', 'a', ?)""",
            [(n, tenant, str(n)) for n, tenant in rows],
        )
        tx.execute_many(
            "INSERT INTO runs (n, tenant, id, thread, due_at, agent, status, head, created_at) "
            "VALUES (?, ?, ?, ?, ?, 'a', 'queued', 1, 0)",
            [(n, tenant, str(n), n, n) for n, tenant in rows],
        )
        tx.execute_many(
            "INSERT INTO jobs (run, tenant, due_at, kind, subject, status, created_at) "
            "VALUES (?, ?, ?, 'kind', '', 'queued', 0)",
            [(n, tenant, n) for n, tenant in rows],
        )

    # The planner last looked when nothing was queued, as before any burst.
    await store.write(queue, 30)
    sql(db, "UPDATE runs SET status = 'done', head = 0")
    sql(db, "UPDATE jobs SET status = 'done', due_at = NULL")
    sql(db, "ANALYZE" if backend == "sqlite" else "VACUUM ANALYZE runs, jobs, threads")
    await store.write(queue, 2)
    short = await store.write(work)
    await store.write(queue, 600)
    assert 0 < await store.write(work) < short + 200
    sql(db, "ANALYZE")
    await store.write(queue, 0)
    assert await store.write(work) < short + 200


@pytest.mark.only_on("postgres")
async def test_looking_for_work_writes_nothing_when_there_is_none(store, db):
    before = sql(db, "SELECT * FROM receipts")
    assert await store.write(leases.claim, SCOPE, 2, 60) == []
    assert sql(db, "SELECT * FROM receipts") == before


async def test_a_job_is_passed_over_only_while_its_agent_has_no_worker(store):
    [old], [new] = await store.write(submit, "t", agent="old"), await store.write(submit, "t")
    await store.write(jobs.add, old, "kind", lock="ana")
    await store.write(jobs.add, new, "kind", lock="ana")
    await store.write(workers.announce, "wrk_1", ["old"], 600)
    assert await store.write(jobs.claim, SCOPE, {"kind": 5}, 60) == []

    await store.write(workers.announce, "wrk_1", [], 0)
    [passing] = await store.write(jobs.claim, SCOPE, {"kind": 5}, 60)
    assert await store.write(jobs.claim, Scope(["old"]), {"kind": 5}, 60) == []  # Still one at a time.
    await store.write(jobs.finish, passing)
    assert len(await store.write(jobs.claim, Scope(["old"]), {"kind": 5}, 60)) == 1


async def test_a_write_back_of_an_agent_that_is_gone_does_not_freeze_a_persons_memory(provider, db):
    small = Small(provider, extract=lambda request: hang())
    settings = {"model": provider.model(), "memory": True, "memory_wait": 30}
    async with Runtime([Agent("old", **settings)], db=db, drain_seconds=0) as rondel:
        await rondel.run("old", "I love hiking.", user="ana")
        await until(lambda: small.asked("extract"))
    small = Small(provider)
    async with Runtime([Agent("renamed", **settings)], db=db) as rondel:
        first = await rondel.run("renamed", "I am allergic to peanuts.", user="ana")
        later = await rondel.run("renamed", "Can I eat peanuts?", user="ana")
    assert (first.flags, later.flags) == ([], []) and "allergic to peanuts" in small.prompt


@pytest.mark.slow
async def test_consecutive_turns_on_different_workers_behave_as_on_one(provider, db):
    agent = Agent("a", model=provider.model(), memory=True, memory_wait=30)
    said = (
        "I live near Austin. I love hiking.",
        "Where can I go hiking?",
        "I moved to Denver",
        "Where do I live?",
    )
    small = Small(provider)

    async def prompts(user, runtimes):
        before = len(small.asked())
        for rondel, message in zip(runtimes, said, strict=True):
            rondel._work.scheduler._own_threads.all.clear()
            run = await rondel.run(agent, message, user=user, thread="chat")
            rondel._work.scheduler._own_threads.all.clear()  # It takes no part in the next turn.
            assert (run.status, run.flags) == ("done", [])
        return [request.messages for request in small.asked()[before:]]

    async with Runtime([agent], db=db, worker="own") as one, Runtime([agent], db=db, worker="own") as two:
        alone, by_turns = await prompts("ana", [one] * 4), await prompts("ben", [one, two] * 2)
    # The clock's minute may turn between the two.
    assert len({re.sub(r"Today is [^(]*", "", str(one)) for one in (by_turns, alone)}) == 1
    assert "I love hiking" in alone[1][-1]["content"] and "city: Denver" in alone[3][-1]["content"]


@pytest.mark.parametrize("module", [leases, jobs])
async def test_a_claimer_outlives_any_error_and_reports_it(provider, db, monkeypatch, caplog, module):
    real, delivered = module.claim, []

    def claim(*given, **options):
        if "could not be claimed" not in caplog.text:
            raise ValueError("A fault.")
        return real(*given, **options)

    monkeypatch.setattr(module, "claim", claim)
    provider.play("Hello.")
    agent = Agent("a", model=provider.model(), deliver=[lambda run, ctx: delivered.append(run.output)])
    async with Runtime([agent], db=db) as rondel:
        await rondel.run(agent, "Hi")
        await until(lambda: delivered)
    assert [
        "could not be claimed" in one.message for one in caplog.records if one.levelno >= logging.ERROR
    ] == [True]


async def test_a_journal_that_makes_no_sense_holds_up_no_other_run(store, db, caplog):
    broken, sound = await store.write(submit, "t", 2)
    sql(db, "UPDATE journal SET type = 'run.started' WHERE run = ?", broken.n)
    assert [one.run for one in await store.write(leases.claim, SCOPE, 1, 60)] in ([], [sound])
    await store.write(leases.claim, SCOPE, 1, 60)
    assert sql(db, "SELECT n FROM runs WHERE status = 'running'") == [(sound.n,)]
    assert broken.identity.id in caplog.text


async def test_a_run_does_not_keep_its_slot_to_wait_for_a_reservation_whose_run_needs_a_slot(provider, db):
    provider.play(hang(), "Hello.", "Hello.")
    # The cap holds one worst case, and a little more.
    agent = Agent("a", model=provider.model(max_output_tokens=1000), spend={"usd_per_day": "0.015"})
    async with Runtime([agent], db=db, drain_seconds=0) as first:
        holder = await first.submit(agent, "First")
        await until(lambda: provider.requests)
    async with Runtime([agent], db=db, worker=False) as client:
        waiter = await client.submit(agent, "Second")
    sql(db, "UPDATE runs SET due_at = 0 WHERE id = ?", waiter.id)
    async with Runtime([agent], db=db, concurrency=1) as second, asyncio.timeout(60):
        assert [(await second.wait(run.id)).status for run in (holder, waiter)] == ["done"] * 2
    assert [last(request) for request in provider.requests] == ["First", "Second", "First"]
