import pytest
from playwright.async_api import expect

from .steps import BROWSER, button, say
from .test_console_chat import PIXEL
from helpers.provider import Says, calls
from helpers.workspaces import put

pytestmark = BROWSER

PAGE = "<svg xmlns='http://www.w3.org/2000/svg' onload='document.title=\"ran\"'/>"


@pytest.mark.slow
async def test_a_person_downloads_outputs_while_the_run_waits_and_after_it(page, enter, shop):
    put(shop.workspace, {"<b>plan.svg": PAGE, "chart.png": PIXEL, "fake.png": PAGE})
    names = ("<b>plan.svg", "chart.png", "fake.png")
    shop.script = [Says(calls=[("attach_file", {"path": name}) for name in names])]
    shop.script += [calls("refund", order_id="1042", amount=80)]
    await enter("chat?agent=support")
    await say(page, "The files, please")
    files = page.get_by_role("list", name="Files from the agent")
    await expect(files.get_by_role("listitem")).to_have_count(3)
    await button(page, "Approve").click()
    await expect(page.locator(".prose", has_text="That is settled.")).to_be_visible()

    await page.reload()
    await expect(files.get_by_role("img", name="chart.png")).to_have_js_property("naturalWidth", 1)
    for name in ("_b_plan.svg", "fake.png"):
        async with page.expect_download() as started:
            await files.get_by_role("link", name=f"{name} {len(PAGE)} bytes").click()
        download = await started.value
        assert (download.suggested_filename, (await download.path()).read_text()) == (name, PAGE)
    assert await page.title() != "ran"
