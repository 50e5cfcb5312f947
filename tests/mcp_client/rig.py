"""The odd server, and short ways to call a toolset."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from rondel import Agent, Budget, ToolContext
from rondel.mcp import MCP
from rondel.settings.tools.toolset import Site
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, run_once

SITE = Site(Path())


class Odd:
    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-S", str(Path(__file__).with_name("odd_server.py")), str(folder)]
        self.port, self.process = 0, None
        self._plan = {}
        self.plan()

    def plan(self, **changes):
        self._plan |= changes
        (self.folder / "next.json").write_text(json.dumps(self._plan))
        (self.folder / "next.json").replace(self.folder / "plan.json")
        return self

    def mcp(self, over="stdio", name="odd", **settings):
        if over == "http" and not self.port:
            self.serve()
        where = {"command": self.command} if over == "stdio" else {"url": f"http://127.0.0.1:{self.port}/mcp"}
        return MCP(name, **where | {"approval": False, "untrusted": False} | settings)

    def serve(self):
        self.process = subprocess.Popen(
            [*self.command, str(self.port)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.port = int(self.process.stdout.readline())

    def stop(self):
        if self.process:
            with self.process:
                self.process.kill()
        self.process = None

    def seen(self, what):
        file = self.folder / what
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def context(user, tenant):
    return ToolContext(user=user, tenant=tenant, run_id="run_1", idempotency_key="key_1", deps=None)


class Opened:
    def __init__(self, catalog):
        self.catalog = catalog

    async def tools(self, user="ana", tenant="shop"):
        return {tool.name: tool for tool in await self.catalog.listed_for(context(user, tenant))}

    async def call(self, name, arguments=None, *, user="ana", tenant="shop"):
        tool = (await self.tools(user, tenant))[name]
        return await tool.function(tool.signature.validate(arguments or {}), context(user, tenant))


@contextlib.asynccontextmanager
async def opened(toolset):
    async with toolset.open(SITE) as catalog:
        await catalog()
        yield Opened(catalog)


class Following(ScriptedModel):
    """Its script is written a step at a time, by a function of the request."""

    def __init__(self, reply):
        super().__init__([])
        self._reply = reply

    async def post(self, body, reader):
        await ScriptedModel([self._reply(json.loads(body))]).post(body, reader)


def obeying(*toolsets, name="a"):
    """An agent that calls the tool that its message names, and answers with the result."""

    def reply(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else call(last["content"].split()[-1])

    return Agent(name, model=Following(reply), tools=toolsets)


async def scripted(toolsets, *steps, **options):
    """The ended run, each leg's outcome and text, and what the model was sent."""
    model = ScriptedModel([*steps, "Done."])
    run, events = await run_once(Agent("a", model=model, tools=toolsets, budget=Budget(passes=20)), **options)
    texts = [one["content"] for one in model.requests[-1]["messages"] if one["role"] == "tool"]
    outcomes = [leg["outcome"] for leg in of_type(events, "leg.finished")]
    return run, list(zip(outcomes, texts, strict=True)), model.requests
