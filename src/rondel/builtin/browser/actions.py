"""What the browser's tools do. The model reads their docstrings."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Annotated, Any

from playwright.async_api import Error, Locator
from playwright.async_api import TimeoutError as TookTooLong
from pydantic import Field

from rondel.builtin.browser.chromium import Chromium
from rondel.builtin.browser.window import GONE, Window, reason
from rondel.builtin.http.addresses import Hosts, host_and_port, parse_url
from rondel.builtin.http.bodies import document, part_of
from rondel.common import limits
from rondel.common.errors import OutcomeUnknown, RondelError, ToolError
from rondel.common.jsontext import dumps, well_formed
from rondel.core.files import File, Output
from rondel.settings.tools.tool import ToolContext
from rondel.store.access.vault import Vault

# Added to Playwright's own time-outs. After that, a page that does not respond at all is abandoned.
GRACE_SECONDS = 15

_SECONDS_TO_BE_READY = 5
_TALLEST_SCREENSHOT = 7_200  # Providers refuse an image with a side of more than 8,000 pixels.

_Shown = dict[str, Any] | Output  # A page, or a document with its scanned pages.


def _owner(ctx: ToolContext) -> Hashable:
    return ctx.tenant, ctx.agent, ctx.user, ctx.thread or ctx.run_id


class Browsing:
    def __init__(self, chromium: Chromium, hosts: Hosts, timeout: float, vault: Vault | None) -> None:
        self._chromium = chromium
        self._vault = vault
        self._hosts = hosts
        self._timeout = timeout

    async def open(self, url: str, ctx: ToolContext) -> _Shown:
        target = parse_url(url)
        self._hosts.check_name(*host_and_port(target))
        async with self._window(ctx, create=True) as window:
            async with self._watch(window):
                await window.visit(str(target), self._timeout)
            return await self._describe(window, ctx)

    async def read(self, ctx: ToolContext, offset: Annotated[int, Field(ge=0)] = 0) -> _Shown:
        """Read the open page as it is now.

        Args:
            offset: To go on with a long page, the `next_offset` of the last result.
        """
        async with self._window(ctx) as window:
            return await self._describe(window, ctx, offset)

    async def screenshot(self, ctx: ToolContext, full_page: bool = False) -> Output:
        """Take a picture of the open page.

        Args:
            full_page: Include what is below the first screen.
        """
        async with self._window(ctx) as window, self._watch(window):
            page = window.page
            clip: Any = {"x": 0, "y": 0, "width": 1280, "height": _TALLEST_SCREENSHOT} if full_page else None
            image = File(await page.screenshot(full_page=full_page, clip=clip), "image/png")
            if len(image.data) > limits.IMAGE_BYTES:
                data = await page.screenshot(full_page=full_page, clip=clip, type="jpeg", quality=50)
                image = File(data, "image/jpeg")
            return Output({"url": page.url[:2000], "title": (await page.title())[:300]}, images=[image])

    async def click(self, ref: str, ctx: ToolContext, confirm: bool = False) -> _Shown:
        """Click an element of the open page, and read the page that results.

        Args:
            ref: The reference in square brackets after the element, such as e12-4f09ab.
            confirm: Answer OK, not Cancel, if the click brings up a confirmation dialog.
        """

        async def prepare(element: Locator) -> Callable[[], Awaitable[object]]:
            await element.click(trial=True, timeout=self._ready_ms)
            return lambda: element.click(timeout=self._timeout * 1000)

        return await self._act(ctx, ref, prepare, confirm=confirm)

    async def type(self, ref: str, text: str, ctx: ToolContext, submit: bool = False) -> _Shown:
        """Replace the text in a field of the open page, or choose an option of a drop-down list.

        Args:
            ref: The reference in square brackets after the element, such as e12-4f09ab.
            text: The new text, or the option's label.
            submit: Press Enter afterwards.
        """
        text = well_formed(text)

        async def prepare(element: Locator) -> Callable[[], Awaitable[object]]:
            if not await element.is_editable(timeout=self._ready_ms):
                raise ToolError("Nothing was typed: the field is disabled or read-only.")
            options = await element.evaluate("e => e.options ? [...e.options].map(o => o.label) : null")
            if options is not None and text not in options:
                raise ToolError(f"The list has no such option. It has: {dumps(options)[:2000]}")

            async def enter() -> None:
                if options is None:
                    await element.fill(text, timeout=self._timeout * 1000)
                else:
                    await element.select_option(label=text, timeout=self._timeout * 1000)
                if submit:
                    await element.press("Enter", timeout=self._timeout * 1000)

            return enter

        return await self._act(ctx, ref, prepare)

    async def preview_click(self, ref: str, confirm: bool, ctx: ToolContext) -> str:
        return f"Click {self._label(ref, ctx)}" + (", and answer OK if it asks" if confirm else "")

    async def preview_type(self, ref: str, text: str, submit: bool, ctx: ToolContext) -> str:
        return f"Type {dumps(text)} into {self._label(ref, ctx)}" + (", and press Enter" if submit else "")

    def _label(self, ref: str, ctx: ToolContext) -> str:
        window = self._chromium.windows.get(_owner(ctx))
        if window and window.shown and (element := window.shown.elements.get(ref.strip(" []"))):
            return f"{element.label} on {window.shown.url[:500]}"
        return "an element that is not on the page"

    @property
    def _ready_ms(self) -> float:
        return min(self._timeout, _SECONDS_TO_BE_READY) * 1000

    async def _act(
        self,
        ctx: ToolContext,
        ref: str,
        prepare: Callable[[Locator], Awaitable[Callable[[], Awaitable[object]]]],
        *,
        confirm: bool = False,
    ) -> _Shown:
        """Tells the model which is true: the action did not happen, may have happened, or happened."""
        async with self._window(ctx) as window:
            async with self._watch(window):
                try:
                    action = await prepare(await window.find(ref))
                except TookTooLong:
                    raise ToolError("Nothing was done: the element is hidden, covered or disabled.") from None
            window.confirm, window.unanswered, window.file_url = confirm, None, None
            try:
                async with self._watch(window):
                    page = window.page
                    try:
                        await action()
                    except Error:
                        if window.gone or not page.is_closed():  # A pop-up may well close at a click.
                            raise
                    await window.settle()
            except ToolError as error:
                raise OutcomeUnknown(f"It may or may not have taken effect. {error}") from None
            finally:
                window.confirm = False
            if window.unanswered:
                raise OutcomeUnknown(
                    f"The page sent a request to {window.unanswered[:300]} and got no answer."
                )
            try:
                return await self._describe(window, ctx)
            except ToolError as error:
                return {"notes": [f"It was done, but the page could not be read afterwards. {error}"]}

    async def _describe(self, window: Window, ctx: ToolContext, offset: int = 0) -> _Shown:
        """The page, or the document that was opened in its place."""
        url, images = window.file_url, list[File]()
        if url is None:
            async with self._watch(window):
                return await window.describe(offset)
        if (text := window.file_text) is None:
            async with self._watch(window):
                body, media_type = await window.fetch_file(url, self._timeout)
            text, images = await document(body, media_type, (ctx.tenant, ctx.user))
            window.file_text = text
        return Output({"url": url[:2000], "status": 200} | part_of(text, offset), images=images)

    @contextlib.asynccontextmanager
    async def _window(self, ctx: ToolContext, *, create: bool = False) -> AsyncIterator[Window]:
        """The conversation's window. Its page and cookies do not outlive an erasure by any process."""
        earlier = self._chromium.windows.get(_owner(ctx))
        if earlier and self._vault and earlier.run_id not in ("", ctx.run_id):
            if await self._vault.is_erased(earlier.run_id):
                earlier.abandon()
        async with self._chromium.window(_owner(ctx), create=create) as window:
            window.run_id = ctx.run_id
            yield window

    @contextlib.asynccontextmanager
    async def _watch(self, window: Window) -> AsyncIterator[None]:
        """Whatever goes wrong in the browser comes out as a ToolError."""
        try:
            async with asyncio.timeout(self._timeout + GRACE_SECONDS):
                yield
        except TimeoutError:
            window.abandon()
            raise ToolError(
                "The page stopped responding and was closed. Start again with browser_open."
            ) from None
        except RondelError:
            raise
        except Exception as error:
            await window.probe()
            raise ToolError(GONE if window.gone else f"The browser failed: {reason(error)}") from None
