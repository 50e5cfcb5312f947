import os
import shutil
from pathlib import Path

import pytest
import pytest_asyncio

from rondel.service.operating import sign_ins

from .shop import Shop
from helpers.server import live

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
# Without these, Chromium calls its maker's servers as it starts.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WAIT_MS = 60_000

in_browser = pytest_asyncio.fixture(loop_scope="package")


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def browser():
    """One window for all the tests, since each new one costs a second."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=WAIT_MS)
    async with async_playwright() as playwright:
        started = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        context = await started.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        context.set_default_timeout(WAIT_MS)
        await context.new_page()
        yield context
        await started.close()


@pytest.fixture
def axe():
    if not AXE.exists():
        (pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip)("axe-core is missing. Run: npm ci")
    return AXE.read_text(encoding="utf-8")


@pytest.fixture
def shop(provider, tmp_path):
    return Shop(provider, tmp_path)


@in_browser
async def server(shop, db):
    async with live(shop.agents, db=db, triggers=shop.triggers) as started:
        yield started


@in_browser
async def page(browser, server):
    """Its test fails on a script error, a breach of the policy, or a request to any other host."""
    opened, faults = await browser.new_page(), []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    opened.on("console", logged)
    opened.on("pageerror", faults.append)
    opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
    yield opened
    await opened.close()
    await browser.clear_cookies()
    assert faults == []


@pytest.fixture
def enter(page, server):
    """Signs in and opens an address: with the one-time link, or given a role, with a key."""

    async def enter(address="", role=None, **whose):
        if role:
            holder = await server.client(role, **whose)
            await page.goto(f"{server.url}/#/{address}")
            await page.get_by_label("API key").fill(holder.key)
            await page.keyboard.press("Enter")
            await page.get_by_role("navigation", name="Pages").wait_for()
            return holder
        await page.goto(await sign_ins.new_link(server.runtime, server.url))
        await page.get_by_role("navigation", name="Pages").wait_for()
        await page.goto(f"{server.url}/#/{address}")

    return enter
