"""Several processes on one file: leases, takeover, fencing, cancel and shutdown."""

import asyncio
import os
import signal
from collections import Counter

import pytest

from rondel import Agent, Budget, RondelError, Runtime, ToolContext, tool
from rondel.deployment.runner import Runner
from rondel.scheduler.worker import Worker
from rondel.store.work import leases

from helpers.clock import skip
from helpers.provider import Says, calls, hang
from helpers.running import of_type, outcomes, sql, stalled, until
from helpers.waits import Work

WAITS = """
    def slow() -> str:
        did("slow")
        while not (HERE / "go").exists():
            time.sleep(0.01)
        return f"finished in {os.getpid()}"

    async def blocks_the_loop() -> str:
        return slow()

    async def spins() -> str:
        did("slow")
        while not (HERE / "go").exists():
            sum(range(100_000))
        return f"finished in {os.getpid()}"
"""


def one_round(tool_name):
    return lambda request: f"Saw: {request.results[-1]}" if request.results else calls(tool_name)


async def in_its_tool(project, name="slow", top="lease_seconds = 0.6"):
    """A `rondel run` process whose tool is running, and its run's id."""
    project.provider.answer = one_round(name)
    process = project.write(f"tools = ['tools.py:{name}']", top=top, tools=WAITS).start("run", "Go")
    await until(lambda: project.effects)
    return process, sql(project.db, "SELECT id FROM runs")[0][0]


async def held_for(seconds, db):
    """Until the run's lease has been renewed for that long, by whoever holds it."""
    [(before,)] = sql(db, "SELECT renewed_at FROM runs")
    await until(lambda: sql(db, "SELECT 1 FROM runs WHERE renewed_at > ? OR epoch > 1", before + seconds))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slow", "blocks_the_loop", "spins"])
async def test_fault_37_a_slow_tool_keeps_its_lease_whatever_it_does(project, name):
    """Other runtimes start a long tool call again while it is still running."""
    process, run_id = await in_its_tool(project, name, top="lease_seconds = 1")
    async with Runtime.from_config(project.config) as rival:
        await held_for(2.5, project.db)
        project.touch("go")
        run = await rival.wait(run_id)

    assert (run.output, run.flags) == (f"Saw: finished in {process.pid}", [])
    assert project.effects == ["slow"]


def freeze(process, db):
    """Stops a process at a moment when it does not hold the write lock."""
    with stalled(db):
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)


@pytest.mark.slow
async def test_fault_37_a_replaced_worker_can_write_nothing(project):
    """A worker that was taken for dead wakes up and carries on with a run that is no longer its own."""
    process, run_id = await in_its_tool(project)
    freeze(process, project.db)
    project.provider.play(Says("Taken over.", delay=1))
    async with Runtime.from_config(project.config) as rival:
        await until(lambda: len(project.provider.requests) == 2)
        # The run has not ended, so only the epoch tells the two workers apart.
        project.touch("go")
        process.send_signal(signal.SIGCONT)
        run = await rival.wait(run_id)
        assert process.communicate(timeout=30)[0] == "Taken over.\n"
        events = await rival.journal(run_id)

    assert (run.output, run.flags, outcomes(events)) == ("Taken over.", ["outcome_unknown"], ["unknown"])
    assert (project.effects, len(project.provider.requests)) == (["slow"], 2)


@pytest.mark.slow
async def test_a_stall_of_the_whole_database_costs_no_live_worker_its_lease(project):
    process, run_id = await in_its_tool(project, top="lease_seconds = 1")
    async with Runtime.from_config(project.config) as rival:
        with stalled(project.db):
            await asyncio.sleep(2)
            assert (await rival.get(run_id)).status == "running"  # Reads go on meanwhile.
        await held_for(3, project.db)  # The stall, and a whole lease after it.
        project.touch("go")
        run = await rival.wait(run_id)
    assert run.output == f"Saw: finished in {process.pid}"


@pytest.mark.slow
async def test_a_run_is_cancelled_from_another_process(project):
    process, run_id = await in_its_tool(project)
    assert project.json("runs", "cancel", run_id)["flags"] == ["outcome_unknown"]

    # The tool never returns, and the process leaves all the same.
    _, errors = process.communicate(timeout=30)
    assert process.returncode == 4
    assert "may or may not have taken effect" in errors


@pytest.mark.slow
async def test_ctrl_c_cancels_the_run(project):
    process, run_id = await in_its_tool(project)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, project.json("runs", "show", run_id)["status"]) == (4, "cancelled")


@pytest.mark.slow
async def test_fault_39_sigterm_lets_a_leg_finish_and_hands_the_run_on(project):
    """In other runtimes a deploy ends every run, or leaves it marked as running for good."""
    project.provider.answer = one_round("slow")
    project.write("tools = ['tools.py:slow']", top="lease_seconds = 600\ndrain_seconds = 60", tools=WAITS)
    async with Runtime.from_config(project.config, worker=False) as client:
        run = await client.submit("a", "Go")
        worker = project.start("worker")
        await until(lambda: project.effects)
        worker.terminate()
        assert "Working" in worker.stderr.readline()
        assert "Stopping" in worker.stderr.readline()
        project.touch("go")
        assert worker.wait(timeout=30) == 0
        assert ((await client.get(run.id)).status, len(project.provider.requests)) == ("queued", 1)

        project.rondel("worker", "--until-idle")
        run = await client.get(run.id)
    assert (run.output, run.flags, project.effects) == (f"Saw: finished in {worker.pid}", [], ["slow"])


async def test_a_run_whose_leg_ends_while_a_last_claim_is_under_way_is_handed_on(provider, db, monkeypatch):
    work, claiming, may_claim = Work(), asyncio.Event(), asyncio.Event()

    async def slow_claim(_):
        claiming.set()
        await may_claim.wait()

    provider.play(calls("work"))
    agent = Agent("a", model=provider.model(), tools=[work.tool])
    async with Runtime([agent], db=db, lease_seconds=600) as rondel:
        await rondel.submit("a", "Go")
        await work.begun.acquire()
        monkeypatch.setattr(Worker, "_claim", slow_claim)
        await rondel.submit("a", "Later", delay=3600)
        await claiming.wait()
        asyncio.get_running_loop().call_later(0.05, work.may_end.release)
        asyncio.get_running_loop().call_later(0.3, may_claim.set)
    assert sql(db, "SELECT status FROM runs") == [("queued",), ("queued",)]


async def test_a_stopping_worker_leaves_a_run_that_it_put_back_to_whoever_has_it_now(
    provider, db, monkeypatch
):
    work, began, may_go_on, real = Work(), asyncio.Event(), asyncio.Event(), Runner.run

    async def refuses_the_second(self, claim, *rest):
        if claim.state.input != "Second":
            return await real(self, claim, *rest)
        began.set()
        await may_go_on.wait()
        await self._db.write(leases.put_back, claim.run, claim.epoch, None)
        # The next worker's claim has the same epoch as the one that was undone.
        [other] = await self._db.write(leases.claim, leases.Scope(["a"]), 1, 600)
        assert other.epoch == claim.epoch
        asyncio.get_running_loop().call_later(0.05, work.may_end.release)
        return False

    monkeypatch.setattr(Runner, "run", refuses_the_second)
    provider.play(calls("work"))
    async with Runtime([Agent("a", model=provider.model(), tools=[work.tool])], db=db) as rondel:
        await rondel.submit("a", "First")
        await work.begun.acquire()
        await rondel.submit("a", "Second")
        await began.wait()
        asyncio.get_running_loop().call_later(0.1, may_go_on.set)
    assert sql(db, "SELECT status FROM runs ORDER BY n") == [("queued",), ("running",)]


async def test_an_erasure_under_way_does_not_put_off_the_drain(provider, db, monkeypatch):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def slow_erasure(*_):
        began.set()
        await may_end.wait()

    provider.play(hang())
    rondel = await Runtime([Agent("a", model=provider.model())], db=db, drain_seconds=0).__aenter__()
    monkeypatch.setattr(rondel.records, "_erase", slow_erasure)
    await rondel.submit("a", "Go")
    erasing = asyncio.create_task(rondel.records.erase(user="ann"))
    await until(lambda: provider.requests and began.is_set())
    closing = asyncio.create_task(rondel.__aexit__())
    try:
        await until(lambda: sql(db, "SELECT status FROM runs") == [("queued",)])
        assert not closing.done()
    finally:
        may_end.set()
        await asyncio.gather(erasing, closing)


async def test_a_call_that_outlasts_the_drain_is_charged_and_sent_again(provider, db):
    provider.play(hang(), "Hello.")
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, drain_seconds=0, lease_seconds=600) as first:
        run = await first.submit(agent, "Hi")
        waiting = asyncio.create_task(first.wait(run.id))
        await until(lambda: provider.requests)
    with pytest.raises(RondelError, match="closed"):
        await waiting
    async with Runtime([agent], db=db) as second:
        run = await second.wait(run.id)

    assert (run.output, run.usage.estimated) == ("Hello.", True)
    assert provider.requests[0].raw == provider.requests[1].raw


async def test_time_between_workers_is_not_charged_to_the_run(provider, db, monkeypatch):
    provider.play(hang(), "Hello.")
    agent = Agent("a", model=provider.model(), budget=Budget(seconds=60))
    async with Runtime([agent], db=db, drain_seconds=0) as first:
        run = await first.submit(agent, "Hi")
        await until(lambda: provider.requests)
    skip(monkeypatch, 61)
    async with Runtime([agent], db=db) as second:
        assert (await second.wait(run.id)).status == "done"


@pytest.mark.parametrize(
    ("effect", "outcome", "starts"), [("read", "ok", 2), ("idempotent", "ok", 2), ("write", "unknown", 1)]
)
async def test_fault_38_only_a_leg_that_is_declared_safe_runs_again(provider, db, effect, outcome, starts):
    """Other runtimes retry payment and mail tools, and give them no stable key."""
    keys = []

    @tool(effect=effect)
    async def pay(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(600 if len(keys) == 1 else 0)
        return "paid"

    provider.answer = one_round("pay")
    agent = Agent("a", model=provider.model(), tools=[pay])
    async with Runtime([agent], db=db, drain_seconds=0) as first:
        run = await first.submit(agent, "Pay")
        await until(lambda: keys)
    async with Runtime([agent], db=db) as second:
        run = await second.wait(run.id)
        events = await second.journal(run.id)

    assert (outcomes(events), len(keys), len(set(keys))) == ([outcome], starts, 1)
    assert ("Outcome unknown" in run.output) == ("outcome_unknown" in run.flags) == (effect == "write")


@pytest.mark.slow
async def test_three_workers_share_a_queue_and_keep_each_thread_in_order(project):
    tools = """
        async def note(message: str) -> str:
            did(f"{message} {os.getpid()}")
            await asyncio.sleep(0.05)
            return "noted"
    """

    def answer(request):
        last = request.messages[-1]
        return "Noted." if last["role"] == "tool" else calls("note", message=last["content"])

    project.provider.answer = answer
    project.write("tools = ['tools.py:note']", top="concurrency = 2", tools=tools)
    workers = [project.start("worker") for _ in range(3)]  # They also race to make the database.
    assert all("Working" in worker.stderr.readline() for worker in workers)
    async with Runtime.from_config(project.config, worker=False) as client:
        runs = [await client.submit("a", f"t{t} {n}", thread=f"t{t}") for n in range(5) for t in range(8)]
        assert {(await client.wait(run.id)).status for run in runs} == {"done"}
        claims = [of_type(await client.journal(run.id), "run.resumed") for run in runs]

    effects = [line.split() for line in project.effects]
    for thread in range(8):
        assert [n for t, n, _ in effects if t == f"t{thread}"] == list("01234")
    assert len(Counter(pid for *_, pid in effects)) > 1
    assert not any(claims)


@pytest.mark.slow
async def test_run_works_on_its_own_thread_only(project):
    project.provider.answer = lambda request: f"Echo {request.messages[-1]['content']}"
    async with Runtime.from_config(project.write().config, worker=False) as client:
        other = await client.submit("a", "other")
        earlier = await client.submit("a", "earlier", thread="t")
        assert project.rondel("run", "later", "--thread=t").stdout == "Echo later\n"
        assert [(await client.get(run.id)).status for run in (other, earlier)] == ["queued", "done"]


async def test_a_worker_leaves_other_agents_runs_alone(provider, db):
    provider.answer = lambda request: "Hi."
    mine, theirs = Agent("mine", model=provider.model()), Agent("theirs")
    async with Runtime([theirs], db=db, worker=False) as client, Runtime([mine], db=db) as rondel:
        waiting = await client.submit(theirs, "Hi")
        await rondel.run(mine, "Hi")
        await rondel.idle()
        assert (await client.get(waiting.id)).status == "queued"
