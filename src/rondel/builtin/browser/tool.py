"""The `browser` tools: Chromium under the same host rules as `http`, with a window for each conversation."""

import asyncio
import contextlib
import functools
import importlib
import os
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from rondel.builtin.http.addresses import Hosts
from rondel.common import checks
from rondel.common.errors import ConfigError, ToolError, missing_extra
from rondel.core.entries import Approver
from rondel.settings.tools.tool import Approval, Tool
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed

if TYPE_CHECKING:
    from rondel.builtin.browser.chromium import Chromium


class Browser(Toolset):
    """Opening, reading and screenshots are reads. Clicking and typing are writes, and wait for approval.

    No rule can tell a harmless click from one that pays, and a page may send each key as it is typed.
    """

    paths = ("executable",)

    def __init__(
        self,
        *,
        hosts: Sequence[str] = (),
        networks: Sequence[str] = (),
        executable: str | os.PathLike[str] | None = None,
        read_only: bool = False,
        approval: Approval = True,
        approver: Approver = "staff",
        timeout: float = 30,
        max_pages: int = 8,
        idle_seconds: float = 900,
    ) -> None:
        self._hosts = Hosts(hosts, networks)
        if isinstance(executable, os.PathLike):
            executable = os.fspath(executable)
        self._executable = None if executable is None else checks.text("executable", executable)
        self._read_only = checks.flag("read_only", read_only)
        self._approval = approval
        self._approver = approver
        self._timeout = checks.seconds("timeout", timeout)
        self._max_pages = checks.whole("max_pages", max_pages)
        self._idle_seconds = checks.seconds("idle_seconds", idle_seconds)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        async with self._chromium() as chromium:
            yield fixed(self._tools(chromium))

    async def check(self, site: Site) -> str:
        async with self._chromium() as chromium:
            tools = ", ".join(f"{tool.name} ({tool.effect})" for tool in self._tools(chromium))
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

        executable = await find(self._executable)
        chromium = Chromium(
            executable, self._hosts, max_pages=self._max_pages, idle_seconds=self._idle_seconds
        )
        async with contextlib.aclosing(chromium):
            yield chromium

    def _tools(self, chromium: "Chromium") -> list[Tool[..., Any]]:
        from rondel.builtin.browser.actions import GRACE_SECONDS, Browsing
        from rondel.builtin.browser.chromium import LAUNCH_SECONDS

        browsing = Browsing(chromium, self._hosts, self._timeout)
        # A call has three steps at most. Their own deadlines come first, since they know what happened.
        timeout = LAUNCH_SECONDS + 3 * (self._timeout + GRACE_SECONDS)
        read = functools.partial(Tool, effect="read", timeout=timeout)
        write = functools.partial(Tool, approval=self._approval, approver=self._approver, timeout=timeout)
        description = (
            "Open a URL in a browser, and read the page. One page is open at a time, and it stays open for "
            f"later calls. Allowed hosts: {self._hosts}."
        )
        tools: list[Tool[..., Any]] = [
            read(browsing.open, name="browser_open", description=description),
            read(browsing.read, name="browser_read"),
            read(browsing.screenshot, name="browser_screenshot"),
        ]
        if not self._read_only:
            tools += [
                write(browsing.click, name="browser_click", preview=browsing.preview_click),
                write(browsing.type, name="browser_type", preview=browsing.preview_type),
            ]
        for tool in tools:
            tool.check()
        return tools
