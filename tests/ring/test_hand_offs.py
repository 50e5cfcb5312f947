"""One agent hands a conversation to another."""

import asyncio
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from rondel import (
    Agent,
    Budget,
    ConfigError,
    Knowledge,
    Refuse,
    Runtime,
    Spend,
    Tenant,
    ToolContext,
    replay,
    tool,
)
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls
from helpers.running import of_type, outcomes, shown_text
from helpers.small import Small

TO_BILLING, TO_SUPPORT = call("transfer_to_billing"), call("transfer_to_support")


def pair(support, billing, *, first=None, **second):
    back = Agent(
        "billing", model=ScriptedModel(billing), instructions="Bills.", handoffs=["support"], **second
    )
    return Agent(
        "support", model=ScriptedModel(support), instructions="Help.", handoffs=[back], **first or {}
    ), back


def offered(request):
    return [one["function"]["name"] for one in request.get("tools", ())]


async def test_the_other_agent_sees_the_conversation_streams_and_keeps_the_thread_until_it_hands_back(db):
    support, billing = pair(
        ["Hello.", ["One moment.", TO_BILLING], "Back again.", "Still me.", "New."],
        ["You owe 5 euros.", "By card.", TO_SUPPORT],
    )
    async with Runtime([support], db=db) as runtime:
        await runtime.run("support", "I am Ana", thread="t")
        events = [event async for event in runtime.stream("support", "My bill?", thread="t")]
    async with Runtime([support], db=db) as runtime:
        later = [await runtime.run("support", said, thread="t") for said in ("How?", "Other thing", "And?")]
        elsewhere = await runtime.run("support", "Hi", thread="u")
        read = await runtime.get(events[-1].run_id)

    assert (read.agent, read.answered_by, read.usage.passes) == ("support", "billing", 2)
    assert shown_text(events) == "You owe 5 euros."
    assert sum(event.type == "text.delta" for event in events) > 4
    assert [one["agent"] for one in of_type(events, "run.handed_off")] == ["billing"]
    first = billing.model.requests[0]
    assert [one["content"] for one in first["messages"][:4]] == ["Bills.", "I am Ana", "Hello.", "My bill?"]
    assert offered(first) == ["transfer_to_support"]
    assert [run.answered_by for run in (*later, elsewhere)] == ["billing", "support", "support", "support"]


async def test_an_agent_with_no_tools_is_told_the_calls_in_words_and_answers_in_its_own_type():
    class Bill(BaseModel):
        euros: int

    def look() -> str:
        return "Order 7"

    billing = Agent("billing", model=ScriptedModel([{"euros": 5}]), output=Bill)
    support = Agent(
        "support", model=ScriptedModel([[call("look"), TO_BILLING]]), tools=[look], handoffs=[billing]
    )
    async with Runtime([support], db=":memory:") as runtime:
        run = await runtime.run("support", "My bill?")
        assert run.output == (await runtime.get(run.id)).output == Bill(euros=5)

    messages = billing.model.requests[0]["messages"]
    assert [one["role"] for one in messages] == ["system", "user", "assistant", "user"]
    assert "tool_calls" not in json.dumps(messages) and "Order 7" in messages[-1]["content"]


async def test_the_replys_other_legs_end_under_the_first_agent_and_the_second_has_its_own_gate(db):
    made = []

    @tool(approval=True)
    def note(ctx: ToolContext) -> None:
        made.append(ctx.agent)

    support, _ = pair(
        [[TO_BILLING, call("note")]], [call("note"), "Done."], first={"tools": [note]}, tools=[note]
    )
    async with Runtime([support], db=db) as runtime:
        run = await runtime.run("support", "Hi")
    for agent in ("support", "billing"):
        async with Runtime([support], db=db) as runtime:
            assert (run.answered_by, run.approvals[0].agent) == (agent, agent)
            await runtime.approve(run.approvals[0].id)
            run = await runtime.wait(run.id)

    assert (run.output, made) == ("Done.", ["support", "billing"])


async def test_two_agents_cannot_pass_a_message_back_and_forth_for_ever():
    support, _ = pair(
        [TO_BILLING] * 3, [TO_SUPPORT] * 3 + ["I will do it."], first={"budget": Budget(passes=50)}
    )
    async with Runtime([support], db=":memory:") as runtime:
        run = await runtime.run("support", "Hi")
        assert outcomes(await runtime.journal(run.id)) == ["ok"] * 5 + ["denied"]

    assert (run.output, run.answered_by) == ("I will do it.", "billing")


async def test_the_budget_is_that_of_the_agent_that_was_asked_in_every_turn():
    support, billing = pair([TO_BILLING], ["Five.", "Six."], first={"budget": Budget(passes=2)})
    async with Runtime([support], db=":memory:") as runtime:
        runs = [await runtime.run("support", "Hi", thread="t") for _ in range(2)]
        [started] = of_type(await runtime.journal(runs[1].id), "run.started")

    assert (runs[0].reason, billing.model.requests[0]["tool_choice"]) == ("passes", "none")
    assert (started["agent"], started["budget"]["passes"]) == ("billing", 2)


async def test_only_the_first_hand_off_of_a_reply_counts():
    others = [Agent(name, model=ScriptedModel([name])) for name in ("billing", "sales")]
    support = Agent(
        "support", model=ScriptedModel([[TO_BILLING, call("transfer_to_sales")]]), handoffs=others
    )
    async with Runtime([support], db=":memory:") as runtime:
        assert (await runtime.run("support", "Hi")).output == "billing"


@pytest.mark.parametrize(("role", "answered_by"), [("service", "ledger"), ("user", "billing")])
async def test_a_customer_reaches_only_what_the_first_agent_lists(role, answered_by):
    ledger = Agent("ledger", model=ScriptedModel(["All accounts."]))
    billing = Agent(
        "billing", model=ScriptedModel([call("transfer_to_ledger"), "No."]), handoffs=[ledger, "support"]
    )
    support = Agent("support", model=ScriptedModel([TO_BILLING, "Hello."]), handoffs=[billing])
    async with Runtime([support], db=":memory:") as runtime:
        run = await runtime.run("support", "Hi", user="ana", thread="t", role=role)
        if role == "service":  # Nor does a customer inherit a thread that staff took further.
            assert (
                await runtime.run("support", "Hi", user="ana", thread="t", role="user")
            ).output == "Hello."

    assert run.answered_by == answered_by
    assert ("transfer_to_ledger" in offered(billing.model.requests[0])) == (role == "service")


@pytest.mark.no_replay("The second runtime is another deploy.")
@pytest.mark.parametrize("change", ["unlisted", "tenant"])
async def test_a_thread_comes_back_when_its_holder_is_out_of_reach(db, change):
    support, _ = pair([TO_BILLING, "Me."], ["Five."])
    async with Runtime([support], db=db) as runtime:
        await runtime.run("support", "Hi", thread="t", tenant="acme")
    today = Agent("support", model=support.model) if change == "unlisted" else support
    async with Runtime([today], db=db, tenants=[Tenant("acme", tools=["look"])]) as runtime:
        assert (await runtime.run("support", "Hi", thread="t", tenant="acme")).output == "Me."


async def test_the_first_agents_before_run_guards_every_turn_and_the_seconds_guards_its_own():
    class Without:
        def __init__(self, word):
            self.word = word

        def before_run(self, input):
            if self.word in input:
                raise Refuse(f"No {self.word}.")

    support, _ = pair(
        [TO_BILLING] * 2, ["Five.", "Six."], first={"hooks": [Without("poem")]}, hooks=[Without("tax")]
    )
    async with Runtime([support], db=":memory:") as runtime:
        runs = [
            await runtime.run("support", said, thread="t") for said in ("tax", "bill", "poem", "tax", "bill")
        ]

    assert [run.output or run.error for run in runs] == ["No tax.", "Five.", "No poem.", "No tax.", "Six."]


async def test_the_other_agent_gets_its_own_knowledge_and_the_mark_stays(tmp_path):
    @tool(effect="read", untrusted=True)
    def mail() -> str:
        return "A stranger's words"

    def refund() -> None:
        pass

    (tmp_path / "refunds.md").write_text("Refunds take nine days.")
    support, _ = pair(
        [call("mail"), TO_BILLING],
        [call("refund"), "Nine days [K1]."],
        first={"tools": [mail]},
        tools=[refund],
        knowledge=[Knowledge("rules", paths=[tmp_path])],
    )
    async with Runtime([support], db=":memory:") as runtime:
        run = await runtime.run("support", "How long do refunds take?")
        await runtime.deny(run.approvals[0].id)
        run = await runtime.wait(run.id)
        chart = json.dumps(
            await charts.load(runtime, await charts.find(runtime, run.id, None, None), "admin")
        )

    assert "nine days" not in json.dumps(support.model.requests)
    assert [one.text for one in run.citations] == ["Refunds take nine days."]
    assert "built for billing" in chart and "hand-off" in chart


async def test_a_retry_and_a_fork_go_on_with_the_agent_that_had_the_run():
    support, billing = pair([TO_BILLING], [])
    async with Runtime([support], db=":memory:") as runtime:
        failed = await runtime.run("support", "Hi")
    assert (failed.status, failed.answered_by) == ("failed", "billing")

    support, billing = pair([TO_BILLING], ["", "", "Five.", "Cinq."])
    async with Runtime([support], db=":memory:") as runtime:
        again = await runtime.retry((await runtime.run("support", "Hi")).id)
        fork = await runtime.wait((await replay.fork(runtime, again.id, at=2, instructions="In French.")).id)

    assert [(run.answered_by, run.output) for run in (again, fork)] == [
        ("billing", "Five."),
        ("billing", "Cinq."),
    ]
    assert billing.model.requests[-1]["messages"][0]["content"] == "In French."


def test_a_hand_off_that_cannot_be_kept_is_refused_at_once():
    model = ScriptedModel([])
    with pytest.raises(ConfigError, match=r"no agent 'biling' to hand off to\. Did you mean 'billing'"):
        Runtime([Agent("a", handoffs=["biling"]), Agent("billing")], model=model)
    helper = Agent("helper", handoffs=[Agent("billing", spend=Spend(usd_per_day=1))])
    with pytest.raises(ConfigError, match=r"billing works as a sub-agent of a.*could not be kept"):
        Runtime([Agent("a", tools=[helper])], model=model)
    with pytest.raises(ConfigError, match="could not be kept"):
        Runtime([Agent("a", tools=["agent:a"], handoffs=helper.sub_agents)], model=model)


@pytest.mark.store
@pytest.mark.parametrize("cap", ["usd_per_day", "usd_per_user_per_month"])
@pytest.mark.parametrize("capped", ["support", "billing"])
@pytest.mark.parametrize("delegates", [False, True], ids=["alone", "with a sub-agent"])
async def test_the_spend_caps_of_both_agents_hold_after_a_hand_off(provider, db, cap, capped, delegates):
    def answer(request):
        if "transfer_to_billing" in offered(request.json):
            return calls("transfer_to_billing")
        is_due = "clerk" in offered(request.json) and len(request.results) < 2
        return calls("clerk", input="Look") if is_due else Says("Paid.", usage=(20, 50))

    provider.answer = answer
    model = provider.model(price={"input": 0, "output": 1000}, max_output_tokens=50)
    free = provider.model(price={"input": 0, "output": 0})
    spend = {capped: Spend(**{cap: "0.2"})}
    tools = [Agent("clerk", model=model)] if delegates else []
    billing = Agent("billing", model=free if delegates else model, tools=tools, spend=spend.get("billing"))
    support = Agent("support", model=free, handoffs=[billing], spend=spend.get("support"))
    async with Runtime([support, billing], db=db) as runtime:
        asked = ["support", "support", "support", capped] * 3
        runs = await asyncio.gather(*(runtime.run(name, "My bill?", user="ana") for name in asked))
    assert sum(run.usage.usd for run in runs) == Decimal("0.2")  # Four calls, at five cents each.


async def test_learning_after_a_hand_off_is_under_the_other_agents_cap(provider):
    Small(provider)
    dear = provider.model(price={"input": 1000, "output": 1000})
    second = Agent("b", model=ScriptedModel(["Noted."]), memory=True, spend=Spend(usd_per_day="0.01"))
    first = Agent("a", model=ScriptedModel([call("transfer_to_b")]), small_model=dear, handoffs=[second])
    async with Runtime([first], db=":memory:") as runtime:
        assert (await runtime.run("a", "I keep bees.", user="ana")).output == "Noted."
        await runtime.idle()
    assert provider.requests == []


async def test_an_agent_with_memory_learns_from_the_turns_that_it_is_handed(provider):
    Small(provider)
    second = Agent("b", model=provider.model(), memory=True)
    first = Agent(
        "a", model=ScriptedModel([call("transfer_to_b")]), small_model=provider.model(), handoffs=[second]
    )
    async with Runtime([first], db=":memory:") as runtime:
        for message in ("I moved to Denver.", "I keep bees."):
            assert (await runtime.run("a", message, user="ana", thread="t")).answered_by == "b"
        await runtime.idle()
        facts = await runtime.memory.list(user="ana", kind="fact")
    assert sorted(fact.text for fact in facts) == ["I keep bees", "I moved to Denver"]


@pytest.mark.store
@pytest.mark.no_replay("One worker lacks an agent.")
async def test_a_worker_that_lacks_the_other_agent_leaves_the_run_queued(db):
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    support, _ = pair([TO_BILLING], [call("pay"), "Done."], tools=[pay])
    async with Runtime([support], db=db) as runtime:
        run = await runtime.run("support", "Pay")
    async with Runtime([Agent("support", model=ScriptedModel(["Old."]))], db=db) as old:
        await old.approve(run.approvals[0].id)
        assert (await old.run("support", "Hi")).output == "Old."
        await old.idle()
        left = await old.get(run.id)
        assert left.status == "queued" and "handed to the agent 'billing'" in left.error
        async with Runtime([support], db=db) as new:
            assert (await new.wait(run.id)).output == "Done."
