"""The `browser` tools: Chromium under the same host rules as `http`, with a window for each conversation."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from rondel.builtin.http.addresses import Hosts
from rondel.builtin.http.bodies import SECONDS_TO_READ
from rondel.common.checks import Many, Seconds, Whole
from rondel.common.declare import Kept, check_fields, setting, settings
from rondel.common.errors import ConfigError, ToolError, missing_extra
from rondel.core.entries import Approver
from rondel.settings.tools.tool import Approval, Tool
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed
from rondel.settings.values.paths import PathText

if TYPE_CHECKING:
    from rondel.builtin.browser.chromium import Chromium


@settings
class Browser(Toolset):
    """Opening, reading and screenshots are reads. Clicking and typing are writes, and wait for approval.

    No rule can tell a harmless click from one that pays, and a page may send each key as it is typed.
    """

    paths = ("executable",)

    hosts: Many[str] = setting((), 'The hosts to allow, such as "*.example.com", or "*" for any public one.')
    networks: Many[str] = setting((), "The private networks that those hosts may be in.")
    executable: Kept[str | None, PathText | None] = setting(None, "The Chromium to start.")
    read_only: bool = setting(False, "Leaves out clicking and typing.")
    approval: Approval = setting(True, "Whether clicking and typing wait for a person.")
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool = setting(True, "Whether its pages mark a run.")
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(30.0, "The seconds that an action may take.")
    max_pages: Whole = setting(8, "The most conversations that have a window at once.")
    idle_seconds: Seconds = setting(900.0, "How long an unused window stays open.")

    def __post_init__(self) -> None:
        check_fields(self)
        self._hosts = Hosts(self.hosts, self.networks)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        async with self._chromium() as chromium:
            yield fixed(self._tools(chromium, site))

    async def check(self, site: Site) -> str:
        async with self._chromium() as chromium:
            tools = ", ".join(f"{tool.name} ({tool.effect})" for tool in self._tools(chromium, site))
            try:
                return f"Chromium {await chromium.version()}: {tools}"
            except ToolError as error:
                raise ConfigError(str(error)) from None

    @contextlib.asynccontextmanager
    async def _chromium(self) -> AsyncIterator["Chromium"]:
        try:
            await asyncio.to_thread(importlib.import_module, "playwright.async_api")
        except ImportError:
            raise missing_extra("The browser", "browser") from None
        from rondel.builtin.browser.chromium import Chromium, find

        executable = await find(self.executable)
        chromium = Chromium(executable, self._hosts, max_pages=self.max_pages, idle_seconds=self.idle_seconds)
        async with contextlib.aclosing(chromium):
            yield chromium

    def _tools(self, chromium: "Chromium", site: Site) -> list[Tool[..., Any]]:
        from rondel.builtin.browser.actions import GRACE_SECONDS, Browsing
        from rondel.builtin.browser.chromium import LAUNCH_SECONDS

        browsing = Browsing(chromium, self._hosts, self.timeout, site.vault)
        # A call has three steps at most. Their own deadlines come first, since they know what happened.
        timeout = LAUNCH_SECONDS + SECONDS_TO_READ + 3 * (self.timeout + GRACE_SECONDS)
        make = functools.partial(Tool, timeout=timeout, untrusted=self.untrusted, unattended=self.unattended)
        read = functools.partial(make, effect="read")
        write = functools.partial(make, approval=self.approval, approver=self.approver)
        description = (
            "Open a URL in a browser, and read the page. One page is open at a time, and it stays open for "
            f"later calls. Allowed hosts: {self._hosts}."
        )
        visit = read(browsing.open, name="browser_open", description=description)
        visit.fetches = lambda arguments: self._hosts.unlisted(arguments["url"])
        tools: list[Tool[..., Any]] = [
            visit,
            read(browsing.read, name="browser_read"),
            read(browsing.screenshot, name="browser_screenshot"),
        ]
        if not self.read_only:
            tools += [
                write(browsing.click, name="browser_click", preview=browsing.preview_click),
                write(browsing.type, name="browser_type", preview=browsing.preview_type),
            ]
        for tool in tools:
            tool.check()
        return tools
