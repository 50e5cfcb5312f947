"""Pausing and resuming an agent, and cancelling and retrying runs by filter."""

import asyncio
import re
import threading

import pytest
from playwright.async_api import expect

from rondel import Agent
from rondel.service.operating import sign_ins

from .steps import BROWSER, PHONE, button, say
from .test_console_text import SERIOUS
from helpers.provider import Raw, calls, chunk, sse
from helpers.server import live

pytestmark = [*BROWSER, pytest.mark.slow]


def banners(page):
    return page.locator(".warnings .notice")


def statuses(page):
    return page.get_by_role("table", name="Runs", exact=True).locator(".status")


async def test_a_pause_shows_on_every_page_and_a_resume_lets_the_run_go_on(axe, page, enter, server):
    await enter("runs")
    await page.evaluate(axe)
    await button(page, "Pause an agent").click()
    assert await page.evaluate(SERIOUS) == []
    await button(page, "Pause triage").click()
    await expect(banners(page)).to_contain_text(["triage is paused for all tenants"])
    await button(page, "Pause an agent").click()
    await expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(
        [
            "supportRuns of desk wait when they reach it.Pause",
            "triagePaused",
            "deskAlso stops support, but only in its runs.Pause",
        ]
    )
    await page.keyboard.press("Escape")

    await server.runtime.run("support", "Not held up")
    await server.runtime.submit("triage", "Held up")
    await expect(statuses(page)).to_have_text(["Paused", "Done"])
    await page.set_viewport_size(PHONE)
    assert await page.evaluate(SERIOUS) == []
    await expect(page.get_by_label("Status")).to_be_hidden()
    await button(page, "More filters").click()
    await expect(page.get_by_label("Status")).to_be_focused()
    await page.get_by_role("link", name="Overview").click()
    await page.get_by_role("link", name="Its runs wait in the queue").click()
    await expect(statuses(page)).to_have_text(["Paused"])
    await expect(page.get_by_label("Status")).to_be_visible()
    await page.get_by_role("link", name="Held up", exact=True).click()
    await expect(page.locator(".heading .status")).to_have_text("Paused")
    await expect(banners(page)).to_contain_text(["The agent 'triage' is paused."])
    await server.runtime.resume("triage")
    await expect(page.locator(".heading .status")).to_have_text("Done")
    await expect(banners(page)).to_have_count(0)


async def test_a_pause_is_resumed_for_its_own_tenant_and_only_by_whoever_may(page, enter, server):
    async def in_force():
        return [(one.agent, one.tenant) for one in await server.runtime.paused()]

    await server.runtime.pause("support")
    await enter("overview", "service", tenant="acme")
    await expect(banners(page)).to_contain_text(["Only an admin of all tenants can resume it."])
    await button(page, "Pause an agent").click()
    await button(page, "Pause triage").click()
    await expect(page.get_by_role("button", name="Resume")).to_have_accessible_name(
        "Resume triage for the tenant acme"
    )

    await enter("overview?tenant=beta")
    await button(page, "Pause an agent").click()
    await button(page, "Pause desk").click()
    await expect(banners(page)).to_have_count(3)
    assert await in_force() == [("desk", "beta"), ("support", None), ("triage", "acme")]
    for agent, whom in (("triage", "the tenant acme"), ("support", "all tenants")):
        await button(page, f"Resume {agent} for {whom}").click()
        await button(page.get_by_role("dialog", name=f"Resume {agent} for {whom}?"), "Resume").click()
        await expect(page.get_by_text(f"{agent} is resumed for {whom}.")).to_be_visible()
    assert await in_force() == [("desk", "beta")]


async def test_a_resume_for_all_says_that_a_tenants_own_pause_stays(page, enter, server):
    await server.runtime.pause("triage")
    await server.runtime.pause("triage", tenant="acme")
    await enter("overview")
    await button(page, "Resume triage for all tenants").click()
    await button(page.get_by_role("dialog"), "Resume").click()
    await expect(page.locator("#toast")).to_contain_text("except for the tenants that have a pause")
    await expect(banners(page)).to_contain_text(["triage is paused for the tenant acme"])


async def test_a_sub_agent_can_be_paused_and_its_banner_leads_to_the_runs_that_wait(page, provider, tmp_path):
    provider.play(calls("clerk", input="File it"))
    top = Agent("top", model=provider.model(), tools=[Agent("clerk", model=provider.model())])
    async with live([top], db=tmp_path / "own.db") as server:
        await page.goto(await sign_ins.new_link(server.runtime, server.url))
        await page.get_by_role("link", name="Overview").click()
        await button(page, "Pause an agent").click()
        await page.route("**/pause", lambda route: route.abort(), times=1)
        await button(page, "Pause clerk").click()
        await expect(page.get_by_role("dialog")).to_contain_text("The server cannot be reached.")
        await button(page, "Pause clerk").click()
        await expect(banners(page)).to_contain_text(["clerk is paused"])
        await server.runtime.submit("top", "Go")
        await page.get_by_role("link", name="Its runs wait in the queue").click()
        await expect(statuses(page)).to_have_text(["Paused"])


async def test_a_bulk_action_under_way_offers_no_way_back_and_its_late_failure_is_told(page, enter, server):
    held, dialog = asyncio.Queue(), page.get_by_role("dialog")
    await server.runtime.submit("triage", "Later", delay=3_600)
    await enter("runs")
    await button(page, "Cancel these").click()
    await dialog.wait_for()
    await page.route("**/v1/runs/cancel?*", lambda route: held.put_nowait(route))
    await button(dialog, "Cancel 1 run").click()
    sent = await held.get()
    await expect(button(dialog, "Go back")).to_be_disabled()
    await button(dialog, "Close").click()
    await expect(dialog).to_have_count(0)
    await sent.abort()
    await expect(page.locator("#toast")).to_contain_text("The server cannot be reached.")


async def test_the_chat_says_that_a_turn_is_paused_and_holds_no_stream_for_it(page, enter, shop, server):
    gate, streams, progress = threading.Event(), set(), page.locator(".progress .status")
    page.on("request", lambda sent: "/events" in sent.url and streams.add(sent))
    for end in ("requestfinished", "requestfailed"):
        page.on(end, lambda sent: streams.discard(sent))
    leg = {"index": 0, "id": "1", "function": {"name": "find_order", "arguments": '{"order_id": "7"}'}}
    rest = sse(chunk("tool_calls", tool_calls=[leg]), "[DONE]")
    shop.script = [Raw([sse(chunk(content="Let me look.")), gate, rest]), "It has arrived."]
    await enter("chat?agent=support", "user", user="ana")
    await say(page, "Where is it?")
    await expect(page.locator(".prose")).to_have_text("Let me look.")
    await server.runtime.pause("support")
    gate.set()
    await expect(progress).to_have_text(["Paused"])
    await expect(page.locator(".chat-title .status")).to_have_text("Paused")
    await expect(page.locator(".threads .status")).to_have_text("Paused")
    assert streams == set()

    await say(page, "Hello?")
    for _ in ("as it happens", "after a reload"):
        await expect(progress).to_have_text(["Paused", "Paused"])
        await page.reload()
    await expect(progress).to_have_count(2)
    await server.runtime.resume("support")
    await expect(page.locator(".prose")).to_have_text(["It has arrived.", "Noted."])
    await expect(progress).to_have_count(0)


async def test_only_the_runs_that_were_counted_are_cancelled(page, enter, server):
    rondel, dialog = server.runtime, page.get_by_role("dialog")

    async def queue(text, agent="triage"):
        return await rondel.submit(agent, text, delay=3_600)

    gone, _, _ = await queue("Old parcel 1"), await queue("Old parcel 2"), await queue("A letter")
    await queue("Old parcel 3", "support")
    await enter("runs")
    await button(page, "Cancel these").click()
    await expect(dialog).to_contain_text(re.compile(r"Cancel 4 runs\?.*No filter is set"))
    await button(dialog, "Go back").click()

    await page.get_by_label("Search").fill("parcel old")
    await page.get_by_label("Agent", exact=True).select_option("triage")
    await page.get_by_label("Order").select_option("cost")
    await button(page, "Cancel these").click()
    await expect(dialog).to_contain_text("Cancel 2 runs?Searchparcel oldAgenttriage")
    await queue("Old parcel 4")
    await rondel.cancel(gone.id)
    await button(dialog, "Cancel 2 runs").click()
    await expect(dialog).to_contain_text(f"Cancelled 1 run.Skipped 1 run:{gone.id} It no longer matches.")
    left = [run.input for run in await rondel.runs(status="queued")]
    assert left == ["Old parcel 4", "Old parcel 3", "A letter"]


async def test_the_failures_of_a_filter_are_retried_once(page, enter, shop, server):
    rondel = server.runtime
    for user in ("ana", "ana", "bob"):
        await rondel.run("triage", "Break down", user=user)
    await rondel.cancel((await rondel.submit("triage", "Not wanted", user="ana", delay=3_600)).id)
    shop.script = ["Mended."] * 2
    await enter("runs?user=ana&status=done", "service")
    await expect(button(page, "Pause an agent")).to_be_visible()
    await expect(page.get_by_role("button", name=re.compile("Retry these|Cancel these"))).to_have_count(0)
    await page.get_by_label("Status").select_option("")
    await button(page, "Retry these").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Retry 2 runs?UseranaStatusFailed")
    await button(page, "Retry 2 runs").click()
    await expect(statuses(page)).to_have_text(["Done", "Done", "Cancelled", "Failed", "Failed"])
    await button(page, "Retry these").click()
    await expect(page.get_by_text("No run to retry.")).to_be_visible()
    assert len(await rondel.runs()) == 6
