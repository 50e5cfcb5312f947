"""What every list does, shown on those of runs, approvals and deliveries."""

import re

import pytest
from playwright.async_api import expect

from rondel.service.work import JOB_KINDS
from rondel.settings.delivery import targets
from rondel.store.work import deliveries

from .steps import BROWSER, button
from helpers.provider import Says
from helpers.running import sql, until

pytestmark = [*BROWSER, pytest.mark.slow]

UNDER_POINTER = "([x, y]) => document.elementFromPoint(x, y).closest('tr, li')?.textContent"


async def point_at(page, target):
    await target.hover()
    box = await target.bounding_box()
    return [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]


async def test_a_list_stays_live_and_steady_after_show_more_and_back_keeps_its_place(page, enter, server):
    async def queue(text):
        return await server.runtime.submit("triage", text, delay=3_600)

    for number in range(60):
        await queue(f"Parcel {number}.")
    await enter("runs")
    await page.get_by_label("Status").select_option("queued")
    await page.get_by_label("Search").fill("parcel")
    await expect(page).to_have_url(re.compile("q=parcel"))
    await expect(page.locator("[aria-busy], .loading")).to_have_count(0)
    rows = page.locator("tbody tr")
    await button(page, "Show more").click()
    await expect(rows).to_have_count(60)

    aimed = page.get_by_role("link", name="Parcel 12.")
    spot = await point_at(page, aimed)
    await queue("Parcel 60.")
    await expect(rows).to_have_count(61)
    assert "Parcel 12." in await page.evaluate(UNDER_POINTER, spot)

    for go_back in (page.go_back, page.locator("a.back").click):
        top = await page.evaluate("scrollY")
        await page.mouse.click(*spot)
        await expect(page.get_by_role("heading", level=1)).to_have_text("Parcel 12.")
        await go_back()
        await expect(rows).to_have_count(61)
        await expect(page.get_by_label("Search")).to_have_value("parcel")
        await expect(page.get_by_label("Status")).to_have_value("queued")
        await page.wait_for_function("top => top > 0 && scrollY === top", arg=top)
    await page.get_by_role("link", name="Runs", exact=True).click()
    await expect(page.get_by_label("Search")).to_have_value("")
    await expect(rows).to_have_count(50)


async def test_a_new_request_moves_no_row_of_a_short_list_from_under_the_pointer(page, enter, server):
    first = await server.runtime.run("support", "Please refund it", user="ana")
    await server.runtime.run("support", "Please refund it", user="bob")
    await enter("approvals")
    rows = page.locator(".entries li")
    spot = await point_at(page, rows.filter(has_text="bob"))
    await server.runtime.run("support", "Please refund it", user="cleo")
    await server.runtime.cancel(first.id)
    await expect(rows).to_contain_text(["cleo", "bob"])
    assert "bob" in await page.evaluate(UNDER_POINTER, spot)
    await expect(rows.first).to_be_in_viewport()


async def test_a_new_request_appears_after_show_more(page, enter, shop, server):
    shop.script = [Says(calls=[("refund", {"order_id": "1", "amount": n}) for n in range(1, 18)])] * 3
    for _ in range(3):
        await server.runtime.run("support", "Refund them all")
    await enter("approvals")
    rows = page.locator(".entries li")
    await button(page, "Show more").click()
    await expect(rows).to_have_count(51)
    await server.runtime.run("support", "Please refund it", user="cleo")
    await expect(rows).to_have_count(52)
    await expect(rows.first).to_contain_text("cleo")


async def test_a_double_click_sends_one_delivery_again(page, enter, server, db, monkeypatch):
    monkeypatch.setitem(JOB_KINDS, deliveries.KIND, JOB_KINDS[deliveries.KIND]._replace(waits=()))
    tries, resent = [], []

    async def crm(run, ctx):
        tries.append(run.id)
        if tries.count(run.id) == 1:
            raise RuntimeError("The CRM is down.")

    server.runtime.agents["triage"].deliver = targets([crm])
    for _ in range(2):
        await server.runtime.run("triage", "Hello")
    await until(lambda: len(sql(db, "SELECT 1 FROM jobs WHERE status = 'failed'")) == 2)
    page.on("request", lambda sent: sent.method == "POST" and "resend" in sent.url and resent.append(sent))
    await enter("triggers")
    again = button(page, "Send again")
    await point_at(page, again.first)
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.get_by_text("The CRM is down.")).to_have_count(1)
    # The second click, with the other row's button where the first one was.
    await point_at(page, again)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await page.evaluate("fetch('healthz')")
    assert len(resent) == 1
    await again.click()
    await expect(page.get_by_text("Nothing is left to deliver.")).to_be_visible()
