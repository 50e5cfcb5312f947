"""The clock is set while work is under way. No test here touches the machine's own."""

import asyncio
import functools
import threading
import time

import pytest

from rondel import Agent, Budget, Runtime, tool
from rondel.intake import submission
from rondel.store.journals.writing import submitting
from rondel.store.postgres import clock
from rondel.store.work import clock_steps, jobs, leases, workers

from helpers.provider import calls, error
from helpers.running import of_type, run_once, sql, until

HOUR = 3600


@pytest.fixture(params=["every clock", "the worker's", "the database's"])
def step(request, backend, monkeypatch):
    """Sets the wall clock, and leaves timers running as they were."""
    if backend == "sqlite" and request.param != "every clock":
        pytest.skip("SQLite has no clock of its own.")

    def by(seconds):
        wall = time.time
        if request.param != "the database's":
            monkeypatch.setattr(time, "time", lambda: wall() + seconds)
        if request.param != "the worker's":
            monkeypatch.setattr(clock, "_ASK", f"{clock._ASK} + {seconds}")

    monkeypatch.setattr(clock, "_CHECKED_SECONDS", 0.05)
    return by


@pytest.fixture
def clerk(provider):
    """Makes an agent that calls the tool that its message names."""

    def answer(request):
        last = request.messages[-1]
        return "Done." if last["role"] == "tool" else calls(last["content"].split()[-1])

    provider.answer = answer
    return functools.partial(agent_on, provider)


def agent_on(provider, before=None, **options):
    async def look() -> str:
        return await before() if before else "seen"

    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    return Agent("a", model=provider.model(), tools=[look, refund], budget=Budget(seconds=100), **options)


async def ended(rondel, run):
    await until(lambda: sql(rondel._path, "SELECT 1 FROM runs WHERE id = ? AND ended_at > 0", run.id))
    run = await rondel.get(run.id)
    return run.status, run.reason, run.output


DONE = "done", None, "Done."


async def test_an_approved_run_and_its_thread_go_on_after_a_step_back(db, step, clerk):
    async with Runtime([clerk()], db=db) as rondel:
        first = await rondel.run("a", "refund", thread="t")
        step(-HOUR)
        await rondel.approve((await rondel.approvals())[0].id)
        second = await rondel.submit("a", "look", thread="t")
        assert [await ended(rondel, run) for run in (first, second)] == [DONE] * 2


async def test_a_delay_takes_no_longer_and_no_less_after_a_step_back(db, step, clerk):
    async with Runtime([clerk()], db=db) as rondel:
        soon, later = [await rondel.submit("a", "look", delay=delay) for delay in (1.5, 600)]
        step(-HOUR)
        assert await ended(rondel, soon) == DONE
        assert (await rondel.get(later.id)).status == "queued"


async def test_a_worker_that_starts_after_a_step_back_finds_the_queue_due(db, step, clerk):
    async with Runtime([clerk()], db=db, worker=False) as rondel:
        queued = [await rondel.submit("a", "look", thread="t") for _ in range(3)]
    step(-HOUR)
    async with Runtime([clerk()], db=db) as rondel:
        await rondel.idle()
        assert [(await rondel.get(run.id)).status for run in queued] == ["done"] * 3


async def test_what_a_dead_worker_held_is_not_kept_for_the_hour(db, store, step):
    def die_holding(tx):
        who = submission.identity("a", user=None, tenant=None, thread=None)
        run = submitting.submit(tx, who, submission.first_entry("look", None), None, lease=15).run
        jobs.add(tx, run, "summary")
        jobs.claim(tx, leases.Scope(["a"]), {"summary": 1}, 15)
        jobs.add(tx, run, "announce")
        workers.announce(tx, "wrk_dead", ["a"], 15)

    def seconds_left(tx):
        times = "SELECT lease_until FROM runs UNION ALL SELECT alive_until FROM workers UNION ALL "
        return sorted(at - tx.now() for (at,) in tx.execute(f"{times} SELECT due_at FROM jobs"))

    await store.write(die_holding)
    step(-HOUR)
    await asyncio.sleep(0.1)
    await store.write(clock_steps.mend)
    assert not await store.write(clock_steps.mend)
    assert await store.read(seconds_left) == pytest.approx([0, 15, 15, 15], abs=5)


@pytest.mark.parametrize("seconds", [HOUR, -HOUR])
async def test_a_step_costs_a_run_neither_its_seconds_nor_its_lease(db, step, clerk, seconds):
    async def slow():
        step(seconds)
        await asyncio.sleep(1.2)  # Time enough for a heartbeat to take a lapsed run away.
        return "seen"

    async with Runtime([clerk(slow, approval_seconds=600)], db=db) as rondel:
        looked = await rondel.run("a", "look")
        assert (looked.status, looked.output, looked.flags) == ("done", "Done.", [])
        assert not of_type(await rondel.journal(looked.id), "run.released")
        asked = await rondel.run("a", "refund")
        await rondel.approve((await rondel.approvals())[0].id)
        assert await ended(rondel, asked) == DONE


async def test_nor_does_it_when_the_run_is_handed_on_before_its_next_entry(db, step, clerk):
    stepped = asyncio.Event()

    async def hang():
        step(HOUR)
        await asyncio.sleep(0.4)
        stepped.set()
        await asyncio.Event().wait()

    async with Runtime([clerk(hang)], db=db, drain_seconds=0) as rondel:
        run = await rondel.submit("a", "look")
        await stepped.wait()
    async with Runtime([clerk()], db=db) as rondel:
        assert await ended(rondel, run) == DONE


@pytest.mark.parametrize("seconds", [HOUR, -HOUR])
async def test_a_step_during_a_call_or_a_back_off_changes_nothing(provider, seconds, monkeypatch):
    wall, asked = time.time, []

    def answer(request):
        asked.append(request)
        if len(asked) == 1:
            later = threading.Timer(0.3, monkeypatch.setattr, (time, "time", lambda: wall() + seconds))
            later.start()
            return error(503, headers={"Retry-After": "1"})
        monkeypatch.setattr(time, "time", lambda: wall() + seconds * len(asked))
        return calls("look") if len(asked) < 4 else "Done."

    provider.answer = answer
    run, _ = await run_once(agent_on(provider))
    assert (run.status, run.output, len(asked)) == ("done", "Done.", 4)
