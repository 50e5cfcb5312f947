"""The settings of one MCP server."""

import asyncio
import contextlib
import importlib
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.core.entries import Approver, Effect
from rondel.mcp.address import Command, Remote, command_of, remote_of
from rondel.mcp.rules import Rules
from rondel.settings.tools.tool import Approval
from rondel.settings.tools.toolset import Catalog, Site, Toolset

if TYPE_CHECKING:
    from rondel.mcp.server import McpServer

# With no "__" in it and no "_" at its end, no two servers can make the same tool name.
_NAME = re.compile(r"(?!.*__)[A-Za-z][A-Za-z0-9_-]{0,31}(?<!_)")


class MCP(Toolset):
    """The tools of an MCP server, which `command` starts or `url` reaches. Each is named `NAME__TOOL`.

    They count as `write` and need approval, whatever the server says of them. `effect="read"` lifts the
    approval unless `approval` is set. `allow` lists the tools to offer. `inject={"customer": "user"}` fills
    an argument from the run and hides it from the model. `tools` holds such settings for single tools.
    """

    paths = ("cwd",)

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        effect: Effect = "write",
        approval: Approval | None = None,
        approver: Approver = "staff",
        timeout: float = 60,
        inject: Mapping[str, str] | None = None,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        connect_timeout: float = 30,
    ) -> None:
        if not _NAME.fullmatch(checks.text("An MCP server's name", name)):
            raise ConfigError(
                f"{name!r} cannot name an MCP server. Use up to 32 letters, digits, - and single _, "
                "with a letter first and no _ last."
            )
        self.name = name
        if (command is None) == (url is None):
            raise ConfigError(f"The MCP server {name} needs either a command or a url.")
        self._address: Command | Remote
        if url is None:
            _refuse("url", token=token, headers=headers)
            self._address = command_of(command, {} if env is None else env, cwd)
        else:
            _refuse("command", env=env, cwd=cwd)
            self._address = remote_of(url, token, {} if headers is None else headers)
        shared: dict[str, Any] = {"effect": effect, "approver": approver, "timeout": timeout}
        shared |= {
            key: value for key, value in (("approval", approval), ("inject", inject)) if value is not None
        }
        self._rules = Rules(shared, allow, {} if tools is None else tools)
        self._connect_timeout = checks.seconds("connect_timeout", connect_timeout)

    def __repr__(self) -> str:
        return f"MCP server {self.name}"

    @property
    def secrets(self) -> list[str]:
        return list(dict.fromkeys(self._address.secrets))

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        async with self._server(quiet=False) as server:
            yield server.catalog

    async def check(self, site: Site) -> str:
        async with self._server(quiet=True) as server:
            tools = await server.catalog()
            if server.problems:
                raise ConfigError(" ".join(server.problems))
        return ", ".join(f"{tool.name} ({tool.effect})" for tool in tools) or "no tools"

    @contextlib.asynccontextmanager
    async def _server(self, *, quiet: bool) -> "AsyncIterator[McpServer]":
        # The SDK takes about a second to import.
        await asyncio.to_thread(importlib.import_module, "rondel.mcp.server")
        from rondel.mcp.server import McpServer

        server = McpServer(self.name, self._address, self._rules, self._connect_timeout, quiet=quiet)
        try:
            yield server
        finally:
            await server.close()


def _refuse(needed: str, **settings: object) -> None:
    for key, value in settings.items():
        if value is not None:
            raise ConfigError(f"{key} is only for an MCP server with a {needed}.")
