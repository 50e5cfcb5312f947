"""The settings, a channel of one's own, and the real commands."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

from rondel import Agent, Channel, ConfigError, Runtime, Tenant, tool
from rondel.channels import Message, Messenger, Press, Unverified
from rondel.testing import ScriptedModel, call

from helpers.provider import Raw, Says, calls, chunk, sse
from helpers.running import sql, until
from helpers.server import live

SLACK = {
    "kind": "slack",
    "agent": "a",
    "token": "xoxb-1",
    "secret": "s",
    "users": ["*"],
    "base_url": "http://127.0.0.1:9",
}
TELEGRAM = SLACK | {"kind": "telegram", "token": "1:abc"}


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (SLACK | {"users": []}, "needs `users`"),
        (SLACK | {"users": "*"}, "must be a list"),
        (SLACK | {"users": ["@ana"]}, "member id"),
        (SLACK | {"approvers": ["*"]}, "approvers cannot"),
        (SLACK | {"kind": "slak"}, "Did you mean 'slack'"),
        (SLACK | {"secret": None}, "either"),
        (SLACK | {"app_token": "xapp-1"}, "either"),
        (SLACK | {"token": ""}, "token"),
        (SLACK | {"agent": "b"}, "lacks"),
        (SLACK | {"tenant": "nobody"}, "nobody"),
        (TELEGRAM | {"secret": ""}, "empty"),
        (TELEGRAM | {"secret": "a b"}, "256 letters"),
        (TELEGRAM | {"token": "1:a/../b"}, "BotFather"),
        (TELEGRAM | {"app_token": "x"}, "only for Slack"),
        ({"kind": Messenger(), "agent": "a", "users": ["*"]}, "needs the method `send`"),
        ({"kind": print, "agent": "a", "users": ["*"]}, "subclass of Messenger"),
    ],
)
def test_wrong_settings_are_named(settings, error):
    with pytest.raises(ConfigError, match=error):
        Runtime(
            [Agent("a", model=ScriptedModel([]))],
            channels=[Channel("team", **settings)],
            tenants=[Tenant("acme")],
        )


def test_telegrams_ids_may_be_numbers():
    assert Channel("team", **TELEGRAM | {"users": [11, "12"]}).users == ["11", "12"]


class Pager(Messenger):
    """As a user would write one: sync, and with no edits."""

    limit = 160

    def __init__(self):
        self.sent = []

    def read(self, headers, body):
        if headers.get("x-key") != "open sesame":
            raise Unverified("Wrong key.")
        got = json.loads(body)
        if "pressed" in got:
            return [Press(chat=got["from"], sender=got["from"], value=got["pressed"])]
        return [Message(id=got["id"], chat=got["from"], sender=got["from"], text=got["text"])]

    def send(self, chat, post):
        self.sent.append(post)
        return len(self.sent)


async def test_a_channel_of_ones_own_gets_the_rest_for_free():
    @tool(approval=True, approver="user")
    def book() -> str:
        return "Booked."

    agent, pager = Agent("a", model=ScriptedModel([call("book"), "Booked. " * 30]), tools=[book]), Pager()
    async with live(
        [agent], channels=[Channel("pager", kind=pager, agent=agent, users=["+351 1"])]
    ) as served:

        async def post(key="open sesame", **options):
            response = await served.using().post("/channels/pager", headers={"X-Key": key}, **options)
            await served.runtime.idle()
            return response.status_code

        message = {"id": 1, "from": "+351 1", "text": "Book it"}
        assert [await post("no", json=message), await post(content="{")] == [401, 400]
        assert [await post(json=message), await post(json=message)] == [200, 200]
        [card] = pager.sent
        await post(json={"from": "+351 1", "pressed": card.buttons[0].value})
        assert [(run.user, run.status) for run in await served.runtime.runs()] == [("pager:+351 1", "done")]
    assert sorted(post.text.count("Booked.") for post in pager.sent[1:]) == [0, 10, 20]


def table(chat, **changes):
    settings = chat.settings() | {"agent": "a", "users": [chat.ana], "approvers": [chat.boss]} | changes
    return "[channels.team]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


@pytest.mark.slow
@pytest.mark.parametrize("chat", ["polling"], indirect=True)
async def test_a_killed_worker_and_a_decision_on_the_command_line(chat, project):
    tools = "@tool(approval=True)\ndef refund() -> str:\n    did('refund')\n    return 'Paid.'"
    project.write("tools = ['tools.py:refund']", top=f"lease_seconds = 1\n{table(chat)}", tools=tools)
    project.provider.play(
        Raw([sse(chunk(content="Let me look at it ")), threading.Event()]), calls("refund"), Says("Refunded.")
    )
    worker = project.start("worker")
    await chat.say(chat.ana, "Refund it")
    await until(lambda: sql(project.db, "SELECT 1 FROM chat_posts WHERE message IS NOT NULL"))
    worker.kill()
    project.start("worker")
    card = await chat.card(chat.private(chat.boss))
    await asyncio.to_thread(project.rondel, "approvals", "approve", card.buttons["Approve"].split(":")[0])
    await until(lambda: chat.posts[-1].text == "Refunded.")
    waited, _ = chat.texts(chat.private(chat.ana))
    assert (waited.endswith("Approved."), project.effects) == (True, ["refund"])


@pytest.mark.slow
@pytest.mark.parametrize("chat", ["polling"], indirect=True)
async def test_the_check_command_tries_each_channel(chat, project):
    own = "from rondel.channels import Messenger\nclass Own(Messenger):\n    read = send = print"
    more = table(chat, token="1:not-the-token").replace("team", "wrong") + table(chat, users=[]).replace(
        "team", "open"
    )
    project.write(
        top=table(chat) + more + "[channels.own]\nkind='tools.py:Own'\nagent='a'\nusers=['*']", tools=own
    )
    report = await asyncio.to_thread(project.json, "check", code=2)
    found = {one["subject"]: (one["ok"], one["message"]) for one in report["checks"]}
    assert found["channel team"] == (True, "is @rondel_bot, and polls")
    assert found["channel wrong"] == (False, "Telegram refused getMe: Unauthorized")
    assert (found["channel own"][0], "needs `users`" in found["channel open"][1]) == (True, True)


@pytest.mark.slow
def test_a_runtime_with_no_channel_loads_none_of_this():
    program = (
        "import sys, rondel, rondel.testing as t\n"
        "rondel.Runtime([rondel.Agent('a', model=t.ScriptedModel([]))], db=':memory:').asgi()\n"
        "sys.exit('rondel.channels' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
