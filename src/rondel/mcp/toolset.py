"""The settings of one MCP server."""

import asyncio
import contextlib
import importlib
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rondel.common.checks import Many, Seconds
from rondel.common.declare import Kept, Named, check_fields, setting, settings, table_of
from rondel.common.errors import ConfigError
from rondel.core.entries import Approver, Effect
from rondel.mcp.address import Address, Command, Remote, Variable, Word, Words, remote_of
from rondel.mcp.rules import Inject, Rule, Rules, stated
from rondel.settings.tools.tool import Approval
from rondel.settings.tools.toolset import Catalog, Site, Toolset
from rondel.settings.web import HeaderName, HeaderValue

if TYPE_CHECKING:
    from rondel.mcp.server import McpServer

# With no "__" in it and no "_" at its end, no two servers can make the same tool name.
_NAME = re.compile(r"(?!.*__)[A-Za-z][A-Za-z0-9_-]{0,31}(?<!_)")
_Rule = Annotated[Mapping[str, Any], table_of(Rule)]


@settings
class MCP(Named, Toolset):
    """The tools of an MCP server, which `command` starts or `url` reaches. Each is named `NAME__TOOL`.

    They count as `write` and need approval, whatever the server says of them. `effect="read"` lifts the
    approval unless `approval` is set. `allow` lists the tools to offer. `inject={"customer": "user"}` fills
    an argument from the run and hides it from the model. Their results are `untrusted` unless that is set to
    false. `tools` holds such settings for single tools.
    """

    paths = ("cwd",)

    command: Kept[list[str] | None, Words | None] = setting(None, "The program to start, and its arguments.")
    env: Kept[dict[str, str] | None, Mapping[Variable, Word] | None] = setting(
        None, "Variables for the program."
    )
    cwd: Word | None = setting(None, "The folder that the program starts in.")
    url: Address | None = setting(None, "The address of a server that is already running.")
    token: HeaderValue | None = setting(None, "Sent to the url as a bearer token.")
    headers: Mapping[HeaderName, HeaderValue] | None = setting(None, "Sent to the url with each request.")
    allow: Many[str] | None = setting(None, "The only tools to offer, where * stands for anything.")
    effect: Effect = setting("write", "What its tools do, which says whether one may run again.")
    approval: Approval | None = setting(
        None, "Whether a call waits for a person. By default, unless it reads."
    )
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool = setting(True, "Whether its results mark a run.")
    sends: bool = setting(False, "Whether its tools' arguments reach a place that the model chooses.")
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(60.0, "The seconds that a call may take.")
    inject: Inject | None = setting(None, "Arguments to fill in from the run, and hide from the model.")
    tools: Mapping[str, _Rule] | None = setting(None, "Settings for single tools, by name.")
    connect_timeout: Seconds = setting(30.0, "The seconds that connecting may take.")

    def __post_init__(self) -> None:
        check_fields(self)
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name an MCP server. Use up to 32 letters, digits, - and single _, "
                "with a letter first and no _ last."
            )
        self._address: Command | Remote
        if self.command and not self.url:
            _refuse("url", token=self.token, headers=self.headers)
            cwd = None if self.cwd is None else Path(self.cwd).expanduser().absolute()
            self._address = Command(self.command, self.env or {}, cwd)
        elif self.url and not self.command:
            _refuse("command", env=self.env, cwd=self.cwd)
            self._address = remote_of(self.url, self.token, self.headers or {})
        else:
            raise ConfigError(f"The MCP server {self.name} needs either a command or a url.")
        tools = {name: stated(rule) for name, rule in (self.tools or {}).items()}
        self._rules = Rules(stated(self), self.allow, tools)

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

        server = McpServer(self.name, self._address, self._rules, self.connect_timeout, quiet=quiet)
        try:
            yield server
        finally:
            await server.close()


def _refuse(needed: str, **given: object) -> None:
    for key, value in given.items():
        if value is not None:
            raise ConfigError(f"{key} is only for an MCP server with a {needed}.")
