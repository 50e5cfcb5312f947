import pytest
from playwright.async_api import expect

from rondel import File

from .steps import BROWSER, PHONE, button
from .test_console_text import SERIOUS
from helpers.provider import calls

pytestmark = BROWSER

PLANTED = "<u class=planted>77\u200b41\U000e0100</u>"


@pytest.mark.slow
async def test_a_strangers_value_is_pointed_out_and_a_standing_approval_is_held_to_it(
    axe, page, enter, shop, server
):
    shop.script = [calls("refund", order_id=PLANTED, amount=amount) for amount in (5, 6)] + ["Done."]
    letter = File(f"Refund order {PLANTED} now".encode(), "text/plain")
    run = await server.runtime.run("support", "Deal with this", user="ana", thread="t", files=[letter])

    async def examine(name):
        for size, scheme in [(PHONE, "dark"), ({"width": 1280, "height": 800}, "light")]:
            await page.set_viewport_size(size)
            await page.emulate_media(color_scheme=scheme)
            assert await page.evaluate(SERIOUS) == [], name
            assert await page.locator("html").evaluate("one => one.scrollWidth <= one.clientWidth"), name
        assert await page.locator(".planted").count() == 0, name

    await enter(f"approvals/{run.approvals[0].id}", "approver")
    await page.evaluate(axe)
    await expect(page.locator(".approval .notice")).to_contain_text("Untrusted text from an attached file")
    await expect(page.locator(".arguments > div", has_text="Order id").locator("mark")).to_have_text(
        "<u class=planted>77⟨U+200B⟩41⟨U+E0100⟩</u>"
    )
    await examine("card")
    await button(page, "Allow more…").click()
    await expect(page.get_by_label("Order id")).to_be_checked()
    await expect(page.get_by_label("Amount")).not_to_be_checked()
    await page.keyboard.press("ArrowRight")
    await expect(
        page.get_by_text("For this thread, later calls of refund with the same order_id")
    ).to_be_visible()
    await examine("form")
    await button(page, "Approve this and later calls").click()
    await expect(page.get_by_text("Approved by")).to_be_visible()
    assert (await server.runtime.wait(run.id)).status == "done"
    assert [call["amount"] for call in shop.done] == [5, 6]

    await page.goto(f"{server.url}/#/approvals?status=standing")
    await expect(page.get_by_role("list", name="Standing approvals")).to_contain_text(
        "for the thread t, only with"
    )
    await examine("list")
    await button(page, "Revoke").click()
    await expect(page.get_by_text("No standing approvals")).to_be_visible()
    assert await server.runtime.standing_approvals() == []
