import contextlib

import pytest

from rondel import Agent, Channel, Runtime, Server
from rondel.channels import posting
from rondel.service.runtime import channels_of
from rondel.testing import ScriptedModel

from helpers.chats import Slack, Telegram
from helpers.server import live

WAYS = {
    "slack": (Slack, False),
    "telegram": (Telegram, False),
    "socket": (Slack, True),
    "polling": (Telegram, True),
}


@pytest.fixture(params=["slack", "telegram"])
async def chat(request):
    kind, listens = WAYS[request.param]
    async with kind(listens).running() as service:
        yield service


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(posting, "WAITS", (0.01,) * 4)
    monkeypatch.setattr("rondel.service.chat.channels._FETCH_WAITS", (0, 0))


@pytest.fixture
def bot(chat, db):
    """Serves an agent, or a script, on the channel `team`. Keywords are the runtime's.

    Building the HTTP application takes most of a test's time, so only one with `http` gets it.
    """

    @contextlib.asynccontextmanager
    async def bot(agent, *others, channel=None, server=None, http=False, **options):
        agent = Agent("a", model=ScriptedModel(agent)) if isinstance(agent, list) else agent
        settings = (
            {"users": [chat.ana, chat.ben], "approvers": [chat.boss]} | chat.settings() | (channel or {})
        )
        options |= {"db": db, "channels": [Channel("team", agent=agent, **settings)], "drain_seconds": 0}
        if http:
            async with live([agent, *others], server=server, **options) as served:

                async def receive(name, headers, body):
                    response = await client.post(f"/channels/{name}", content=body, headers=headers)
                    return response.status_code, response.json()

                client, chat.receive, served.runtime.served = served.using(), receive, served
                yield served.runtime
        else:
            async with Runtime([agent, *others], server=Server(**server or {}), **options) as runtime:
                chat.receive = channels_of(runtime).receive
                yield runtime

    return bot
