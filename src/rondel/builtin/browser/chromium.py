"""Finds Chromium, starts it with no way out but a proxy, and keeps a bounded number of windows in it."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Coroutine, Hashable
from pathlib import Path
from typing import Any, TypeVar

from playwright.async_api import Browser, async_playwright

from rondel.builtin.browser.proxy import Proxy
from rondel.builtin.browser.window import GONE, Window, ignoring_errors, proxy_settings, reason
from rondel.builtin.http.addresses import Hosts
from rondel.common.errors import ConfigError, ToolError

T = TypeVar("T")

LAUNCH_SECONDS = 60

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome-stable", "google-chrome")
_FLAGS = (
    # A proxy sees only TCP. These end the traffic that would go round it: look-ups, QUIC and WebRTC's UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # The headless shell's spelling.
    "--no-pings",
    # Chromium would describe each form to Google, through the page's own proxy. It cannot speak FTP.
    "--autofill-server-url=ftp://nowhere.invalid/",
    "--disable-auto-reload",
)
# Chromium runs strangers' code, so it inherits no keys.
_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR")
_WINDOWS_VARIABLES = ("SYSTEMROOT", "TEMP", "TMP", "USERPROFILE", "LOCALAPPDATA", "PROGRAMFILES")


async def find(setting: str | None) -> str:
    if setting is not None:
        if found := shutil.which(Path(setting).expanduser()):
            return found
        raise ConfigError(f"The browser's executable, {setting}, is not a program that can be run.")
    if found := next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return found
    async with async_playwright() as playwright:
        if found := shutil.which(playwright.chromium.executable_path):
            return found
    raise ConfigError(
        "The browser needs Chromium. Run `apt-get install chromium` or `playwright install chromium`, "
        "or name it in the setting `executable`."
    )


class Chromium:
    """One Chromium process for all windows.

    It is started for the first, and stopped when the last has closed.
    """

    def __init__(self, executable: str, hosts: Hosts, *, max_pages: int, idle_seconds: float) -> None:
        self._executable = executable
        self._hosts = hosts
        self._max_pages = max_pages
        self._idle_seconds = idle_seconds
        self._browser: Browser | None = None
        self._running = contextlib.AsyncExitStack()
        self._lock = asyncio.Lock()
        self._shielded: set[asyncio.Task[Any]] = set()
        self._reaper = asyncio.create_task(self._reap())
        self.windows: dict[Hashable, Window] = {}

    @contextlib.asynccontextmanager
    async def window(self, owner: Hashable, *, create: bool = False) -> AsyncIterator[Window]:
        """The owner's window, for one call at a time."""
        window = self.windows.get(owner)
        if window is None or window.gone:
            if not create:
                raise ToolError(GONE)
            window = await self._shield(self._create(owner))
        window.callers += 1
        try:
            async with window.lock:
                if window.gone:
                    raise ToolError(GONE)
                yield window
        finally:
            window.callers -= 1
            window.used_at = asyncio.get_running_loop().time()

    async def version(self) -> str:
        async with self._lock:
            return (await self._started()).version

    async def aclose(self) -> None:
        self._reaper.cancel()
        await asyncio.gather(self._reaper, *self._shielded, return_exceptions=True)
        await self._stop()

    def _shield(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Completes the work even if its caller is cancelled, or a process would be left behind."""
        task = asyncio.create_task(work)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return asyncio.shield(task)

    async def _create(self, owner: Hashable) -> Window:
        async with self._lock:
            browser = await self._started()
            await self._drop([key for key, window in self.windows.items() if window.gone])
            if owner in self.windows:
                return self.windows[owner]
            if len(self.windows) >= self._max_pages:
                idle = [key for key, window in self.windows.items() if not window.callers]
                if not idle:
                    raise ToolError("The browser is busy with other conversations. Try again shortly.")
                await self._drop([min(idle, key=lambda key: self.windows[key].used_at)])
            try:
                window = await self._new_window(browser)
            except ToolError:
                await asyncio.gather(*(other.probe() for other in self.windows.values()))
                if not all(other.gone for other in self.windows.values()):
                    raise
                await self._stop()  # Chromium died unnoticed, and no window is left in it.
                window = await self._new_window(await self._started())
            self.windows[owner] = window
            return window

    async def _new_window(self, browser: Browser) -> Window:
        window = Window(self._hosts)
        try:
            await window.start(browser)
        except Exception as error:
            await window.close()
            raise ToolError(f"The browser could not open a page: {reason(error)}") from None
        return window

    async def _started(self) -> Browser:
        if self._browser and self._browser.is_connected():
            return self._browser
        await self._stop()
        root = hasattr(os, "geteuid") and os.geteuid() == 0
        try:
            # Windows have proxies of their own. This one takes what Chromium sends for itself.
            nowhere = Proxy(None)
            server = await nowhere.start()
            self._running.push_async_callback(nowhere.close)
            playwright = await async_playwright().start()
            self._running.push_async_callback(ignoring_errors, playwright.stop)
            self._browser = await playwright.chromium.launch(
                executable_path=self._executable,
                args=_FLAGS,
                ignore_default_args=["--disable-popup-blocking"],
                proxy=proxy_settings(server),
                chromium_sandbox=not root,  # As root, Chromium cannot start its sandbox.
                env={
                    name: os.environ[name] for name in _VARIABLES + _WINDOWS_VARIABLES if name in os.environ
                },
                handle_sigint=False,
                timeout=LAUNCH_SECONDS * 1000,
            )
        except Exception as error:
            await self._stop()
            hint = " Its sandbox needs user namespaces." if "sandboxing failed" in str(error).lower() else ""
            raise ToolError(f"Chromium ({self._executable}) did not start: {reason(error)}{hint}") from None
        self._running.push_async_callback(ignoring_errors, self._browser.close)
        return self._browser

    async def _reap(self) -> None:
        while True:
            await asyncio.sleep(min(self._idle_seconds / 2, 10))
            await self._shield(self._close_idle())

    async def _close_idle(self) -> None:
        async with self._lock:
            since = asyncio.get_running_loop().time() - self._idle_seconds
            unused = {key: window for key, window in self.windows.items() if not window.callers}
            await self._drop([key for key, window in unused.items() if window.gone or window.used_at < since])
            if not self.windows:
                await self._stop()

    async def _drop(self, owners: list[Hashable]) -> None:
        await asyncio.gather(*(self.windows.pop(owner).close() for owner in owners))

    async def _stop(self) -> None:
        await self._drop(list(self.windows))
        self._browser = None
        await self._running.aclose()
