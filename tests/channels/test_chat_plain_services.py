"""A service that has only the commonest methods, as a proxy or a user's own stand-in may."""

import pytest
from aiohttp import web

from rondel import Agent, File, ToolContext, tool
from rondel.testing import ScriptedModel, call

from helpers.chats import Slack
from helpers.running import until

UNKNOWN = {
    "404": lambda: web.Response(status=404),
    "error": lambda: web.json_response({"ok": False, "error": "unknown_method", "error_code": 404}),
    "ok": lambda: web.json_response({"ok": True}),
}


@pytest.mark.parametrize("unknown", UNKNOWN)
async def test_sending_messages_is_enough(chat, bot, unknown):
    @tool(approval=True, approver="user")
    def refund(ctx: ToolContext) -> str:
        ctx.attach(File(b"Paid", "text/plain", name="receipt.txt"))
        return "Paid."

    chat.only, chat.unknown = [chat.SEND], UNKNOWN[unknown]
    model = ScriptedModel([call("refund"), "Refunded.", "Hello, all."])
    async with bot(Agent("a", model=model, tools=[refund])) as runtime:
        await chat.say(chat.ana, "Refund it")
        card = await chat.card(chat.private(chat.ana))
        await chat.deliver(chat.pressing(chat.ana, card, card.buttons["Approve"]))
        await runtime.idle()
        await chat.say(chat.ben, "Ask @someone", group=True, to_bot=False)
        ours = {
            "from": getattr(chat, "BOT", None),
            "message_id": 1,
            "date": 1,
            "chat": {"id": -100, "type": "group"},
        }
        to_bot = {"type": "app_mention"} if isinstance(chat, Slack) else {"reply_to_message": ours}
        await chat.say(chat.ana, "Hi", group=True, **to_bot)
        await runtime.idle()
    assert (chat.texts(chat.private(chat.ana))[1], chat.texts(chat.group)) == ("Refunded.", ["Hello, all."])


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
@pytest.mark.parametrize("path", ["", "/", "/api", "/api/"])
async def test_slacks_base_url_may_leave_out_api(chat, bot, path):
    chat.api = "/api/"
    async with bot(["Hello."], channel={"base_url": chat.url + path}) as runtime:
        await chat.say(chat.ana, "Hi")
        await runtime.idle()
    assert chat.texts("DANA") == ["Hello."]


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_an_event_says_who_the_bot_is(chat, bot):
    chat.only = [chat.SEND]
    async with bot(["Hello."]) as runtime:
        grants = [{"user_id": chat.ben, "is_bot": False}, {"user_id": "UBOT", "is_bot": True}]
        await chat.deliver(chat.message(chat.ana, "Hi", group=True) | {"authorizations": grants})
        assert [run.input for run in await runtime.runs()] == ["Hi"]
    assert chat.times_of("auth.test") == []


@pytest.mark.parametrize("chat", ["polling"], indirect=True)
async def test_a_poll_that_ends_at_once_is_not_repeated_at_once(chat, bot):
    chat.only, chat.unknown = [], lambda: chat.ok([])
    async with bot([]):
        await until(lambda: len(chat.times_of("getUpdates")) > 1)
    first, second, *_ = chat.times_of("getUpdates")
    assert second - first > 0.2
