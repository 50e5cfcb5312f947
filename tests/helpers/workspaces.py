"""Calls a toolset's tools as the ring would, but past the gate."""

import asyncio
import contextlib
import inspect
from pathlib import Path

from rondel import ToolContext
from rondel.core.files import Output
from rondel.tools.site import site_of

SECRET = "hunter2-not-for-models"


class Bench:
    def __init__(self, tools):
        self.tools = {tool.name: tool for tool in tools}

    async def output(self, name, *, user="ana", tenant="default", **arguments):
        tool = self.tools[name]
        call = tool.signature.bind(tool.function, tool.signature.validate(arguments), _context(user, tenant))
        value = await call() if inspect.iscoroutinefunction(call) else await asyncio.to_thread(call)
        return value if isinstance(value, Output) else Output(value)

    async def __call__(self, name, **arguments):
        return (await self.output(name, **arguments)).value

    async def sh(self, command, **who):
        return await self("shell", command=command, **who)

    def preview(self, name, **arguments):
        tool = self.tools[name]
        offered = tool.signature.validate(arguments) | {"ctx": _context("ana", "default")}
        return tool.preview(**{key: offered[key] for key in tool.wanted_by(tool.preview, "preview")})


def _context(user, tenant):
    return ToolContext(user=user, tenant=tenant, run_id="run_1", idempotency_key="key", deps=None)


@contextlib.asynccontextmanager
async def bench(db, *toolsets):
    async with contextlib.AsyncExitStack() as stack:
        site = stack.enter_context(site_of(str(db)))
        catalogs = [await stack.enter_async_context(one.open(site)) for one in toolsets]
        yield Bench([tool for catalog in catalogs for tool in await catalog()])


def put(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def processes_with(mark):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if (words := file.read_bytes().split(b"\0"))[:2] == [b"sleep", mark.encode()]:
                found.append(words)
    return found
