"""One conversation's part of the browser: its own cookies, storage, proxy and page."""

import asyncio
import contextlib
import re
import secrets
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from playwright.async_api import (
    Browser,
    BrowserContext,
    Dialog,
    Error,
    Locator,
    Page,
    ProxySettings,
    Request,
    Response,
)
from playwright.async_api import TimeoutError as TookTooLong

from rondel.builtin.browser.outline import Outline
from rondel.builtin.browser.proxy import Proxy
from rondel.builtin.http.addresses import Hosts, Refused, authority, host_and_port, parse_url
from rondel.builtin.http.bodies import is_document, part_of
from rondel.builtin.http.exchange import exchange
from rondel.common.errors import OutcomeUnknown, ToolError

GONE = (
    "No page is open. If there was one, it is gone, with its cookies and all that was typed: the browser "
    "restarted, or closed it while it was idle. Start again with browser_open."
)

_MOST_TABS = 4
_FILE_BYTES = 20_000_000
_DOCUMENT_NAME = re.compile(r"\.(pdf|docx|xlsx?|pptx|od[tsp]|rtf)\b", re.IGNORECASE)
_MOST_NOTES = 10
_DEPTH = 100  # Chromium fails to hand over a much deeper tree.
_QUIET_SECONDS = 0.25
_SETTLE_SECONDS = 3
_FRAME_SECONDS = 3
_CLOSE_SECONDS = 10


def proxy_settings(server: str) -> ProxySettings:
    # Chromium goes round a proxy for loopback and link-local addresses unless it is told not to.
    return {"server": server, "bypass": "<-loopback>"}


def reason(error: BaseException) -> str:
    """The first line of one of Playwright's errors, without the name of its method."""
    line = re.sub(r"^\w+\.\w+: (Error: )?", "", str(error).strip().partition("\n")[0])
    return (line[:300] or "it took too long").rstrip(".") + "."


async def ignoring_errors(work: Callable[[], Awaitable[object]]) -> None:
    """Closes something that may have crashed or hung.

    With its driver dead, Playwright raises bare Exceptions.
    """
    with contextlib.suppress(Exception):
        await asyncio.wait_for(work(), _CLOSE_SECONDS)


class Window:
    def __init__(self, hosts: Hosts) -> None:
        self.lock = asyncio.Lock()
        self.callers = 0
        self.run_id = ""  # The latest run that used it, by which an erasure is noticed.
        self.used_at = asyncio.get_running_loop().time()
        self.shown: Outline | None = None
        self.confirm = False  # How to answer a dialog.
        self.unanswered: str | None = None  # The URL of a write whose connection dropped.
        self.file_url: str | None = None  # Set while a document, such as a PDF, stands in for the page.
        self.file_text: str | None = None
        self._hosts = hosts
        self._proxy = Proxy(hosts)
        self._context: BrowserContext | None = None
        self._tabs: list[Page] = []
        self._documents: dict[Page, str] = {}
        self._statuses: dict[Page, int] = {}
        self._loading: set[Request] = set()
        self._last_activity_at = 0.0
        self._failed_url = ""
        self._user_agent = ""
        self._error_page_due = False
        self._notes: list[str] = []
        self._broken = False

    async def start(self, browser: Browser) -> None:
        proxy = proxy_settings(await self._proxy.start())
        async with asyncio.timeout(60):
            self._context = context = await browser.new_context(
                proxy=proxy, accept_downloads=False, service_workers="block"
            )
            context.set_default_timeout(0)  # Each call has one deadline over all its steps.
            context.on("page", self._opened)
            context.on("close", self.abandon)
            context.on("dialog", self._asked)
            context.on("request", self._requested)
            context.on("response", self._answered)
            context.on("requestfinished", self._ended)
            context.on("requestfailed", self._failed)
            await context.new_page()

    async def close(self) -> None:
        self.abandon()
        await self._proxy.close()
        if self._context:
            await ignoring_errors(self._context.close)

    def abandon(self, _: object = None) -> None:
        self._broken = True

    async def probe(self) -> None:
        """Finds out whether Playwright's driver has died. No event tells of that, so it is sent a call."""
        try:
            if self._context and not self.gone:
                await asyncio.wait_for(self._context.cookies(), _CLOSE_SECONDS)
        except Exception:
            self.abandon()

    @property
    def gone(self) -> bool:
        return self._broken or not self._tabs

    @property
    def page(self) -> Page:
        """The newest tab. When a pop-up closes, its opener is the page again."""
        if self.gone:
            raise ToolError(GONE)
        return self._tabs[-1]

    async def visit(self, url: str, seconds: float) -> None:
        self._proxy.failures.clear()
        self._failed_url, self.file_url = "", None
        try:
            try:
                await self.page.goto(url, wait_until="domcontentloaded", timeout=seconds * 1000)
            except Error as error:
                if 'another navigation to "chrome-error:' not in str(error):
                    raise
                # The error page of the visit before this one came late.
                await self.page.goto(url, wait_until="domcontentloaded", timeout=seconds * 1000)
        except Error as error:
            if self.file_url:
                return
            if "Download is starting" in str(error):
                raise ToolError("The URL is a file to download, and downloads are refused.") from None
            await self.probe()
            await self.settle()
            why = self.failure_of(self._failed_url) or reason(error)
            if "HTTP_RESPONSE_CODE" in str(error) and not self.gone:
                why = f"The server answered {self._statuses.get(self.page)}, with nothing to show."
            self._proxy.failures.clear()
            raise ToolError(GONE if self.gone else f"The page did not open. {why}") from None
        await self.settle()

    async def fetch_file(self, url: str, seconds: float) -> tuple[bytes, str]:
        """A document's bytes and type.

        Chromium does not hand them over, so they are fetched again with its cookies.
        """
        assert self._context
        cookies = "; ".join(f"{one['name']}={one['value']}" for one in await self._context.cookies(url))
        try:
            response = await exchange(
                "GET",
                parse_url(url),
                {"user-agent": self._user_agent} | ({"cookie": cookies} if cookies else {}),
                None,
                hosts=self._hosts,
                tls=await asyncio.to_thread(ssl.create_default_context),
                deadline=asyncio.get_running_loop().time() + seconds,
                max_bytes=_FILE_BYTES,
            )
        except OutcomeUnknown as error:
            raise ToolError(str(error)) from None  # A read changes nothing, answered or not.
        if response.problem or response.status != 200:
            raise ToolError(response.problem or f"Asked for the file, the server answered {response.status}.")
        return response.body, response.media_type

    async def settle(self) -> None:
        """Waits for the requests that a load or a click has set off, though not for ever."""
        clock = asyncio.get_running_loop().time
        started = self._last_activity_at = clock()
        while clock() - started < _SETTLE_SECONDS and not self.gone:
            if (
                not (self._loading or self._error_page_due)
                and clock() - self._last_activity_at >= _QUIET_SECONDS
            ):
                return
            await asyncio.sleep(0.05)
        if self._loading:
            self._note("The page is still waiting for a response. Read it again to see what comes of that.")
        # A request that is still open may be a stream or a long poll, so it is not waited for again.
        self._error_page_due = False
        self._loading.clear()

    def failure_of(self, url: str) -> ToolError | None:
        """Why the proxy made no connection for this URL, if it made none."""
        with contextlib.suppress(Refused):
            return self._proxy.failures.get(authority(*host_and_port(parse_url(url))))
        return None

    async def describe(self, offset: int = 0) -> dict[str, Any]:
        page = self.page
        self.shown = outline = await self._outline()
        result: dict[str, Any] = {"url": outline.url[:2000], "title": (await page.title())[:300]}
        if outline.url.startswith("chrome-error:"):
            result = {"url": self._failed_url[:2000]}
            self._note(f"The page did not load. {self.failure_of(self._failed_url) or ''}".strip())
        elif page in self._statuses:
            result["status"] = self._statuses[page]
        if blocked := [host for host, why in self._proxy.failures.items() if isinstance(why, Refused)]:
            result["blocked"] = sorted(blocked)
        if self._notes:
            result["notes"], self._notes = self._notes, []
        self._proxy.failures.clear()
        return result | part_of(outline.text, offset)

    async def find(self, ref: str) -> Locator:
        """Looks at the page as it is now, which may be long after the model saw it."""
        element = (await self._outline()).elements.get(ref.strip(" []"))
        if element is None:
            raise ToolError(
                f"The page has no element {ref[:50]!r}, or it has changed since it was read. "
                "Call browser_read, and use a reference from its result."
            )
        return self.page.locator(element.selector)

    async def _outline(self) -> Outline:
        page = self.page
        # A frame that never loads is waited for until the time-out, and then left out.
        seconds = _FRAME_SECONDS
        while True:
            try:
                tree = await page.aria_snapshot_json(
                    mode="ai", depth=_DEPTH, boxes=True, timeout=seconds * 1000
                )
                break
            except TookTooLong:
                seconds *= 2
        url, document = page.url, self._documents.get(page, "")
        base = url
        with contextlib.suppress(Error):  # The page may be leaving just now.
            base = str(await page.evaluate("document.baseURI"))
        return await asyncio.to_thread(Outline, tree, url=url, base=base, document=document)

    def _note(self, text: str) -> None:
        if len(self._notes) < _MOST_NOTES:
            self._notes.append(text)

    def _opened(self, page: Page) -> Awaitable[None] | None:
        self._tabs.append(page)
        self._loaded(page)
        page.on("domcontentloaded", self._loaded)
        page.on("close", self._closed)
        page.on("crash", self.abandon)
        page.on("download", lambda _: self._note("A download was refused."))
        return ignoring_errors(self._tabs.pop(0).close) if len(self._tabs) > _MOST_TABS else None

    def _loaded(self, page: Page) -> None:
        self._documents[page] = secrets.token_hex(8)
        self._error_page_due = False
        self._last_activity_at = asyncio.get_running_loop().time()

    def _closed(self, page: Page) -> None:
        self._tabs = [tab for tab in self._tabs if tab is not page]
        self._documents.pop(page, None)
        self._statuses.pop(page, None)

    async def _asked(self, dialog: Dialog) -> None:
        if dialog.type == "beforeunload":
            return await ignoring_errors(dialog.accept)
        answer = "" if dialog.type == "alert" else " and was told " + ("OK" if self.confirm else "Cancel")
        self._note(f"The page showed the dialog {dialog.message[:300]!r}{answer}.")
        await ignoring_errors(dialog.accept if self.confirm else dialog.dismiss)

    def _requested(self, request: Request) -> None:
        self._loading.add(request)

    def _answered(self, response: Response) -> None:
        if page := _page_of(response.request):
            self._statuses[page] = response.status
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            named = f"{response.url.partition('?')[0]} {response.headers.get('content-disposition', '')}"
            is_file = is_document(media_type) or (
                "octet-stream" in media_type and _DOCUMENT_NAME.search(named)
            )
            readable = is_file and response.status == 200 and response.request.method == "GET"
            self.file_url, self.file_text = response.url if readable else None, None
            self._user_agent = response.request.headers.get("user-agent", "rondel")

    def _ended(self, request: Request) -> None:
        self._loading.discard(request)
        self._last_activity_at = asyncio.get_running_loop().time()

    def _failed(self, request: Request) -> None:
        self._ended(request)
        if _page_of(request):
            self._failed_url = request.url
            self._error_page_due = "ABORTED" not in (request.failure or "")
        # An aborted request is one that the page itself gave up, as it does with beacons when it leaves.
        dropped = not re.search("ABORTED|SOCKS|BLOCKED|CERT|UNSAFE|ERR_FAILED", request.failure or "")
        if dropped and request.method not in ("GET", "HEAD", "OPTIONS"):
            self.unanswered = request.url


def _page_of(request: Request) -> Page | None:
    """The tab that this request loads a new document into."""
    with contextlib.suppress(Error):  # A pop-up's first request has no frame yet.
        if request.is_navigation_request() and request.frame.parent_frame is None:
            return request.frame.page
    return None
