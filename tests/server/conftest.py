import contextlib

import pytest

from rondel import Agent, Channel, Deferred, ToolContext, Trigger, tool
from rondel.core.waits.pauses import Pause

from helpers.provider import calls
from helpers.route_table import PRIVATE
from helpers.server import live


@tool(approval=True)
def refund(item: str) -> str:
    """Send money back."""
    return f"Refunded {item}"


@tool(approval=True, approver="user")
def share(item: str) -> str:
    """Tell a friend."""
    return f"Shared {item}"


@tool(effect="read")
def look_up(item: str) -> str:
    """Read the stock list."""
    return "Bought in at 4 euros"


@tool(effect="read")
def choose(item: str) -> str:
    """Ask the person."""
    raise Pause("question", f"Which {item}?")


def obedient(request):
    """Calls the tool that a message such as "call refund" names, and otherwise echoes."""
    last = request.messages[-1]
    text = last["content"] if isinstance(last["content"], str) else "parts"
    if last["role"] == "tool":
        return "Done."
    return calls(text.split()[1], item=PRIVATE) if text.startswith("call ") else f"Echo {text[:200]}"


# Nothing here has it call Telegram.
CHAT = Channel(
    "acme-chat",
    kind="telegram",
    agent="a",
    token="1:the-token",
    secret="the-chat-secret",
    users=["*"],
    tenant="acme",
    base_url="http://127.0.0.1:9",
)


@pytest.fixture
def first(provider):
    """Gives the model its next replies, after which it is obedient again."""

    def first(*replies):
        left = [*replies]
        provider.answer = lambda request: left.pop(0) if left else obedient(request)

    return first


@pytest.fixture
async def start(provider, db, tmp_path):
    """Starts a server with the agent `a`. Keywords are the server's settings."""
    provider.answer, handles = obedient, []

    def render(item: str, ctx: ToolContext) -> Deferred:
        """Start a job."""
        handles.append(ctx.handle)
        return Deferred()

    async with contextlib.AsyncExitStack() as stack:

        async def start(*more_agents, runtime=None, **server):
            agent = Agent(
                "a",
                model=provider.model(),
                instructions="Help.",
                tools=[refund, share, look_up, choose, render],
                public=True,
            )
            hook = Trigger("acme-hook", agent="a", webhook="github", secret="the-hook-secret", tenant="acme")
            options = {"db": db, "triggers": [hook], "channels": [CHAT]} | (runtime or {})
            made = await stack.enter_async_context(live([agent, *more_agents], server=server, **options))
            made.folder, made.handles = tmp_path, handles
            return made

        yield start
