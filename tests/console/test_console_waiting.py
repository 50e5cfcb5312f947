import threading

import pytest
from playwright.async_api import expect

from rondel import Agent
from rondel.builtin import Ask

from .conftest import in_browser
from .steps import BROWSER, button, message_box, say
from .test_console_text import SERIOUS
from helpers.provider import Raw, calls, chunk, sse
from helpers.running import until
from helpers.server import live
from helpers.waits import Work, deferring, said_to

pytestmark = BROWSER


@in_browser
async def server(provider, db):
    work, handles, gate = Work(), [], threading.Event()
    slow = Raw([gate, sse(chunk("stop", content="Built."), "[DONE]")])
    provider.play(
        calls("ask_user", question="Which database?"), calls("work"), calls("render"), slow, "Tested."
    )
    tools = [Ask(), work.tool, deferring(handles)]
    async with live([Agent("a", model=provider.model(), tools=tools, busy="steer")], db=db) as started:
        started.work, started.handles, started.gate = work, handles, gate
        yield started


@pytest.mark.slow
async def test_a_message_answers_steers_or_comes_too_late(axe, page, enter, server, provider):
    said, unread = page.locator(".said"), page.get_by_text("Not read yet")
    await enter("chat?agent=a")
    await say(page, "Build it")
    await expect(page.get_by_role("region", name="Question")).to_contain_text("Which database?")
    await say(page, "<b>SQLite</b>")
    await server.work.begun.acquire()
    await expect(said).to_have_text(["Build it", "<b>SQLite</b>"])
    await message_box(page).fill("In Go.")
    await button(page, "Steer").click()
    await expect(unread).to_be_visible()
    await page.reload()
    await expect(unread).to_be_visible()
    server.work.may_end.release()
    await expect(page.get_by_role("region", name="Work in progress")).to_contain_text("Rendering")
    await expect(unread).to_have_count(0)
    await page.evaluate(axe)
    assert await page.evaluate(SERIOUS) == []

    await server.runtime.resolve(server.handles[0], "Rendered.")
    await until(lambda: len(provider.requests) == 4)
    await say(page, "Test it.")
    await expect(unread).to_be_visible()
    server.gate.set()
    await expect(page.locator(".prose")).to_have_text(["Built.", "Tested."])
    await expect(said).to_have_text(["Build it", "<b>SQLite</b>", "In Go.", "Test it."])
    await expect(page.locator("article.turn")).to_have_count(2)
    assert said_to(provider.requests[-1].json) == ["Build it", "In Go.", "Test it."]
