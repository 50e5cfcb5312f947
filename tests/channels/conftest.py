import contextlib

import pytest

from rondel import Agent, Channel
from rondel.channels import posting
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
    monkeypatch.setattr("rondel.service.channels._FETCH_WAITS", (0, 0))


@pytest.fixture
def bot(chat, db):
    """Serves an agent, or a script, on the channel `team`. Keywords are the runtime's."""

    @contextlib.asynccontextmanager
    async def bot(agent, *others, channel=None, **options):
        agent = agent if isinstance(agent, Agent) else Agent("a", model=ScriptedModel(agent))
        settings = (
            {"users": [chat.ana, chat.ben], "approvers": [chat.boss]} | chat.settings() | (channel or {})
        )
        channels = [Channel("team", agent=agent, **settings)]
        async with live([agent, *others], db=db, channels=channels, **options) as served:
            chat.bot_url, served.runtime.served = served.url, served
            yield served.runtime

    return bot
