import pytest
from playwright.async_api import expect

from .conftest import in_browser
from .steps import BROWSER, say
from helpers.provider import calls
from helpers.server import live
from helpers.window import Works, writer, writes

pytestmark = BROWSER


@in_browser
async def server(provider, db):
    Works(provider, [calls("find_tools", query="write"), *writes(12)])
    async with live([writer(provider, tool_search=True)], db=db) as started:
        yield started


@pytest.mark.slow
async def test_the_chat_shows_a_search_and_a_compaction(page, enter):
    await enter("chat?agent=a")
    await say(page, "Go")
    for _ in ("as it runs", "after a reload"):
        await expect(page.locator(".prose")).to_have_text("Done.")
        await page.locator("summary", has_text="find_tools").click()
        await expect(page.get_by_text("You can now call: write.").first).to_be_visible()
        await page.get_by_text("Older messages left the window").click()
        await expect(page.get_by_text("The notes say heron.")).to_be_visible()
        await page.reload()
