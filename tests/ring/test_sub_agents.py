import asyncio
from decimal import Decimal

import pytest

from rondel import Agent, Budget, ConfigError, Conflict, Model, Runtime, ToolContext, tool
from rondel.common import limits
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls, hang
from helpers.running import of_type, outcomes, run_once, sql, until


def agent(name, *steps, **settings):
    return Agent(name, model=ScriptedModel(steps, price={"input": 1, "output": 1}), **settings)


def ask(name, task="Do it"):
    return call(name, input=task)


def payer(paid, **options):
    @tool(**{"approval": True} | options)
    async def pay(amount: int, ctx: ToolContext):
        paid.append((ctx.user, ctx.tenant, ctx.context, amount))

    return pay


async def test_a_child_runs_on_its_own_thread_in_its_parents_slot_and_at_its_cost():
    child = agent("researcher", "It is 42.", description="Finds things out.")
    parent = agent("boss", ask("researcher", "What is it?"), "42.", tools=[child])
    async with Runtime([parent], db=":memory:", concurrency=1) as rondel:
        run = await rondel.run(parent, "A secret question", user="ana", thread="t")
        [below] = await rondel.runs(agent="researcher")
        assert (below.parent, below.user, below.output, below.thread != "t") == (
            run.id,
            "ana",
            "It is 42.",
            True,
        )
        own = sum(Decimal(one["usd"]) for one in of_type(await rondel.journal(run.id), "model.replied"))
    assert (run.output, run.usage.passes, run.usage.usd) == ("42.", 2, own + below.usage.usd)
    assert child.models[0].requests[0]["messages"] == [{"role": "user", "content": "What is it?"}]
    first, second = parent.models[0].requests
    assert first["tools"][0]["function"]["description"] == "Finds things out."
    assert second["messages"][-1]["content"] == "It is 42."


async def test_fault_36_a_grandchilds_approval_surfaces_on_the_root_and_survives_a_restart(db):
    paid = []
    clerk = agent("clerk", call("pay", amount=80), "Paid.", tools=[payer(paid)])
    other = agent("other", call("pay", amount=1), "Refused.", tools=[payer(paid)])
    manager = agent("manager", ask("clerk"), "It is paid.", tools=[clerk])
    boss = agent("boss", [ask("manager"), ask("other")], "All done.", tools=[manager, other])
    async with Runtime([boss], db=db) as rondel:
        events = [
            event async for event in rondel.stream(boss, "Pay", user="ana", tenant="acme", context={"a": 1})
        ]
    run = events[-1].run
    asked = {one.agent: one for one in run.approvals}
    assert (run.status, paid, len(of_type(events, "approval.requested"))) == ("waiting", [], 2)
    async with Runtime([boss], db=db) as rondel:
        assert {one.run_id for one in await rondel.approvals()} == {run.id}
        await rondel.approve(asked["clerk"].id, arguments={"amount": 20})
        assert (await rondel.wait(run.id)).approvals == [asked["other"]]
        await rondel.deny(asked["other"].id)
        assert (await rondel.wait(run.id)).output == "All done."
        assert {one.status for one in await rondel.runs()} == {"done"}
    assert paid == [("ana", "acme", {"a": 1}, 20)]


async def test_a_denied_call_cannot_be_put_again_through_a_new_child():
    paid = []
    clerk = agent("clerk", call("pay", amount=80), "No.", call("pay", amount=80), "No.", tools=[payer(paid)])
    boss = agent("boss", ask("clerk"), ask("clerk", "Try again"), "Sorry.", tools=[clerk])
    async with Runtime([boss], db=":memory:") as rondel:
        run = await rondel.run(boss, "Pay")
        await rondel.deny(run.approvals[0].id)
        assert ((await rondel.wait(run.id)).output, paid) == ("Sorry.", [])


async def test_an_unknown_outcome_in_one_child_flags_the_root_and_gates_the_next_child():
    @tool(timeout=0.05)
    async def send():
        await asyncio.sleep(60)

    clerk = agent("clerk", call("send"), "Unsure.", call("send"), tools=[send])
    run, _ = await run_once(agent("boss", ask("clerk"), ask("clerk", "Again"), tools=[clerk]))
    assert (run.status, run.flags) == ("waiting", ["outcome_unknown"])


async def test_a_cancel_ends_the_children_and_charges_what_they_may_have_spent(provider):
    slow = Agent("slow", model=provider.play(hang()).model())
    clerk = agent("clerk", call("pay", amount=1), tools=[payer([])])
    boss = agent("boss", [ask("slow"), ask("clerk")], tools=[slow, clerk])
    async with Runtime([boss], db=":memory:") as rondel:
        run = await rondel.submit(boss, "Go")
        await until(lambda: provider.requests)
        await until(rondel.approvals)
        [below] = await rondel.runs(agent="slow")
        with pytest.raises(Conflict, match=run.id):
            await rondel.cancel(below.id)
        run = await rondel.cancel(run.id)
        assert ({one.status for one in await rondel.runs()}, await rondel.approvals()) == ({"cancelled"}, [])
        assert run.usage.estimated and run.usage.usd > (await rondel.get(below.id)).usage.usd > 0


async def test_a_child_that_hangs_leaves_its_parent_an_error(provider):
    slow = Agent("slow", model=provider.play(hang()).model(), budget=Budget(seconds=0.3))
    run, events = await run_once(agent("boss", ask("slow"), "Sorry.", tools=[slow]))
    assert (run.output, outcomes(events)) == ("Sorry.", ["error"])
    assert "seconds" in of_type(events, "leg.finished")[0]["result"]


@pytest.mark.parametrize("cap", [{"usd": "0.05"}, {"tokens": 15_000}])
async def test_greedy_children_cannot_take_their_parent_past_its_budget(provider, cap):
    billed = []

    def greedy(request):
        billed.append((len(request.raw) // 2, request.json["max_tokens"]))
        name = request.json["tools"][0]["function"]["name"]
        if request.json.get("tool_choice") == "none":
            return Says("Enough.", usage=billed[-1])
        return Says(calls=[(name, {"input": f"{len(billed)} {n}"}) for n in range(2)], usage=billed[-1])

    provider.answer = greedy
    model = provider.model(max_output_tokens=300)
    child = Agent("child", model=model, tools=[tool(lambda input: "ok", name="work", effect="read")])
    run, _ = await run_once(Agent("boss", model=model, tools=[child], budget=Budget(passes=50, **cap)))
    usd = sum(Decimal(2 * read + 10 * written) for read, written in billed) / 10**6
    assert len(billed) > run.usage.passes and run.usage.usd == usd
    assert usd <= Decimal(cap.get("usd", "9")) and sum(map(sum, billed)) <= cap.get("tokens", 10**9)


async def test_depth_is_limited_for_an_agent_that_names_itself(provider):
    provider.answer = lambda request: "Done." if request.results else calls("a", input="Deeper")
    run, _ = await run_once(Agent("a", model=provider.model(), tools=["agent:a"]))
    assert (run.status, len(provider.requests)) == ("done", 2 * (limits.SUB_AGENT_DEPTH + 1))
    assert any("deep" in result for request in provider.requests for result in request.results)


def test_a_missing_or_unpriced_sub_agent_is_a_configuration_error():
    with pytest.raises(ConfigError, match="no agent 'reseacher'"):
        Runtime([agent("boss", tools=["agent:reseacher"])])
    free = Agent("free", model=Model("openai-chat:x", base_url="http://127.0.0.1:9/v1"))
    with pytest.raises(ConfigError, match="boss has a dollar cap"):
        Runtime([agent("boss", tools=[free], budget=Budget(usd=1))])


@pytest.mark.slow
def test_a_childs_write_is_not_repeated_after_its_worker_is_killed(project, provider):
    tools = "def send():\n    did('sent')\n    os.kill(os.getpid(), 9)"
    settings = "tools = ['agent:b']\n[agents.b]\nmodel = 'main'\ntools = ['tools.py:send']"
    project.write(settings, top="lease_seconds = 0.5", tools=tools)
    provider.play(calls("b", input="Send"), calls("send"), "Unsure.", "Please check.")
    project.rondel("run", "Go", "--agent", "a", code=-9)
    project.rondel("worker", "--until-idle")
    [run] = project.json("runs", "list", "--agent", "a")
    assert (run["output"], run["flags"], project.effects) == ("Please check.", ["outcome_unknown"], ["sent"])
    assert sql(project.db, "SELECT status FROM runs") == [("done",), ("done",)]
