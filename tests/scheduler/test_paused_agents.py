"""An operator's pause, under every scheduler."""

import asyncio
import contextlib

import pytest

from rondel import Agent, Budget, Client, ConfigError, Conflict, Runtime, Spend, tool, workflow
from rondel.store.journals.waiting import paused_agents
from rondel.store.work import clock_steps

from helpers import postgres
from helpers.provider import calls
from helpers.running import sql, until


class Work:
    """Tools that note each call. `slow` returns only once it is let go."""

    def __init__(self, provider):
        self.provider, self.done, self.go = provider, [], asyncio.Event()
        provider.answer = self._answer

        async def slow(input: str) -> str:
            self.done.append("slow")
            await self.go.wait()
            return "ok"

        async def pay(input: str) -> str:
            self.done.append(f"pay {input}")
            return "Paid."

        self.slow, self.pay = tool(slow), tool(pay)
        self.refund = tool(pay, name="refund", approval=True)

    def agent(self, name="a", *tools, **settings):
        return Agent(name, model=self.provider.model(), tools=[self.slow, self.pay, *tools], **settings)

    def _answer(self, request):
        """A message is the tools to call, one in each pass. What follows a colon is a tool's input."""
        said = next(one["content"] for one in reversed(request.messages) if one["role"] == "user")
        wanted = said.splitlines()[-1].split()[_results_since_the_message(request) :]
        name, _, input = wanted[0].partition(":") if wanted else ("", "", "")
        if name.startswith("transfer"):
            return calls(name)
        return calls(name, input=input.replace(",", " ")) if name else "Done."


def _results_since_the_message(request):
    roles = [one["role"] for one in reversed(request.messages)]
    return roles[: roles.index("user")].count("tool")


@pytest.fixture
def work(provider):
    return Work(provider)


async def parked(rondel, run):
    """Once no worker holds it."""

    async def is_parked():
        return (await rondel.get(run.id)).paused and rondel._work.slots[1] == 0

    await until(is_parked, 100)
    return await rondel.get(run.id)


async def finished(rondel, *runs):
    for run in runs:
        ended = await rondel.wait(run.id, until="ended")
        assert (ended.status, ended.paused, ended.error) == ("done", False, None)


async def test_runs_stop_and_queue_and_go_on_after_a_restart_with_nothing_repeated(work, provider, db):
    agents = [work.agent(spend=Spend(usd_per_day=5)), work.agent("b")]
    async with Runtime(agents, db=db) as rondel:
        begun = await rondel.submit("a", "slow pay:1", thread="t")
        behind = await rondel.submit("a", "pay:2", thread="t")
        await until(lambda: work.done, 100)
        await asyncio.to_thread(Client(db).pause, "a", by="olga")
        new = await rondel.submit("a", "pay:3", thread="t")
        assert (new.status, new.paused, "'a' is paused" in new.explain()) == ("queued", True, True)
        work.go.set()
        for run in (begun, behind, new):
            await parked(rondel, run)
            async with contextlib.aclosing(rondel.events(run.id)) as events:
                while (event := await anext(events)).type != "run.paused":
                    pass
            assert event.data["agent"] == "a"
        assert (work.done, len(provider.requests)) == (["slow"], 1)
        assert sql(db, "SELECT 1 FROM reservations") == [] == await rondel.runs(unclaimed=True)
        await rondel._db.write(clock_steps.mend)
    async with Runtime(agents, db=db) as rondel:
        await finished(rondel, await rondel.submit("b", "pay:b"))
        await rondel.idle()
        assert [(one.agent, one.tenant) for one in await rondel.paused()] == [("a", None)]
        assert work.done == ["slow", "pay b"]
        assert await asyncio.to_thread(Client(db).resume, "a") and not await rondel.resume("a")
        await finished(rondel, begun, behind, new)
        assert (work.done[2:], len(provider.requests)) == (["pay 1", "pay 2", "pay 3"], 9)
        told = [event.type for event in await rondel.journal(behind.id)]
        assert told[:3] == ["run.queued", "run.paused", "run.started"]
        audited = [(row["action"], row["details"]) async for row in rondel.records.audit(action="agent")]
        assert audited == [("agent.paused", {"agent": "a"}), ("agent.resumed", {"agent": "a"})]


@pytest.fixture
def let_park(db):
    """Until it is called, whoever parks a run has found the pause in force, and cannot commit."""
    Client(db)
    with postgres.connect(db) as gate:
        gate.execute(
            "SELECT pg_advisory_lock(1); CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';"
            "CREATE TRIGGER held BEFORE UPDATE ON runs FOR EACH ROW "
            "WHEN (NEW.paused_by IS NOT NULL) EXECUTE FUNCTION held()"
        )
        yield lambda: gate.execute("SELECT pg_advisory_unlock_all()")
        gate.execute("SELECT pg_advisory_unlock_all(); DROP FUNCTION held CASCADE")


@pytest.mark.slow
@pytest.mark.only_on("postgres")
async def test_a_resume_strands_no_run_that_two_workers_are_just_parking(work, provider, db, let_park):
    def count_blocked():
        return len(sql(db, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))

    async with (
        Runtime([work.agent()], db=db, concurrency=1) as one,
        Runtime([work.agent()], db=db, concurrency=1) as other,
    ):
        runs = [await one.submit("a", f"slow pay:{number}") for number in (1, 2)]
        await until(lambda: len(work.done) == 2, 100)
        await one.pause("a")
        work.go.set()
        await until(lambda: count_blocked() >= 2, 100)
        assert work.done == ["slow", "slow"]
        resuming = asyncio.create_task(asyncio.to_thread(lambda: Client(db).resume("a")))
        await until(lambda: resuming.done() or count_blocked() >= 3, 100)
        let_park()
        assert await resuming
        await finished(other, *runs)
    assert (sorted(work.done[2:]), len(provider.requests)) == (["pay 1", "pay 2"], 6)


async def test_a_reply_that_comes_during_a_pause_is_kept_and_its_leg_waits_at_no_cost_in_time(
    work, provider, db
):
    answer, operator = provider.answer, await asyncio.to_thread(Client, db)
    agent = work.agent(budget=Budget(seconds=600))

    def pause_and_answer(request):
        operator.pause(agent)
        provider.answer = answer
        return answer(request)

    provider.answer = pause_and_answer
    async with Runtime([agent], db=db) as rondel:
        run = await parked(rondel, await rondel.submit("a", "pay:1"))
        told = [event.type for event in await rondel.journal(run.id)]
        assert (told[-3:], work.done) == (["model.replied", "run.released", "run.paused"], [])
        sql(db, "UPDATE journal SET at = at - 86400")  # The pause has lasted for a day.
        await rondel.resume("a")
        await finished(rondel, run)
        assert (work.done, len(provider.requests)) == (["pay 1"], 2)


async def test_an_approval_that_is_decided_meanwhile_is_carried_out_after_the_resume(work, db):
    async with Runtime([work.agent("a", work.refund)], db=db) as rondel:
        run = await rondel.run("a", "refund:5")
        await rondel.pause("a")
        await rondel.approve(run.approvals[0].id)
        await parked(rondel, run)
        assert work.done == []
        await rondel.resume("a")
        await finished(rondel, run)
    assert work.done == ["pay 5"]


@pytest.mark.parametrize("name", ["top", "middle", "bottom"])
async def test_a_pause_of_any_agent_above_a_sub_agent_stops_it(work, provider, db, name):
    top = work.agent("top", work.agent("middle", work.agent("bottom")))
    async with Runtime([top], db=db) as rondel:
        run = await rondel.submit("top", "middle:bottom:slow")
        await until(lambda: work.done, 100)
        await rondel.pause(name)
        work.go.set()
        assert repr(name) in (await parked(rondel, run)).error
        assert len(provider.requests) == 3
        await rondel.resume(name)
        await finished(rondel, run)
    assert (work.done, len(provider.requests)) == (["slow"], 6)


async def test_a_run_that_is_handed_to_a_paused_agent_waits_for_it(work, provider, db):
    async with Runtime([work.agent(handoffs=[work.agent("billing")])], db=db) as rondel:
        await rondel.pause("billing")
        await finished(rondel, await rondel.submit("a", "pay:1"))
        run = await parked(rondel, await rondel.submit("a", "transfer_to_billing pay:2"))
        assert (work.done, len(provider.requests)) == (["pay 1"], 3)
        await rondel.resume("billing")
        await finished(rondel, run)
    assert work.done == ["pay 1", "pay 2"]


async def test_a_workflow_lets_its_running_step_end_and_starts_no_other(work, db):
    paused = asyncio.Event()

    @tool(effect="read")
    async def gate() -> str:
        await paused.wait()
        return "open"

    @workflow
    async def flow(flow, input):
        async def later():
            await flow.step(gate)
            return await flow.step(work.pay, input="1")

        return str(await flow.gather(flow.step(work.slow, input=""), later()))

    async def has_asked_to_pay():
        return any(
            one.type == "step.asked" and "pay" in str(one.data) for one in await rondel.journal(run.id)
        )

    async with Runtime([flow], db=db) as rondel:
        run = await rondel.submit("flow", "Go")
        await until(lambda: len(sql(db, "SELECT 1 FROM journal WHERE type = 'leg.started'")) == 2, 100)
        await rondel.pause("flow")
        paused.set()
        await until(has_asked_to_pay, 100)
        work.go.set()
        await parked(rondel, run)
        assert work.done == ["slow"]
        await rondel.resume("flow")
        await finished(rondel, run)
        assert (work.done, (await rondel.get(run.id)).flags) == (["slow", "pay 1"], [])


async def test_a_write_back_calls_no_model_until_the_resume(provider, db):
    operator = await asyncio.to_thread(Client, db)
    agent = Agent("a", model=provider.model(), memory=True, spend=Spend(usd_per_day=5))

    def answer(request):
        if len(provider.requests) > 1:
            return '{"facts": []}'
        operator.pause(agent)
        return "Noted."

    provider.answer = answer
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run("a", "I live in Lisbon.", user="ana")
        await rondel.idle()
        assert (run.status, len(provider.requests)) == ("done", 1)
        assert sql(db, "SELECT kind, failures FROM jobs") == [("write_back", 0)]
        assert sql(db, "SELECT 1 FROM reservations") == []
        await rondel.resume("a")
        await rondel.idle()
        told = [event.type for event in await rondel.journal(run.id)]
        assert told[-4:] == ["run.ended", "aside.requested", "aside.replied", "write_back.applied"]


async def test_a_batch_waits_and_a_parked_run_can_be_cancelled(work, db):
    async def count_parked():
        return sum(run.paused for run in await rondel.runs()) == 2

    async with Runtime([work.agent()], db=db) as rondel:
        await rondel.pause("a")
        batch = asyncio.create_task(rondel.batch("a", ["pay:1", "pay:2", "pay:3"], concurrency=2))
        await until(count_parked, 100)
        [second] = await rondel.runs(search="pay:2")
        assert not (await rondel.cancel(second.id)).paused
        await rondel.resume("a")
        assert [run.status for run in await batch] == ["done", "cancelled", "done"]
    assert sorted(work.done) == ["pay 1", "pay 3"]


async def test_a_tenants_pause_and_the_operators_are_lifted_apart(work, db, monkeypatch):
    monkeypatch.setattr(paused_agents, "_PARKED_AT_ONCE", 1)
    async with Runtime([work.agent()], db=db, worker=False) as writer:
        runs = {name: await writer.submit("a", f"pay:{name}", tenant=name) for name in ("acme", "globex")}
        await writer.pause("a", tenant="acme")
        assert [run.paused for run in await writer.runs()] == [False, True]
        with pytest.raises(Conflict, match="only for the tenant 'acme'"):
            await writer.resume("a")
        await writer.pause("a")
        assert [run.paused for run in await writer.runs()] == [True, True]
        assert [one.tenant for one in await writer.paused(tenant="globex")] == [None]
        with pytest.raises(Conflict, match="paused for all tenants"):
            await writer.resume("a", tenant="globex")
        with pytest.raises(ConfigError, match=r"There is no agent 'aa'\. Did you mean 'a'"):
            await writer.pause("aa")
    async with Runtime([work.agent()], db=db) as rondel:
        await rondel.resume("a")
        await finished(rondel, runs["globex"])
        assert (await rondel.get(runs["acme"].id)).paused
        await rondel.resume("a", tenant="acme")
        await finished(rondel, runs["acme"])


@pytest.mark.slow
async def test_rondel_run_says_that_its_agent_is_paused_and_answers_after_the_resume(project, provider):
    provider.play("Hello again.")
    project.write()
    await asyncio.to_thread(Client, project.db)
    assert "a is paused for all tenants" in project.rondel("agents", "pause", "a").stdout
    running = project.start("run", "Hello")
    assert "The agent 'a' is paused" in await asyncio.to_thread(running.stderr.readline)
    assert [one["paused"] for one in project.json("agents", "list")] == [True]
    assert provider.requests == []
    project.rondel("agents", "resume", "a")
    assert (await asyncio.to_thread(running.communicate, timeout=100))[0] == "Hello again.\n"


@pytest.mark.slow
async def test_rondel_batch_says_that_its_agent_is_paused(project, provider, tmp_path):
    provider.play("Hello again.")
    project.write()
    await asyncio.to_thread(Client, project.db)
    project.rondel("agents", "pause", "a")
    (inputs := tmp_path / "inputs.jsonl").write_text('{"input": "Hello"}\n')
    running = project.start("batch", str(inputs))
    assert "The agent 'a' is paused" in await asyncio.to_thread(running.stderr.readline)
    project.rondel("agents", "resume", "a")
    assert "Hello again." in (await asyncio.to_thread(running.communicate, timeout=100))[0]
