import base64
import re

import pytest
from playwright.async_api import expect

from rondel.server.listener import HttpListener, bind

from .steps import BROWSER, PHONE, button, message_box, say
from helpers.provider import calls, error

pytestmark = BROWSER

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.mark.slow
async def test_a_reload_or_a_restart_in_mid_answer_loses_nothing(page, enter, shop, server):
    await enter("chat?agent=triage")
    await say(page, "Tell me slowly")
    answer = page.locator(".prose")
    await expect(answer).to_have_text("The first half, and then")
    await message_box(page).fill("An unsent thought")

    await page.reload()
    await expect(answer).to_have_text("The first half, and then")
    await expect(message_box(page)).to_have_value("An unsent thought")

    await server.listener.close()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    await expect(page.get_by_text("No connection.")).to_be_visible()
    warning, below = [await page.locator(part).bounding_box() for part in (".offline", "main")]
    assert warning["y"] + warning["height"] <= below["y"]
    with bind("127.0.0.1", int(server.url.rpartition(":")[2])) as bound:
        await (again := HttpListener(server.app, bound)).start()
        try:
            await expect(page.get_by_text("Writing")).to_be_visible()
            await expect(answer).to_have_text("The first half, and then")
            shop.go_on.set()
            await expect(answer).to_have_text("The first half, and then the second half.")
            await expect(page.get_by_text("No connection.")).to_be_hidden()
        finally:
            await again.close()
    assert len(shop.model.asked()) == len(await server.runtime.runs()) == 1


@pytest.mark.slow
async def test_stop_and_retry_with_attached_files(page, enter, shop, server):
    await enter("chat?agent=triage&user=ana&tenant=acme")
    await page.locator("input[type=file]").set_input_files(
        [
            {"name": "receipt.txt", "mimeType": "text/plain", "buffer": "Paid 80 €".encode()},
            {"name": "photo.png", "mimeType": "image/png", "buffer": PIXEL},
            {"name": "poster.png", "mimeType": "image/png", "buffer": PIXEL + bytes(5_000_000)},
        ]
    )
    await expect(page.get_by_role("alert")).to_have_text("poster.png is over 5 MB. Scale it down.")
    await say(page, "Read these slowly")
    await expect(page.get_by_text("The first half")).to_be_visible()
    await expect(page.get_by_role("img", name="photo.png")).to_have_js_property("naturalWidth", 1)
    await button(page, "Stop").click()
    await expect(page.get_by_text("Stopped before the answer was finished.")).to_be_visible()

    shop.go_on.set()
    await button(page, "Retry").click()
    await expect(page.get_by_text("the second half.").first).to_be_visible()
    second, first = await server.runtime.runs(user="ana", tenant="acme")
    assert (first.status, second.thread, second.input) == ("cancelled", first.thread, first.input)
    kept = [await server.runtime.file(second.id, file["id"]) for file in second.files]
    assert [(one.name, one.data) for one in kept] == [
        ("receipt.txt", "Paid 80 €".encode()),
        ("photo.png", PIXEL),
    ]


@pytest.mark.slow
async def test_retry_goes_on_once_and_an_approver_sees_what_a_failed_turn_did(page, enter, shop, server):
    await enter("chat?agent=support")
    shop.script = [calls("refund", order_id="1042", amount=80), error(400, "The model is switched off.")]
    await say(page, "Money back")
    await button(page, "Approve").click()
    await expect(button(page, "Retry")).to_be_visible()

    await say(page, "Please refund it")
    await expect(page.get_by_role("group", name="Already done")).to_contain_text(
        re.compile("refund went.*1042", re.S)
    )
    await button(page, "Deny").click()
    await button(page, "Deny the request").click()
    await expect(page.locator(".prose", has_text="That is settled.")).to_have_count(1)

    await button(page, "Retry").evaluate("retry => [1, 2, 3].forEach(() => retry.click())")
    for _ in range(2):
        await expect(page.locator(".prose", has_text="That is settled.")).to_have_count(2)
        await expect(page.get_by_text("Tried again: Money back")).to_be_visible()
        await expect(page.locator(".asked")).to_have_count(2)
        await expect(button(page, "Retry")).to_have_count(0)
        await page.reload()
    assert (len(shop.done), len(await server.runtime.runs())) == (1, 3)


@pytest.mark.slow
async def test_legs_show_and_citations_open_their_source(page, enter):
    await enter()
    await say(page, "Order 1042 arrived damaged. Are damaged goods refunded?")
    await expect(page.locator(".legs summary")).to_contain_text(re.compile("find_order.*1042.*Done"))
    await expect(page.get_by_role("cell", name="Stoneware teapot")).to_be_visible()
    for marker, text in [("K1", "A photo is enough"), ("T1", '"delivered"')]:
        await button(page, f"Source {marker}").click()
        await expect(page.get_by_role("dialog")).to_contain_text(text)
        await page.keyboard.press("Escape")
        await expect(button(page, f"Source {marker}")).to_be_focused()


@pytest.mark.slow
async def test_a_denial_leads_to_a_revision_which_is_approved(page, enter, shop):
    await enter()
    await say(page, "Please refund my teapot")
    card = page.get_by_role("group", name="Request to run refund").last
    await expect(card).to_contain_text("Amount80")
    await page.reload()
    await button(card, "Deny").click()
    await card.get_by_label("Reason").fill("Refund at most 30.")
    await button(card, "Deny the request").click()
    await expect(card).to_contain_text("Amount30")
    assert shop.done == []
    await button(card, "Approve").click()
    await expect(page.locator(".prose")).to_contain_text("Refunded $30.00.")
    await expect(page.locator(".legs .status")).to_have_text(["Denied", "Done"])
    assert [call["amount"] for call in shop.done] == [30]


@pytest.mark.slow
async def test_a_reminder_arrives_in_an_open_chat_and_is_told_from_a_message(page, enter, server):
    await enter("chat", "user", user="ana")
    await say(page, "Hello")
    await expect(page.locator(".prose")).to_have_text("Noted.")
    [first] = await server.runtime.runs()
    await server.runtime.schedule("support", "Stretch", at=first.created_at, user="ana", thread=first.thread)
    await expect(page.locator(".turns")).to_contain_text(
        re.compile(r"Reminder\s*Stretch.*Noted", re.S), timeout=30_000
    )


@pytest.mark.slow
async def test_on_a_phone_a_user_waits_for_staff_and_sees_the_changes(page, enter, shop, server):
    await server.runtime.run("support", "An older thread", user="ana")
    await server.runtime.run("support", "Somebody else's thread", user="bob")
    await page.set_viewport_size(PHONE)
    await enter("chat", "user", user="ana")
    await say(page, "Change the opening hours")
    await expect(page.get_by_text("Waiting for a member of staff to decide.")).to_be_in_viewport()
    await expect(button(page, "Approve")).to_have_count(0)

    [approval] = await server.runtime.approvals()
    await server.runtime.approve(approval.id)
    await expect(page.get_by_role("list", name="Changes")).to_have_text("Modifiednotes.md")
    await button(page, "Threads").click()
    await expect(page.locator(".threads .entry-text")).to_have_text(
        ["Change the opening hours", "An older thread"]
    )
    await page.get_by_role("link", name="An older thread").click()
    await expect(page.locator(".prose")).to_have_text("Noted.")


@pytest.mark.slow
async def test_a_long_thread_opens_at_its_end_and_pages_back(page, enter, shop, server):
    shop.script = [calls("missing_tool"), "Noted."]
    for number in range(22):
        await server.runtime.run("triage", f"Message {number}.", thread="a/b ?#%")
    await enter()
    await page.get_by_role("link", name="Message 0.").click()
    await expect(page.get_by_text("Message 21.")).to_be_in_viewport()
    await button(page, "Show earlier messages").click()
    await expect(page.locator(".said")).to_have_text([f"Message {number}." for number in range(22)])
    await button(page, "Tool calls").click()
    await expect(page.locator(".legs summary")).to_contain_text("missing_tool")


@pytest.mark.slow
async def test_a_chosen_agent_and_user_with_a_sub_agent_and_a_json_answer(page, enter, shop, server):
    shop.script = [
        calls("support", input="Refund it"),
        calls("refund", order_id="7", amount=5),
        "Paid.",
        '{"ok": true}',
    ]
    await enter("chat", "service", tenant="acme")
    await button(page, "Change").click()
    await page.get_by_label("Agent").select_option("desk")
    await page.get_by_label("User").fill("ana")
    await button(page, "Start").click()
    await expect(page.get_by_text("Talk to desk")).to_be_visible()
    await say(page, "Settle order 7")
    await expect(page.get_by_text("Waiting for a member of staff")).to_be_visible()
    [approval] = await server.runtime.approvals(user="ana", tenant="acme")
    await server.runtime.approve(approval.id)
    await expect(page.locator(".reply .code")).to_have_text('{ "ok": true }')
    await expect(page.locator(".legs summary")).to_contain_text(re.compile("^support.*Done$"))
    await page.locator(".legs summary").click()
    await page.get_by_role("link", name="Open its run").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Refund it")
