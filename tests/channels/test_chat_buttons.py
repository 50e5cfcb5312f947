"""Approvals and questions in a chat."""

import json

import pytest

from rondel import Agent, Deferred, Runtime, ToolContext, tool, workflow
from rondel.builtin import Ask
from rondel.core.waits.pauses import Pause
from rondel.testing import ScriptedModel, call

from helpers.chats import Posted
from helpers.running import until

NOT_YOURS = "This is not yours to decide."
SETTLED = "This has already been settled, so nothing was done."


def refunding(paid, *steps, seconds=60, **how):
    @tool(approval=True, preview=lambda order: "The card ends in 4242.", **how)
    def refund(order: str) -> str:
        paid.append(order)
        return "Paid."

    return Agent(
        "a",
        model=ScriptedModel(steps or [call("refund", order="7"), "Settled."]),
        tools=[refund],
        approval_seconds=seconds,
    )


@pytest.mark.store
@pytest.mark.parametrize("chat", ["socket", "polling"], indirect=True)
async def test_only_an_approver_decides_for_staff_and_only_once_across_a_restart(chat, bot):
    agent = refunding(paid := [])
    async with bot(agent) as runtime:
        await chat.say(chat.ana, "Refund 7")
        await runtime.idle()
    card, (waits,) = await chat.card(chat.private(chat.boss)), chat.texts(chat.private(chat.ana))
    assert ("4242" in card.text, "4242" in waits, "Staff" in waits) == (True, False, True)
    assert [one for one in chat.posts if one.buttons] == [card]
    async with bot(agent) as runtime:
        yes, no = card.buttons["Approve"], card.buttons["Deny"]
        forged = [
            (chat.ana, yes),
            (chat.eve, yes),
            (chat.boss, "apr_1:yes"),
            (chat.boss, f"{yes}!"),
            (chat.boss, "x"),
        ]
        assert [await chat.press(sender, card, value) for sender, value in forged] == [NOT_YOURS] * 5
        assert paid == []
        assert [await chat.press(chat.boss, card, one) for one in (yes, yes, no)] == [
            "Approved.",
            SETTLED,
            SETTLED,
        ]
        await runtime.idle()
        assert [one.by for one in await runtime.approvals(status=None)] == [f"team:{chat.boss}"]
    assert paid == ["7"]
    assert (card.buttons, card.text.endswith("Approved.")) == ({}, True)
    assert chat.texts(chat.private(chat.ana))[1:] == ["Settled."]


async def test_a_persons_own_approval_is_theirs_alone(chat, bot):
    steps = [call("refund", order="7"), call("refund", order="8")], "One of two."
    async with bot(refunding(paid := [], *steps, approver="user")) as runtime:
        await chat.say(chat.ana, "Refund 7 and 8", group=True)
        await runtime.idle()
        first, second = sorted(chat.posts, key=lambda one: one.text)
        for other in (chat.ben, chat.boss):
            assert await chat.press(other, first, first.buttons["Approve"]) == NOT_YOURS
        assert await chat.press(chat.ana, first, first.buttons["Deny"]) == "Denied."
        await until(lambda: not first.buttons)
        assert await chat.press(chat.ana, second, second.buttons["Approve"]) == "Approved."
        await runtime.idle()
    assert (paid, chat.texts(chat.group)[2:]) == (["8"], ["One of two."])


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_a_button_cannot_decide_for_a_run_outside_its_channel(chat, bot):
    steps = call("refund", order="7"), call("refund", order="8")
    async with bot(refunding(paid := [], *steps)) as runtime:
        elsewhere = await runtime.run("a", "Refund 7", user=f"team:{chat.ana}")
        await chat.say(chat.ana, "Refund 8")
        card = await chat.card(chat.private(chat.boss))
        assert await chat.press(chat.boss, card, f"{elsewhere.approvals[0].id}:yes") == NOT_YOURS
    assert paid == []


@pytest.mark.parametrize("way", ["by a worker without the channel", "expiry", "cancel"])
@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_the_chat_hears_how_it_went_however_it_was_decided(chat, bot, db, way):
    agent = refunding([], seconds=0.5 if way == "expiry" else 60)
    async with bot(agent) as runtime:
        await chat.say(chat.ana, "Refund 7")
        card = await chat.card(chat.private(chat.boss))
        stale = card.buttons["Approve"]
        if way == "cancel":
            await runtime.cancel((await runtime.runs())[0].id)
        await runtime.idle()
    if way.startswith("by"):
        async with Runtime([agent], db=db) as other:
            await other.approve((await other.approvals())[0].id)
            await other.idle()
    async with bot(agent) as runtime:
        await until(lambda: len(chat.posts) == 3 and not card.buttons)
        assert await chat.press(chat.boss, card, stale) == SETTLED
    outcome = {"expiry": "This has expired.", "cancel": "This is no longer needed."}.get(way, "Approved.")
    assert card.text.endswith(outcome)
    assert chat.posts[-1].text == ("This was cancelled." if way == "cancel" else "Settled.")


@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_an_approver_who_cannot_be_reached_keeps_it_from_no_other(chat, bot):
    chat.trouble[chat.SEND] = [None, "refused"]
    async with bot(refunding([]), channel={"approvers": [chat.eve, chat.boss]}):
        await chat.say(chat.ana, "Refund 7")
        assert "refund" in (await chat.card(chat.private(chat.boss))).code


def pausing(**pause):
    @tool(effect="read")
    def ask() -> str:
        raise Pause(**pause)

    return Agent("a", model=ScriptedModel([call("ask"), "Thanks."]), tools=[ask])


async def test_a_question_has_a_button_for_each_choice(chat, bot):
    choices = ["SQLite", "PostgreSQL, " + "which has a long description, " * 4]
    agent = pausing(kind="question", text="Which?", choices=choices)
    async with bot(agent) as runtime:
        await chat.say(chat.ana, "Set it up", group=True)
        card = await chat.card(chat.group)
        assert choices[1].strip() in card.text
        _, second, _ = card.buttons.values()
        assert await chat.press(chat.boss, card, second) == NOT_YOURS
        assert await chat.press(chat.ana, card, f"{second}0") == NOT_YOURS
        assert [await chat.press(chat.ana, card, second) for _ in "12"] == ["Answered.", SETTLED]
        await runtime.idle()
    assert choices[1].strip() in agent.models[0].requests[-1]["messages"][-1]["content"]
    assert chat.texts(chat.group) == ["Which?\n\nAnswered.", "Thanks."]


async def test_a_link_to_sign_in_is_never_shown_to_a_group(chat, bot):
    link = "http://127.0.0.1/oauth/start/1/2"
    async with bot(pausing(kind="sign_in", text="Sign in to crm.", then="start", url=link)) as runtime:
        await chat.say(chat.ana, "Look it up", group=True)
        await runtime.idle()
        assert [one.chat for one in chat.posts if link in one.text] == [chat.private(chat.ana)]
        card = await chat.card(chat.group)
        assert await chat.press(chat.ana, card, card.buttons["Decline"]) == "Declined."
        await runtime.idle()
    assert (chat.texts(chat.private(chat.ana)), chat.texts(chat.group)[-1]) == ([], "Thanks.")


async def test_the_next_message_answers_a_question_once(chat, bot):
    model = ScriptedModel([call("ask_user", question="Which?"), call("ask_user", question="Why?"), "Fine."])
    async with bot(Agent("a", model=model, tools=[Ask()])) as runtime:
        for event in (chat.message(chat.ana, "Go"), *[chat.message(chat.ana, "SQLite")] * 2):
            await chat.deliver(event)
            await runtime.idle()
        assert [one.text for one in await runtime.questions()] == ["Why?"]
        await chat.say(chat.ana, "It is small")
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["Which?\n\nAnswered.", "Why?\n\nAnswered.", "Fine."]


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_a_form_is_answered_by_filling_in_its_lines(chat, bot):
    fields = {"guests": {"type": "integer"}, "note": {"type": "string"}}
    agent = pausing(kind="question", text="How many?", schema={"type": "object", "properties": fields})
    async with bot(agent) as runtime:
        await chat.say(chat.ana, "Book it")
        [form] = (await chat.card("DANA")).code
        await chat.say(chat.ana, form.replace("guests:", "guests: many"))
        await chat.deliver(await chat.say(chat.ana, f"```{form.replace('guests:', 'guests: 3')}```"))
        await runtime.idle()
        assert len(await runtime.runs()) == 1
    assert ["does not fit" in one for one in chat.notices] == [True]
    assert json.loads(agent.models[0].requests[-1]["messages"][-1]["content"]) == {"guests": 3}


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_a_question_for_staff_is_not_the_senders_to_answer(chat, bot):
    schema = {"type": "object", "properties": {"paid": {"type": "string"}}}
    async with bot(pausing(kind="question", text="Was it paid?", schema=schema, for_staff=True)) as runtime:
        await chat.say(chat.ana, "Pay")
        await runtime.idle()
        [asked] = await runtime.questions()
        assert await chat.press(chat.ana, Posted("1", "DANA"), f"{asked.id}:no") == NOT_YOURS
        await chat.say(chat.ana, f"answer {asked.id[-6:]}: paid: yes")
        assert await runtime.questions() == [asked]


@pytest.mark.slow
async def test_a_workflow_asks_waits_and_has_its_agents_approved_in_a_group(chat, bot):
    agent = refunding(paid := [])

    @workflow
    async def returns(flow, input: str) -> None:
        if input == "Return":
            await flow.sleep(0.01)
            await flow.run(agent, f"Refund {await flow.ask('Which order?')}")

    async with bot(returns, agent) as runtime:
        await chat.say(chat.ana, "Return", group=True)
        await chat.card(chat.group)
        await chat.say(chat.ben, "Hello", group=True)
        await runtime.idle()
        await chat.say(chat.ana, "7", group=True)
        card = await chat.card(chat.private(chat.boss))
        assert await chat.press(chat.boss, card, card.buttons["Approve"]) == "Approved."
        await runtime.idle()
    asked, bens, _, end = chat.texts(chat.group)
    assert (paid, asked, bens, end) == (["7"], "Which order?\n\nAnswered.", "Done.", "Done.")


@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_a_deferred_result_arrives_later(chat, bot):
    handles = []

    @tool
    def render(ctx: ToolContext) -> Deferred:
        handles.append(ctx.handle)
        return Deferred(seconds=60)

    async with bot(Agent("a", model=ScriptedModel([call("render"), "Ready."]), tools=[render])) as runtime:
        await chat.say(chat.ana, "Render it")
        await runtime.idle()
        assert [one.text for one in chat.posts] == ["This will take a while. I will answer here."]
        await runtime.resolve(handles[0], "done")
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["Ready."]
