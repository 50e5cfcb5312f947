"""Tools that wait, and ways to read what a model was sent."""

import asyncio

from rondel import Agent, Deferred, ToolContext, tool
from rondel.testing import ScriptedModel

from helpers.running import of_type


def scripted(tools, *steps, name="a", **settings):
    return Agent(name, model=ScriptedModel(steps), tools=tools, **settings)


def deferring(handles, seconds=3600, **options):
    @tool(**options)
    async def render(ctx: ToolContext) -> Deferred:
        """Start a job."""
        handles.append(ctx.handle)
        return Deferred(seconds, "Rendering")

    return render


class Work:
    """A tool that a test holds in mid-call."""

    def __init__(self):
        self.begun, self.may_end = asyncio.Semaphore(0), asyncio.Semaphore(0)

        @tool(effect="read")
        async def work() -> str:
            """Work."""
            self.begun.release()
            await self.may_end.acquire()
            return "worked"

        self.tool = work


def said_to(request):
    """The person's messages in a Chat Completions request."""
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


async def legs_of(rondel, run):
    """Once it is done: the outcome and the result of each leg."""
    assert (await rondel.wait(run.id, until="ended")).status == "done"
    legs = of_type(await rondel.journal(run.id, role="admin"), "leg.finished")
    return [(leg["outcome"], leg["result"]) for leg in legs]
