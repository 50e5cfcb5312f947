import pytest
from playwright.async_api import expect

from rondel import Agent, workflow
from rondel.testing import ScriptedModel

from .conftest import in_browser
from .steps import BROWSER, PHONE
from .test_console_text import SERIOUS
from helpers.server import live

pytestmark = BROWSER


@in_browser
async def server(db):
    writer = Agent("writer", model=ScriptedModel(["A draft."]))

    @workflow(agents=[writer])
    async def publish(flow, input):
        await flow.gather(flow.run(writer, "Write a draft."), flow.sleep(3600))

    async with live([publish], db=db) as started:
        yield started


@pytest.mark.slow
async def test_a_workflows_chart_shows_its_sleep_and_leads_to_its_agents_chart(axe, page, enter, server):
    run = await server.runtime.run("publish", "June's letter")
    await enter(f"runs/{run.id}")
    sleep = page.get_by_role("button", name="Sleep, sleeps until")
    await expect(sleep).to_be_visible()
    await page.set_viewport_size({**PHONE, "height": 2_000})
    await expect(sleep).to_be_in_viewport(ratio=1)
    await expect(page.get_by_text("It sleeps until")).to_be_visible()
    await page.evaluate(axe)
    assert await page.evaluate(SERIOUS) == []
    await page.get_by_role("link", name="Chart of writer").click()
    await expect(page.get_by_role("heading", name="Write a draft.")).to_be_visible()
    await expect(page.locator("[data-node=breaker]")).to_be_visible()
