"""From a message in a chat to a run."""

import asyncio
import copy
import logging
import time

import pytest

from rondel import Agent, Conflict, File, Fleet, Spend, ToolContext, tool
from rondel.builtin import Ask
from rondel.channels import web
from rondel.common.errors import StoreError
from rondel.store.journals.writing import submitting
from rondel.testing import ScriptedModel, call

from helpers.chats import Slack
from helpers.running import sql, stored_bytes, until

EVERY_WAY = pytest.mark.parametrize("chat", ["slack", "telegram", "socket", "polling"], indirect=True)
LISTENING = pytest.mark.parametrize("chat", ["socket", "polling"], indirect=True)
SLACK = pytest.mark.parametrize("chat", ["slack"], indirect=True)
TELEGRAM = pytest.mark.parametrize("chat", ["telegram"], indirect=True)


def told(chat):
    """Slack's notices are no messages."""
    return chat.notices if isinstance(chat, Slack) else chat.texts(chat.ana)


@EVERY_WAY
async def test_a_conversation_is_a_thread_and_an_event_that_comes_twice_makes_one_run(chat, bot):
    model = ScriptedModel(["Hello, Ana.", "Still here.", "Hello, Ben."])
    async with bot(Agent("a", model=model), http=not chat.listens) as runtime:
        first = chat.message(chat.ana, "Hi")
        await asyncio.gather(chat.deliver(first), chat.deliver(first))
        await chat.say(chat.ana, "And now?")
        await runtime.idle()
        await chat.deliver(first)
        await chat.say(chat.eve, "Let me in")
        await chat.say(chat.ben, "Hi")
        await runtime.idle()
        assert [run.user for run in await runtime.runs()] == [
            f"team:{one}" for one in (chat.ben, chat.ana, chat.ana)
        ]
    assert chat.texts(chat.private(chat.ana)) == ["Hello, Ana.", "Still here."]
    assert chat.texts(chat.private(chat.ben)) == ["Hello, Ben."]
    assert len(chat.posts) == 3
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 1]


async def test_a_request_needs_the_secret(chat, bot):
    async with bot([], http=True) as runtime:
        assert (await chat.request(chat.message(chat.ana, "Hi"), "another-secret"))[0] == 401
        client = runtime.served.using()
        assert (await client.post("/channels/team", json=chat.message(chat.ana, "Hi"))).status_code == 401
        assert (await client.post("/channels/other", json={})).status_code == 404
        assert await runtime.runs() == []


@LISTENING
async def test_a_channel_that_listens_takes_no_requests(chat, bot):
    async with bot([]):
        assert (await chat.request(chat.message(chat.ana, "Hi")))[0] == 401
        assert (await chat.receive("team", {}, b"{}"))[0] == 401


@SLACK
async def test_slacks_challenge_stale_requests_and_odd_payloads(chat, bot):
    async with bot([], http=True) as runtime:
        assert await chat.request({"type": "url_verification", "challenge": "c"}) == (200, {"challenge": "c"})
        body, headers = chat.signed(chat.message(chat.ana, "Hi"), chat.secret, at=time.time() - 600)
        stale = await runtime.served.using().post("/channels/team", content=body, headers=headers)
        assert stale.status_code == 401
        for event in (None, [], {"type": "message", "user": {}, "text": 1}):
            await chat.deliver({"type": "event_callback", "event": event})
        assert await runtime.runs() == []


@SLACK
async def test_a_mention_comes_as_two_events_and_edits_and_bots_make_no_run(chat, bot):
    async with bot(["Less."], channel={"users": ["*"]}) as runtime:
        message = chat.message(chat.ana, "is 1 &lt; 2 at <http://a.example|a.example>?", group=True)
        del message["event"]["thread_ts"]
        mention = copy.deepcopy(message)
        mention["event"]["type"] = "app_mention"
        del mention["event"]["channel_type"]
        await asyncio.gather(chat.deliver(mention), chat.deliver(message))
        await chat.say(chat.ana, "Not for the bot", group=True, to_bot=False)
        await chat.say(chat.ana, "Changed", subtype="message_changed")
        await chat.say(chat.ana, "Changed", group=True, type="app_mention", edited={"ts": "2.0"})
        await chat.say("UOTHERBOT", "Beep", bot_id="B1")
        await chat.say("UBOT", "My own")
        await runtime.idle()
        assert [run.input for run in await runtime.runs()] == ["is 1 < 2 at http://a.example?"]
    assert chat.texts(f"CROOM/{message['event']['ts']}") == ["Less."]


@TELEGRAM
async def test_telegrams_edits_bots_and_chatter_make_no_run_and_a_reply_or_a_topic_does(chat, bot):
    async with bot(["One.", "Two."], channel={"users": ["*"]}) as runtime:
        await chat.deliver({"update_id": 1, "edited_message": chat.message(chat.ana, "Changed")["message"]})
        await chat.say(chat.ana, "Beep", **{"from": chat.BOT})
        await chat.say(chat.ana, "Ask @rondel_bottle", group=True, to_bot=False)
        await chat.say(chat.ana, "Who am I?", group=True, sender_chat={"id": -100, "type": "supergroup"})
        ours = chat.message(chat.ana, "Earlier", group=True, **{"from": chat.BOT})["message"]
        await chat.say(chat.ana, "A reply", group=True, to_bot=False, reply_to_message=ours)
        await runtime.idle()
        topic = {"is_topic_message": True, "message_thread_id": 7}
        await chat.say(chat.ana, "/help@rondel_bot", group=True, to_bot=False, **topic)
        await runtime.idle()
        assert [run.input for run in await runtime.runs()] == ["/help", "A reply"]
    assert (chat.texts("-100"), chat.texts("-100/7")) == (["One."], ["Two."])


@EVERY_WAY
async def test_an_event_is_acknowledged_only_once_its_run_is_stored(chat, bot, monkeypatch):
    tries = []

    def full_disk(*arguments, **options):
        tries.append(1)
        raise StoreError("The disk is full.")

    event = chat.message(chat.ana, "Hi")
    with monkeypatch.context() as patch:
        patch.setattr(submitting, "submit", full_disk)
        async with bot([]):
            if chat.listens:
                await chat.offer(event)
                await until(lambda: tries)
                await asyncio.sleep(0.1)
            else:
                assert (await chat.request(event))[0] == 503
    assert len(chat.unacknowledged) == chat.listens
    async with bot(["Hello."]) as runtime:
        await (until(lambda: not chat.unacknowledged) if chat.listens else chat.deliver(event))
        await runtime.idle()
    assert chat.texts(chat.private(chat.ana)) == ["Hello."]


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.parametrize("chat", ["socket"], indirect=True)
async def test_under_temporal_one_worker_listens_with_no_lease_and_another_takes_over(
    chat, bot, temporal_server, db
):
    agent = Agent("a", model=ScriptedModel(["One.", "Two."]))
    options = {"fleet": Fleet(temporal=temporal_server.address), "lease_seconds": 6}
    first = bot(agent, **options)
    await first.__aenter__()
    await until(lambda: chat.sockets)
    async with bot(agent, **options):
        await chat.say(chat.ana, "Hi")
        await until(lambda: chat.posts)
        assert (len(chat.sockets), sql(db, "SELECT * FROM chat_listeners")) == (1, [])
        await first.__aexit__(None, None, None)
        await chat.say(chat.ana, "Again")
        await until(lambda: chat.texts("DANA") == ["One.", "Two."])


@pytest.mark.store
@LISTENING
async def test_one_of_several_workers_listens_and_another_takes_over(chat, bot):
    def listeners():
        return len(chat.sockets) if isinstance(chat, Slack) else chat.most_polling

    agent = Agent("a", model=ScriptedModel(["One.", "Two."]))
    first = bot(agent, lease_seconds=1)
    await first.__aenter__()
    await until(listeners)
    async with bot(agent, lease_seconds=1) as second:
        await chat.say(chat.ana, "Hi")
        await second.idle()
        await asyncio.sleep(1.2)
        assert listeners() == 1
        await first.__aexit__(None, None, None)
        await chat.say(chat.ana, "Again")
        await second.idle()
    assert chat.texts(chat.private(chat.ana)) == ["One.", "Two."]


@pytest.mark.parametrize("chat", ["socket"], indirect=True)
async def test_socket_mode_connects_again_when_asked_to(chat, bot):
    chat.trouble["apps.connections.open"] = ["down"]
    async with bot(["Hello."]) as runtime:
        await until(lambda: chat.sockets)
        await chat.sockets[0].send_str("no JSON")
        await chat.sockets[0].send_json({"type": "disconnect", "reason": "refresh_requested"})
        await until(lambda: chat.connections == 2)
        await chat.say(chat.ana, "Hi")
        await runtime.idle()
    assert chat.texts("DANA") == ["Hello."]


async def test_files_go_both_ways(chat, bot):
    @tool(effect="read")
    def report(ctx: ToolContext) -> str:
        ctx.attach(File(b"a,b\n1,2\n", "text/csv", name="año 1.csv"))
        return "Attached."

    model, picture = ScriptedModel([call("report"), "Here it is."]), b"\x89PNG\r\n\x1a\n" + b"0" * 20
    chat.trouble["files.completeUploadExternal"], chat.trouble["sendDocument"] = ["down"], ["down"]
    async with bot(Agent("a", model=model, tools=[report])) as runtime:
        await chat.say(chat.ana, "Plot this", file=("plot.png", picture))
        await runtime.idle()
        [run] = await runtime.runs()
        assert (await runtime.file(run.id, run.files[0]["id"])).data == picture
        assert "untrusted" in run.flags
    assert chat.texts(chat.private(chat.ana)) == ["Here it is."]
    assert chat.uploads == [(chat.private(chat.ana), "año 1.csv", b"a,b\n1,2\n")]


@TELEGRAM
@pytest.mark.parametrize("way", ["in private", "in a group", "as an answer"])
async def test_an_album_is_one_turn(chat, bot, db, monkeypatch, way):
    monkeypatch.setattr("rondel.service.chat.channels._ALBUM_SECONDS", 600)
    model = ScriptedModel([call("ask_user", question="Photos?")] * (way == "as an answer") + ["Three."])
    agent, group = Agent("a", model=model, tools=[Ask()]), way == "in a group"
    if way == "as an answer":
        async with bot(agent) as runtime:
            await chat.say(chat.ana, "It is broken")
            await runtime.idle()

    def part(n, album):
        event = chat.message(chat.ana, "Count", group=group, media_group_id=album)
        caption = {"caption": event["message"].pop("text")} if n == 0 else {}
        event["message"].pop("text", None)
        name = f"{album}-{n}"
        chat.files[name] = b"\x89PNG\r\n\x1a\n" + name.encode() * 9
        photo = {"file_id": name, "file_unique_id": name, "width": 1, "height": 1}
        return event | {"message": event["message"] | caption | {"photo": [photo]}}

    async with bot(agent, worker=False) as runtime:
        parts = [part(n, "1") for n in range(3)]
        for event in (*parts, *parts, *[part(1, "not for the bot")] * group):
            await chat.deliver(event)
        assert len(await runtime.runs()) == 1
    [(put_off,)] = sql(db, "SELECT due_at > created_at + 500 FROM runs")
    assert put_off == (way != "as an answer")
    sql(db, "UPDATE runs SET due_at = created_at")
    async with bot(agent) as runtime:
        await runtime.idle()
    assert (str(model.requests[-1]).count("data:image/png"), chat.posts[-1].text) == (3, "Three.")


@SLACK
async def test_a_link_that_slack_lists_as_a_file_does_not_stop_the_message(chat, bot):
    link = {"name": "Plan", "is_external": True, "url_private": "https://docs.example/1"}
    async with bot(["Seen."]) as runtime:
        await chat.say(chat.ana, "See <https://docs.example/1>", files=[link])
        await runtime.idle()
    assert chat.texts("DANA") == ["Seen."]


async def test_a_file_that_is_too_large_makes_no_run_and_one_notice(chat, bot, monkeypatch):
    for module in ("slack", "telegram"):
        monkeypatch.setattr(f"rondel.channels.{module}.FILE_BYTES", 10)
    async with bot([]) as runtime:
        await chat.deliver(await chat.say(chat.ana, "Read this", file=("big.txt", b"x" * 11)))
        assert await runtime.runs() == []
    assert told(chat) == [web.TOO_LARGE]


@SLACK
async def test_the_token_goes_to_no_host_but_slacks(chat, bot):
    async with Slack(False).running() as other, bot([]) as runtime:
        other.serve = None  # Any request is a fault.
        for url in (f"{other.url}/a", f"{chat.url}@{other.url[7:]}/a", "no address"):
            await chat.say(chat.ana, "Read this", files=[{"name": "a", "url_private": url}])
        assert await runtime.runs() == []
    assert chat.notices == ["The file is not kept by Slack itself."] * 3


@pytest.mark.parametrize("chat", ["socket", "polling"], indirect=True)
async def test_tokens_reach_no_log_error_or_journal(chat, bot, db, caplog):
    caplog.set_level(logging.DEBUG)
    chat.trouble |= {"getUpdates": ["down"], "apps.connections.open": ["down"], chat.SEND: ["down"] * 5}

    @tool(effect="read")
    def settings() -> str:
        return f"token={chat.token}"

    model = ScriptedModel([call("settings"), "I cannot see it."])
    async with bot(Agent("a", model=model, tools=[settings]), http=True) as runtime:
        await chat.say(chat.ana, "What is your token?")
        admin = await runtime.served.client("admin")

        async def failed():
            return (await admin.get("/v1/deliveries?status=failed")).json()["items"]

        await until(failed)
        [delivery] = await failed()
        assert (delivery["target"], "502" in delivery["error"]) == ("the channel team", True)
        await admin.post(f"/v1/deliveries/{delivery['id']}/resend")
        await runtime.idle()
    assert chat.texts(chat.private(chat.ana)) == ["I cannot see it."]
    assert "token=[secret]" in str(model.requests[-1])
    assert "cannot listen" in caplog.text
    assert chat.token not in caplog.text + str(delivery)
    assert chat.token.encode() not in stored_bytes(db)


async def test_a_users_rate_applies(chat, bot):
    async with bot(["One."], server={"requests_per_minute": {"user": 1}}) as runtime:
        await chat.deliver(await chat.say(chat.ana, "One"))
        await runtime.idle()
        await chat.say(chat.ana, "Two")
        assert len(await runtime.runs()) == 1
    assert "slow down" in told(chat)[-1]


@SLACK
async def test_a_users_queue_limit_and_spend_cap_apply(chat, bot):
    async with bot([], server={"max_queued_per_user": 1}, worker=False) as runtime:
        await chat.say(chat.ana, "One")
        await chat.say(chat.ana, "Two")
    assert "too many messages waiting" in chat.notices[0]
    model = ScriptedModel([], price={"input": 10**6, "output": 10**6})
    async with bot(Agent("a", model=model, spend=Spend(usd_per_user_per_day=0.01))) as runtime:
        await runtime.idle()
    assert chat.texts("DANA") == ["I had to stop before I had an answer."]


@TELEGRAM
async def test_only_the_channels_own_tenant_users_and_operators_can_post_to_a_chat(chat, bot):
    async with bot(["From staff.", "No.", "No."]) as runtime:
        ana = {"user": "team:11", "thread": "channel:team:private:11"}
        with pytest.raises(Conflict, match="channel's"):
            await runtime.run("a", "Hi", **ana | {"thread": "channel:team:group:-100"}, role="user")
        run = await runtime.run("a", "Hi", **ana)
        with pytest.raises(Conflict, match="channel's"):
            await runtime.steer(run.id, "Hi", user=run.user, role="user")
        await runtime.run("a", "Hi", **ana, tenant="other")
        await runtime.run("a", "Hi", user="team:14", thread="channel:team:private:14")
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["From staff."]
