import pytest
from playwright.async_api import expect

from rondel import Agent, tool
from rondel.core.waits.pauses import Pause

from .conftest import in_browser
from .steps import BROWSER, button, say
from .test_console_text import SERIOUS
from helpers.provider import calls
from helpers.server import live

pytestmark = BROWSER

FIELDS = {
    "seats": {"type": "integer", "title": "Seats", "maximum": 9},
    "class": {"type": "string", "enum": ["1", "2"], "enumNames": ["First", "Second"], "default": "2"},
}


@tool(effect="read")
def ask(kind: str) -> str:
    """Ask the person."""
    if kind == "form":
        raise Pause("question", "<b>How many?</b>", schema={"type": "object", "properties": FIELDS})
    if kind == "choice":
        raise Pause("question", "Which day?", choices=["Monday", "Friday"])
    raise Pause("sign_in", "Sign in to crm to go on.", "start", url="http://127.0.0.1/oauth/start/1/2")


@in_browser
async def server(provider, db):
    steps = iter([*(calls("ask", kind=kind) for kind in ("form", "choice", "link")), "All done."])
    provider.answer = lambda request: next(steps)
    async with live([Agent("a", model=provider.model(), tools=[ask])], db=db) as started:
        yield started


@pytest.mark.slow
async def test_questions_and_a_sign_in_are_settled_in_the_chat(axe, page, enter, server):
    await enter("chat?agent=a")
    await page.evaluate(axe)
    await say(page, "Book a train")
    await expect(page.get_by_role("region", name="Question")).to_contain_text("<b>How many?</b>")
    assert await page.evaluate(SERIOUS) == []
    await page.get_by_label("Seats").fill("12")
    await button(page, "Answer").click()
    await expect(page.get_by_text("greater than the maximum")).to_be_visible()
    await page.get_by_label("Seats").fill("2")
    await button(page, "Answer").click()
    await button(page, "Friday").click()
    await expect(page.get_by_role("link", name="Sign in")).to_have_attribute(
        "href", "http://127.0.0.1/oauth/start/1/2"
    )
    await button(page, "Decline").click()
    await expect(page.locator(".prose")).to_have_text("All done.")
    [run] = await server.runtime.runs()
    answers = [
        one.data["answer"] for one in await server.runtime.journal(run.id) if one.type == "leg.resumed"
    ]
    assert answers == [{"seats": 2, "class": "2"}, "Friday", None]
