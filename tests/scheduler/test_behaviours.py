"""What any scheduler must do, beside the tests that helpers/behaviours.py names."""

import asyncio
import time

import pytest

from rondel import Agent, Runtime, tool
from rondel.scheduler.jobs import JobKind
from rondel.service.work import JOB_KINDS
from rondel.store.journals import runs
from rondel.store.work import jobs

from helpers.provider import calls
from helpers.running import of_type, sql, until


def calling(provider, function, name="a"):
    """An agent that calls the function with its message, and then answers."""

    def answer(request):
        last = request.messages[-1]
        return "Done." if last["role"] == "tool" else calls("work", message=last["content"])

    provider.answer = answer
    return Agent(name, model=provider.model(), tools=[tool(function, name="work", effect="read")])


async def in_temporals_queue(address, run, db):
    from temporalio.client import Client

    async def is_queued():
        return (await workflow.describe()).raw_description.pending_activities

    workflow = (await Client.connect(address)).get_workflow_handle(run.id)
    await until(lambda: not sql(db, "SELECT 1 FROM handovers"), 100)
    await until(is_queued, 100)


@pytest.mark.parametrize("owner", ["tenant", "user"])
async def test_a_backlog_does_not_hold_up_someone_else(provider, db, owner):
    order, go = [], asyncio.Event()

    async def work(message: str) -> str:
        order.append(message)
        await go.wait()
        return "ok"

    agent = calling(provider, work)
    async with Runtime([agent], db=db, concurrency=1, drain_seconds=0) as rondel:
        for name in ["loud"] * 40 + ["quiet"]:
            last = await rondel.submit(agent, name, **{owner: name})
        if rondel._fleet.temporal:
            await in_temporals_queue(rondel._fleet.temporal, last, db)
        go.set()
        await until(lambda: "quiet" in order, 100)
    assert order.index("quiet") < 20


async def test_a_workers_agents_share_its_slots(provider, db):
    working, most = set(), []

    async def work(message: str) -> str:
        working.add(message)
        most.append(len(working))
        await asyncio.sleep(0.3)
        working.remove(message)
        return "ok"

    agents = [calling(provider, work, name) for name in "ab"]
    async with Runtime(agents, db=db, concurrency=2) as rondel:
        submitted = [await rondel.submit(agents[number % 2], str(number)) for number in range(6)]
        assert {(await rondel.wait(run.id)).status for run in submitted} == {"done"}
    assert (len(most), max(most) <= 2) == (6, True)


@pytest.mark.slow
async def test_a_tool_that_blocks_the_event_loop_loses_no_run(provider, db):
    started = []

    async def work(message: str) -> str:
        started.append(message)
        time.sleep(5)
        return "ok"

    agent = calling(provider, work)
    async with Runtime([agent], db=db, lease_seconds=3) as rondel:
        run = await rondel.run(agent, "Go")
        assert (started, of_type(await rondel.journal(run.id), "run.resumed")) == (["Go"], [])


async def test_a_cancel_or_an_erasure_elsewhere_stops_the_tool(provider, db):
    started, stopped = set(), set()

    async def work(message: str) -> str:
        started.add(message)
        try:
            return await asyncio.Future()
        finally:
            stopped.add(message)

    agent = calling(provider, work)
    async with Runtime([agent], db=db, lease_seconds=600), Runtime([agent], db=db, worker=False) as api:
        first, _ = [await api.submit(agent, user, user=user) for user in ("ann", "bob")]
        await until(lambda: len(started) == 2)
        await api.cancel(first.id)
        await until(lambda: stopped == {"ann"})
        await api.records.erase(user="bob")
        await until(lambda: stopped == {"ann", "bob"})


async def test_jobs_of_one_lock_go_in_order_through_a_failure(provider, db, monkeypatch):
    tried = []

    async def work(database, job, deployment):
        tried.append(job.subject)
        if tried == ["0"]:
            raise RuntimeError("Not yet.")
        await database.write(jobs.finish, job)

    def add(tx, id):
        for subject in "012":
            jobs.add(tx, runs.find(tx, runs.Where(id)), "chore", subject=subject, lock="one")

    monkeypatch.setitem(JOB_KINDS, "chore", JobKind(work, slots=4, waits=[0.3]))
    provider.answer = lambda request: "Hi."
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db) as rondel:
        await rondel._db.write(add, (await rondel.run(agent, "Hi")).id)
        rondel._work.wake()
        await until(lambda: len(tried) == 4)
    assert tried == list("0012")


@pytest.mark.slow
async def test_a_killed_workers_run_and_job_are_taken_over(project):
    tools = """
        def hang(what):
            did(what)
            if not (HERE / "go").exists():
                time.sleep(600)

        @tool(effect="read")
        def look() -> str:
            hang("look")
            return "Seen."

        def send(run, ctx):
            hang(f"send {run.input}")
    """
    project.provider.answer = lambda request: (
        calls("look") if request.messages[-1]["content"] == "look" else "Done."
    )
    project.write(
        "tools = ['tools.py:look']\ndeliver = ['tools.py:send']", top="lease_seconds = 2", tools=tools
    )
    async with Runtime.from_config(project.config, worker=False) as api:
        looking, _ = [await api.submit("a", message) for message in ("look", "chat")]
        worker = project.start("worker")
        await until(lambda: len(project.effects) == 2, 100)
        worker.kill()
        worker.wait()
    project.touch("go")
    async with Runtime.from_config(project.config) as rondel:
        await until(lambda: len(project.effects) == 5, 100)
        assert (await rondel.get(looking.id)).status == "done"
    assert sorted(project.effects) == ["look", "look", "send chat", "send chat", "send look"]
