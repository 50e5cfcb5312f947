"""One configured server while a runtime is open: which session, and whose credentials, each call goes by.

A server that can remember, which is any child and any HTTP server that gives out a session, is opened once
to list its tools. The first person to call takes that session over, and later people get new ones.
"""

import asyncio
import contextlib
import functools
import inspect
import re
import time
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

import httpx2

from rondel.common.errors import ToolError
from rondel.common.ids import digest
from rondel.core.entries import AfterPause
from rondel.core.files import Output
from rondel.mcp import oauth
from rondel.mcp.calls import CallProgress, McpCall, McpCalls
from rondel.mcp.catalog import OfferedTools, recorded
from rondel.mcp.connection import CallRequest, SignInNeeded
from rondel.mcp.server import RELIST_SECONDS, McpServer
from rondel.mcp.sessions import Person, Sessions
from rondel.mcp.transport import http
from rondel.mcp.transport.logs import log
from rondel.settings.tools.tool import SchemaTool, ToolContext
from rondel.store.access.vault import Vault

if TYPE_CHECKING:
    from rondel.mcp.settings.toolset import MCP

# A time-out counts as an unknown outcome, so the wait for a connection has to give up well before.
_SHARE_TO_CONNECT = 0.8
_TOKEN = re.compile(r"[\x21-\x7e]+")
_NO_TOOLS: Sequence[SchemaTool] = ()


class Hub:
    """The `PersonalCatalog` of one configured server."""

    def __init__(self, settings: "MCP", vault: Vault | None, *, quiet: bool) -> None:
        self._settings, self._name, self._vault = settings, settings.name, vault
        self._offers = OfferedTools(self._name, settings.rules, self._call, quiet=quiet)
        self.needs_credentials = settings.is_personal
        self._calls = McpCalls(self._name)
        self._sessions = Sessions(self._name, settings.most_sessions, settings.idle_seconds)
        self._auth = None
        if settings.oauth and not settings.oauth.is_personal:
            self._auth = oauth.for_the_client(settings.url or "", settings.oauth)
        self._tools = _NO_TOOLS  # As listed by a session that nobody had used.
        self._unused = None if settings.is_personal else self._server(self._auth, on_demand=False)
        self._taken_at = 0.0

    @property
    def problems(self) -> list[str]:
        return self._unused.problems if self._unused else []

    async def __call__(self) -> Sequence[SchemaTool]:
        """The tools for everyone.

        A server that is down keeps them, so that a call tells the model what is wrong.
        """
        if self._unused:
            if not self._taken_at:
                await self._unused.tried.wait()
            self._tools = self._tools if self._unused.tools is None else self._unused.tools
        elif self._taken_at and time.monotonic() - self._taken_at > RELIST_SECONDS:
            self._unused = self._server(self._auth, on_demand=False)
        return self._tools

    async def listed_for(self, ctx: ToolContext) -> Sequence[SchemaTool]:
        if not self._settings.is_personal:
            if (session := self._sessions.of(person := _person(ctx, None))) and await self._is_theirs(person):
                session.server.relist_if_stale()
                return await self() if session.server.tools is None else session.server.tools
            return await self()
        deadline = asyncio.get_running_loop().time() + self._settings.connect_timeout
        try:
            token = await self._token(ctx)
            async with self._session(ctx, token, None, deadline) as server:
                return await server.listed_now()
        except SignInNeeded as needed:
            raise self._account(ctx).pause(needed.challenge, "start", {}) from None
        except ToolError as error:
            log.debug("%s is given no tools of the MCP server %s. %s", ctx.run_id, self._name, error)
            return _NO_TOOLS

    def as_recorded(self, definitions: Sequence[dict[str, Any]]) -> Sequence[SchemaTool]:
        return recorded(self._name, definitions, self._settings.rules)

    async def close(self) -> None:
        self._calls.close()
        await asyncio.gather(self._sessions.close(), *([self._unused.close()] if self._unused else []))

    async def _call(
        self, tool: str, arguments: dict[str, Any], timeout: float, may_repeat: bool, ctx: ToolContext
    ) -> Output:
        progress = CallProgress.after(ctx._resumed)
        deadline = asyncio.get_running_loop().time() + timeout * _SHARE_TO_CONNECT

        async def work(call: McpCall) -> Output:
            token = await self._token(ctx)
            secrets = ctx._secrets
            request = CallRequest(tool, arguments, progress, call, _person(ctx, token), token, secrets)
            async with self._session(ctx, token, call, deadline) as server:
                return await server.call(request, deadline)

        try:
            return await self._calls.run_to_end(progress, work, timeout, may_repeat=may_repeat)
        except SignInNeeded as needed:
            then: AfterPause = "continue" if progress.begun else "start"
            raise self._account(ctx).pause(needed.challenge, then, progress.state) from None

    @contextlib.asynccontextmanager
    async def _session(
        self, ctx: ToolContext, token: str | None, call: McpCall | None, deadline: float
    ) -> AsyncIterator[McpServer]:
        person = _person(ctx, token)
        if (common := self._unused) and not self._sessions.of(person):
            if self._settings.shared or not (self._taken_at or await common.keeps_state(deadline)):
                yield common
                return
        await self._is_theirs(person)
        new = functools.partial(self._new_session, ctx)
        async with self._sessions.using(person, ctx.run_id, call, new, deadline) as server:
            if isinstance(server.auth, http.Bearer):
                server.auth.latest = token
            yield server

    async def _is_theirs(self, person: Person) -> bool:
        """Whether the person has a session. One from before an erasure, by any process, is ended first."""
        session = self._sessions.of(person)
        if session and self._vault and await self._vault.is_erased(session.run_id):
            if self._sessions.of(person) is session:
                self._sessions.end(person)
        return self._sessions.of(person) is not None

    def _new_session(self, ctx: ToolContext) -> McpServer:
        if server := self._unused:
            self._tools = self._tools if server.tools is None else server.tools
            self._unused, self._taken_at = None, time.monotonic()
            server.hand_over()
            return server
        if not self._settings.is_personal:
            return self._server(self._auth, on_demand=True)
        return self._server(
            self._account(ctx).auth if self._settings.oauth else http.Bearer(), on_demand=True
        )

    def _server(self, auth: httpx2.Auth | None, *, on_demand: bool) -> McpServer:
        return McpServer(self._settings, self._offers, auth, on_demand=on_demand)

    def _account(self, ctx: ToolContext) -> oauth.OAuthAccount:
        if not (ctx.user and self._vault):
            raise self._no_user()
        return self._settings.account(self._vault, ctx.tenant, ctx.user)

    def _no_user(self) -> ToolError:
        return ToolError(f"Not run. Each person signs in to {self._name}, and this run has no user.")

    async def _token(self, ctx: ToolContext) -> str | None:
        """Raises ToolError where this run has no credentials to call with."""
        if self._settings.oauth and self._settings.is_personal and not ctx.user:
            raise self._no_user()
        if not callable(token_for := self._settings.token):
            return None
        try:
            async with asyncio.timeout(self._settings.connect_timeout):
                is_async = inspect.iscoroutinefunction(token_for)
                token = token_for(ctx) if is_async else await asyncio.to_thread(token_for, ctx)
                token = await token if inspect.isawaitable(token) else token
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            # Its message may hold the very secret that it was fetching.
            log.warning(
                "The token function of the MCP server %s raised %s.", self._name, type(error).__name__
            )
            raise ToolError(f"Not run. No token could be had for the MCP server {self._name}.") from None
        if not token:
            raise ToolError(f"Not run. This person has no token for the MCP server {self._name}.")
        if not (isinstance(token, str) and _TOKEN.fullmatch(token := token.strip().removeprefix("Bearer "))):
            log.warning("The token function of the MCP server %s must return a token or None.", self._name)
            raise ToolError(f"Not run. No token could be had for the MCP server {self._name}.")
        return ctx.secret(token)


def _person(ctx: ToolContext, token: str | None) -> Person:
    return ctx.tenant, ctx.user, digest(token) if token and not ctx.user else None
