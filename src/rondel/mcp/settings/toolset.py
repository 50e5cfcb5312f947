"""The settings of one MCP server."""

import asyncio
import contextlib
import importlib
import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from rondel.common.checks import Many, Seconds, Whole, known_keys
from rondel.common.declare import Kept, Named, check_fields, setting, settings, table_of, written
from rondel.common.errors import ConfigError
from rondel.common.network import is_loopback
from rondel.core.entries import Approver, Effect
from rondel.mcp.settings.address import Address, Command, Remote, Variable, Word, Words, remote_of
from rondel.mcp.settings.oauth import OAuth
from rondel.mcp.settings.rules import Inject, Rule, Rules, stated
from rondel.settings.tools.tool import Approval
from rondel.settings.tools.toolset import Catalog, Site, Toolset
from rondel.settings.values.web import HeaderName, HeaderValue, check_header

if TYPE_CHECKING:
    from rondel.mcp.hub import Hub
    from rondel.mcp.oauth import OAuthAccount
    from rondel.store.access.vault import Vault

# With no "__" in it and no "_" at its end, no two servers can make the same tool name.
_NAME = re.compile(r"(?!.*__)[A-Za-z][A-Za-z0-9_-]{0,31}(?<!_)")
_Rule = Annotated[Mapping[str, Any], table_of(Rule)]


def _token(value: object) -> object:
    return value if callable(value) else check_header("token", value)


def _oauth(value: object) -> OAuth | None:
    if isinstance(value, bool):
        return OAuth() if value else None
    return value if isinstance(value, OAuth) else OAuth(**known_keys("oauth", value, OAuth.__annotations__))


_Token = Annotated[
    str | Callable[..., Any], written(str | Annotated[Any, written({"function": str})], _token)
]
_OAuth = Annotated[bool | Mapping[str, Any], written(bool | Annotated[Any, written(OAuth)], _oauth)]
_CHILDREN, _HTTP_SESSIONS = 16, 256


@settings
class MCP(Named, Toolset):
    """The tools of an MCP server, which `command` starts or `url` reaches. Each is named `NAME__TOOL`.

    They count as `write` and need approval, whatever the server says of them. `effect="read"` lifts the
    approval unless `approval` is set. `allow` lists the tools to offer. `inject={"customer": "user"}` fills
    an argument from the run and hides it from the model. Their results are `untrusted` unless that is set to
    false. `tools` holds such settings for single tools.

    Each person gets a session or a child of their own, unless the server keeps no state or is `shared`.
    `token` may be a function of `ctx`, and with `oauth=True` each person signs in.
    """

    paths = ("cwd",)

    command: Kept[list[str] | None, Words | None] = setting(None, "The program to start, and its arguments.")
    env: Kept[dict[str, str] | None, Mapping[Variable, Word] | None] = setting(
        None, "Variables for the program."
    )
    cwd: Word | None = setting(None, "The folder that the program starts in.")
    url: Address | None = setting(None, "The address of a server that is already running.")
    token: _Token | None = setting(None, "Sent to the url as a bearer token. It may be a function of ctx.")
    oauth: Kept[OAuth | None, _OAuth | None] = setting(
        None, "True has each person sign in. A table says more."
    )
    headers: Mapping[HeaderName, HeaderValue] | None = setting(None, "Sent to the url with each request.")
    allow: Many[str] | None = setting(None, "The only tools to offer, where * stands for anything.")
    effect: Effect = setting("write", "What its tools do, which says whether one may run again.")
    approval: Approval | None = setting(
        None, "Whether a call waits for a person. By default, unless it reads."
    )
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool = setting(True, "Whether its results mark a run.")
    sends: bool | None = setting(
        None,
        "Whether its tools' arguments reach a place that the model chooses. By default, links do.",
    )
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(60.0, "The seconds that a call may take.")
    inject: Inject | None = setting(None, "Arguments to fill in from the run, and hide from the model.")
    tools: Mapping[str, _Rule] | None = setting(None, "Settings for single tools, by name.")
    connect_timeout: Seconds = setting(30.0, "The seconds that connecting may take.")
    shared: bool = setting(False, "One session or child for everyone. What it remembers, it tells to all.")
    max_sessions: Whole | None = setting(
        None, "How many may be open. By default 16 children, or 256 over HTTP."
    )
    idle_seconds: Seconds = setting(600.0, "How long a person's session stays open unused.")

    def __post_init__(self) -> None:
        check_fields(self)
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name an MCP server. Use up to 32 letters, digits, - and single _, "
                "with a letter first and no _ last."
            )
        self.address: Command | Remote
        if self.command and not self.url:
            _refuse("url", token=self.token, oauth=self.oauth, headers=self.headers)
            cwd = None if self.cwd is None else Path(self.cwd).expanduser().absolute()
            self.address = Command(self.command, self.env or {}, cwd)
        elif self.url and not self.command:
            _refuse("command", env=self.env, cwd=self.cwd)
            fixed = self.token if isinstance(self.token, str) else None
            self.address = remote_of(self.url, fixed, self.headers or {})
            self._check_credentials(self.url)
        else:
            raise ConfigError(f"The MCP server {self.name} needs either a command or a url.")
        tools = {name: stated(rule) for name, rule in (self.tools or {}).items()}
        self.rules = Rules(stated(self), self.allow, tools)

    def _check_credentials(self, url: str) -> None:
        has_header = "authorization" in map(str.lower, self.headers or ())
        if bool(self.token) + bool(self.oauth) + has_header > 1:
            raise ConfigError("Give only one of token, oauth and an Authorization header.")
        if self.is_personal and self.shared:
            raise ConfigError("A server that is called with each person's own credentials cannot be shared.")
        if self.oauth and urlsplit(url).scheme != "https" and not is_loopback(urlsplit(url).hostname or ""):
            raise ConfigError("With oauth, the url must start with https://, since tokens are sent to it.")
        if callable(self.token):
            try:
                inspect.signature(self.token).bind(None)
            except (TypeError, ValueError):
                raise ConfigError("The function for token must take one argument, ctx.") from None

    def __repr__(self) -> str:
        return f"MCP server {self.name}"

    @property
    def is_personal(self) -> bool:
        """Whether each person calls it with credentials of their own."""
        return callable(self.token) or bool(self.oauth and self.oauth.is_personal)

    @property
    def most_sessions(self) -> int:
        return self.max_sessions or (_CHILDREN if self.command else _HTTP_SESSIONS)

    @property
    def secrets(self) -> list[str]:
        return list(dict.fromkeys([*self.address.secrets, *(self.oauth.secrets if self.oauth else ())]))

    def may_offer(self, tool: str) -> bool:
        return self.is_personal and tool.startswith(f"{self.name}__")

    def account(self, vault: "Vault", tenant: str, user: str) -> "OAuthAccount":
        from rondel.mcp.oauth import OAuthAccount

        assert self.url and self.oauth
        return OAuthAccount(self.name, self.url, self.oauth, vault, tenant, user)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        if self.oauth and self.is_personal and site.vault:
            await site.vault.unlock()
        async with self._hub(site, quiet=False) as hub:
            yield hub

    async def check(self, site: Site) -> str:
        if self.is_personal:
            return "its tools are listed for each person, with their own credentials"
        async with self._hub(site, quiet=True) as hub:
            tools = await hub()
            if hub.problems:
                raise ConfigError(" ".join(hub.problems))
        return ", ".join(f"{tool.name} ({tool.effect})" for tool in tools) or "no tools"

    @contextlib.asynccontextmanager
    async def _hub(self, site: Site, *, quiet: bool) -> "AsyncIterator[Hub]":
        # The SDK takes about a second to import.
        await asyncio.to_thread(importlib.import_module, "rondel.mcp.hub")
        from rondel.mcp.hub import Hub

        hub = Hub(self, site.vault, quiet=quiet)
        try:
            yield hub
        finally:
            await hub.close()


def _refuse(needed: str, **given: object) -> None:
    for key, value in given.items():
        if value is not None:
            raise ConfigError(f"{key} is only for an MCP server with a {needed}.")
