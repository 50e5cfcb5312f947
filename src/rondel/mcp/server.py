"""One session with a server: its tools, and a connection that is replaced when it fails."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import httpx2

from rondel.common.errors import OutcomeUnknown, RondelError, ToolError
from rondel.common.secrets import Secrets
from rondel.core.files import Output
from rondel.mcp.calls import ServerError
from rondel.mcp.catalog import OfferedTools
from rondel.mcp.connection import CallRequest, McpConnection, NotSent, SignInNeeded, Unavailable
from rondel.mcp.results import output_of
from rondel.mcp.transport import logs
from rondel.mcp.transport.logs import log
from rondel.settings.tools.tool import SchemaTool

if TYPE_CHECKING:
    from rondel.mcp.settings.toolset import MCP

RELIST_SECONDS = 60.0
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0


class McpServer:
    """Keeps one session connected and listed.

    With `on_demand`, as for a person's, it does so only when needed.
    """

    def __init__(
        self, settings: "MCP", offers: OfferedTools, auth: httpx2.Auth | None, *, on_demand: bool
    ) -> None:
        self._name, self._address, self._timeout = settings.name, settings.address, settings.connect_timeout
        self._offers, self.auth, self._on_demand = offers, auth, on_demand
        self._secrets = Secrets(settings.secrets)
        self.problems: list[str] = []
        self.tools: Sequence[SchemaTool] | None = None  # Until it has been listed.
        self.tried = asyncio.Event()  # Set for good by the first attempt.
        self._names: set[str] = set()
        self._stale_at = self._slow_until = 0.0
        self._current: McpConnection | None = None
        self._open: set[McpConnection] = set()
        self._why_down = "it is still starting"
        self._sign_in: SignInNeeded | None = None
        self._wanted = asyncio.Event()
        self._attempts_begun = self._attempts_ended = 0
        self._attempt = asyncio.Event()  # Set by the next attempt, and then replaced.
        self._soon: asyncio.TimerHandle | None = None
        self._maintaining = asyncio.create_task(
            self._maintain(), name=f"mcp {self._name}", context=contextvars.Context()
        )

    def hand_over(self) -> None:
        """Makes this session one person's."""
        self._on_demand = True
        # Others have called on this connection while the server kept no state, so it is not one person's.
        if self._current and self._current.question_router.people:
            self._current.retire("it has begun to keep sessions")

    async def keeps_state(self, deadline: float) -> bool:
        return (await self._connected(deadline)).keeps_state

    def relist_if_stale(self) -> None:
        if self._is_stale() and self._is_up():
            self._wanted.set()

    async def listed_now(self) -> Sequence[SchemaTool]:
        """Raises SignInNeeded. A server that is slow to fail is left alone for a while, and delays no run."""
        if time.monotonic() > self._slow_until:
            deadline = asyncio.get_running_loop().time() + 2 * self._timeout
            await self._renew(lambda: self._is_up() and not self._is_stale(), deadline)
        if self._sign_in and not self._is_up():
            raise SignInNeeded(self._sign_in.challenge)
        return self.tools or ()

    async def close(self) -> None:
        self._maintaining.cancel()
        for connection in self._open:
            connection.close()
        await asyncio.wait([self._maintaining, *(connection.task for connection in self._open)])

    async def call(self, request: CallRequest, deadline: float) -> Output:
        try:
            try:
                result = await (await self._with_tool(request.tool, deadline)).call(request)
            except NotSent:
                result = await (await self._with_tool(request.tool, deadline)).call(request)
        except asyncio.CancelledError:
            self._relist_soon()  # Shows whether one call hangs, or the whole server.
            raise
        except RondelError as error:
            if isinstance(error, OutcomeUnknown):
                self._relist_soon()
            # After a question, the run that takes this error no longer knows the token that was sent.
            raise type(error)(request.secrets.redact(str(error))) from None
        (secrets := request.secrets.copy()).include(self._secrets.forms)
        output = await asyncio.to_thread(output_of, result, secrets)
        if result.is_error:
            raise ServerError(output.value or "The tool failed, and gave no reason.")
        return output

    async def _with_tool(self, tool: str, deadline: float) -> McpConnection:
        connection = await self._connected(deadline)
        if tool not in self._names:
            raise ToolError(f"Not run. The MCP server {self._name} no longer has this tool.")
        return connection

    async def _connected(self, deadline: float) -> McpConnection:
        await self._renew(self._is_up, deadline)
        if self._current and self._is_up():
            return self._current
        if self._sign_in and self._on_demand:
            raise SignInNeeded(self._sign_in.challenge)
        why = (self._current and self._current.why_retired) or self._why_down
        raise ToolError(f"Not run. The MCP server {self._name} is not available: {why}.")

    def _is_up(self) -> bool:
        return bool(self._current and not self._current.why_retired)

    def _is_stale(self) -> bool:
        """Whether to list the tools again.

        Not during a call, when a server with one thread would seem dead.
        """
        return time.monotonic() > self._stale_at and not (self._current and self._current.calls)

    async def _renew(self, is_done: Callable[[], bool], deadline: float) -> None:
        """Waits until `is_done`, or until a new attempt to connect has failed.

        One that is already under way does not count, since it may have begun before a sign-in.
        """
        last = self._attempts_begun + 1
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not is_done() and self._attempts_ended < last:
                    if self._attempts_begun == self._attempts_ended:
                        self._wanted.set()
                    await self._attempt.wait()

    def _relist_soon(self) -> None:
        """Lists the tools again after a moment, so that a storm of notices costs one listing."""
        loop = asyncio.get_running_loop()
        if self._soon is None or self._soon.when() <= loop.time():
            self._soon = loop.call_later(_FIRST_WAIT, self._wanted.set)

    async def _maintain(self) -> None:
        logs.divert(self._secrets)
        wait = _FIRST_WAIT
        while True:
            self._wanted.clear()
            self._attempts_begun, began = self._attempts_begun + 1, time.monotonic()
            try:
                await self._refresh()
            except Exception as error:  # One broken server must not leave runs waiting for its catalog.
                self._report([f"The tools of the MCP server {self._name} cannot be read: {error!r}."])
            is_slow = not (self._current or self._sign_in) and time.monotonic() - began > _FIRST_WAIT
            self._slow_until = time.monotonic() + _LONGEST_WAIT if is_slow else 0
            self._attempts_ended += 1
            self.tried.set()
            self._attempt.set()
            self._attempt = asyncio.Event()
            await self._rest(RELIST_SECONDS if self._current else wait)
            wait = _FIRST_WAIT if self._current else min(2 * wait, _LONGEST_WAIT)

    async def _rest(self, seconds: float) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wanted.wait()
            if self._wanted.is_set() or not (self._on_demand or (self._current and self._current.calls)):
                return

    async def _refresh(self) -> None:
        if self._current:
            try:
                return await self._list(self._current)
            except Unavailable:
                lost, self._current, self._why_down = self._current, None, "it is starting again"
                if not lost.sign_in:
                    log.warning("The MCP server %s was lost: %s.", self._name, await lost.why_it_ended())

        self._sign_in = None
        connection = McpConnection(
            self._name, self._address, self.auth, self._secrets, self._timeout, self._relist_soon
        )
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        try:
            await self._list(connection)
        except Unavailable as error:
            self._why_down, self._sign_in = self._secrets.redact(str(error)), connection.sign_in
            if not (self._sign_in and self._on_demand):
                self._report(
                    [f"The MCP server {self._name} is not available: {await connection.why_it_ended()}."]
                )
        except Exception:
            connection.close()
            raise
        else:
            self._current = connection
            if self.tried.is_set() and self.auth is None:
                log.info("The MCP server %s is available again.", self._name)

    async def _list(self, connection: McpConnection) -> None:
        found = await connection.list_tools()
        self.tools, problems = await self._offers.of(found.tools)
        self._names, self._stale_at = {one.name for one in found.tools}, time.monotonic() + RELIST_SECONDS
        self._report([*problems, *found.problems])

    def _report(self, problems: list[str]) -> None:
        problems = [self._secrets.redact(problem) for problem in problems]
        self._offers.report(problems, self.problems)
        self.problems = problems
