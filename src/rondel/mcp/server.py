"""A server for as long as a runtime is open: its catalog, and a connection that is replaced when it fails."""

import asyncio
import contextlib
import contextvars
from collections.abc import Sequence
from typing import Any

from rondel.common.errors import OutcomeUnknown, ToolError
from rondel.common.secrets import Secrets
from rondel.core.files import Output
from rondel.mcp import logs
from rondel.mcp.address import Command, Remote
from rondel.mcp.catalog import ListedTool, offer
from rondel.mcp.connection import McpConnection, NotSent, ServerError, Unavailable
from rondel.mcp.logs import log
from rondel.mcp.results import output_of
from rondel.mcp.rules import Rules
from rondel.settings.tools.tool import SchemaTool

_RELIST_SECONDS = 60.0
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0


class McpServer:
    def __init__(
        self, name: str, address: Command | Remote, rules: Rules, timeout: float, *, quiet: bool
    ) -> None:
        self._name, self._address, self._rules, self._timeout = name, address, rules, timeout
        self._quiet = quiet
        self._secrets = Secrets(address.secrets)
        self.problems: list[str] = []
        self._listing: list[ListedTool] | None = None
        self._tools: list[SchemaTool] = []
        self._tool_problems: list[str] = []
        self._current: McpConnection | None = None
        self._open: set[McpConnection] = set()
        self._why_down = "it is still starting"
        self._wanted = asyncio.Event()
        self._tried = asyncio.Event()  # Set for good by the first attempt.
        self._attempt = asyncio.Event()  # Set by the next attempt, and then replaced.
        self._soon: asyncio.TimerHandle | None = None
        self._keeper = asyncio.create_task(self._keep(), name=f"mcp {name}", context=contextvars.Context())

    async def catalog(self) -> Sequence[SchemaTool]:
        """A server that is down keeps its tools, so that a call tells the model what is wrong."""
        await self._tried.wait()
        return self._tools

    async def close(self) -> None:
        self._keeper.cancel()
        for connection in self._open:
            connection.close()
        await asyncio.wait([self._keeper, *(connection.task for connection in self._open)])

    async def _call(self, tool: str, arguments: dict[str, Any], timeout: float) -> Output:
        # A time-out counts as an unknown outcome, so the wait for a connection has to give up well before.
        deadline = asyncio.get_running_loop().time() + timeout * 0.8
        try:
            try:
                result = await (await self._connected(tool, deadline)).call(tool, arguments, timeout)
            except NotSent:
                result = await (await self._connected(tool, deadline)).call(tool, arguments, timeout)
        except (asyncio.CancelledError, OutcomeUnknown):
            self._relist_soon()  # Shows whether one call hangs, or the whole server.
            raise
        output = await asyncio.to_thread(output_of, result, self._secrets)
        if result.is_error:
            raise ServerError(output.value or "The tool failed, and gave no reason.")
        return output

    async def _connected(self, tool: str, deadline: float) -> McpConnection:
        if not self._current or self._current.why_retired:
            self._wanted.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._attempt.wait()
        if not self._current or self._current.why_retired:
            why = (self._current and self._current.why_retired) or self._why_down
            raise ToolError(f"Not run. The MCP server {self._name} is not available: {why}.")
        if not any(one.name == tool for one in self._listing or ()):
            raise ToolError(f"Not run. The MCP server {self._name} no longer has this tool.")
        return self._current

    def _relist_soon(self) -> None:
        """Not at once, so that a storm of notices costs one listing."""
        loop = asyncio.get_running_loop()
        if self._soon is None or self._soon.when() <= loop.time():
            self._soon = loop.call_later(_FIRST_WAIT, self._wanted.set)

    async def _keep(self) -> None:
        logs.divert(self._secrets)
        wait = _FIRST_WAIT
        while True:
            self._wanted.clear()
            try:
                await self._refresh()
            except Exception as error:  # One broken server must not leave runs waiting for its catalog.
                self._report([f"The tools of the MCP server {self._name} cannot be read: {error!r}."])
            self._tried.set()
            self._attempt.set()
            self._attempt = asyncio.Event()
            await self._rest(_RELIST_SECONDS if self._current else wait)
            wait = _FIRST_WAIT if self._current else min(2 * wait, _LONGEST_WAIT)

    async def _rest(self, seconds: float) -> None:
        """A server that takes one request at a time would seem dead if it were listed during a long call."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wanted.wait()
            if self._wanted.is_set() or not (self._current and self._current.calls):
                return

    async def _refresh(self) -> None:
        if self._current:
            try:
                return await self._list(self._current)
            except Unavailable:
                lost, self._current, self._why_down = self._current, None, "it is starting again"
                log.warning("The MCP server %s was lost: %s.", self._name, await lost.post_mortem())

        connection = McpConnection(self._name, self._address, self._secrets, self._timeout, self._relist_soon)
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        try:
            await self._list(connection)
        except Unavailable as error:
            self._why_down = self._secrets.redact(str(error))
            self._report([f"The MCP server {self._name} is not available: {await connection.post_mortem()}."])
        except Exception:
            connection.close()
            raise
        else:
            self._current = connection
            if self._tried.is_set():
                log.info("The MCP server %s is available again.", self._name)

    async def _list(self, connection: McpConnection) -> None:
        found = await connection.list_tools()
        if (listing := found.tools) != self._listing:
            self._tools, self._tool_problems = await asyncio.to_thread(
                offer, self._name, listing, self._rules, self._call
            )
            self._listing = listing
        self._report([*self._tool_problems, *found.problems])

    def _report(self, problems: list[str]) -> None:
        """Each problem is logged when it appears, and not again at every attempt."""
        problems = [self._secrets.redact(problem) for problem in problems]
        for problem in problems:
            # What a child wrote may hold a time, and differ each time for the same fault.
            if not self._quiet and _gist(problem) not in map(_gist, self.problems):
                log.warning("%s", problem)
        self.problems = problems


def _gist(problem: str) -> str:
    return problem.partition("Its standard error ends")[0]
