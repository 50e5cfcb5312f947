import pytest
from playwright.async_api import expect

from .steps import BROWSER, button, tab_to
from helpers.provider import Says, calls

pytestmark = BROWSER


@pytest.mark.slow
async def test_an_approval_is_edited_from_the_keyboard_alone(page, enter, shop, server):
    shop.script = [calls("find_order", order_id="1042"), calls("refund", order_id="1042", amount=80)]
    run = await server.runtime.run("support", "My teapot is broken", user="ana")
    holder = await enter("", "approver")
    await tab_to(page, page.get_by_role("link", name="refund"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("My teapot is broken")).to_be_visible()
    await expect(page.locator(".legs summary code")).to_have_text(["find_order"])
    await tab_to(page, button(page, "Edit"))
    await page.keyboard.press("Enter")

    await tab_to(page, page.get_by_label("Amount"))
    for typed, problem in [("1,5", "Amount must be a number"), ("900", "less than or equal to 500")]:
        await page.keyboard.press("ControlOrMeta+a")
        await page.keyboard.type(f"{typed}\n")
        await expect(page.get_by_role("alert")).to_contain_text(problem)
    await page.keyboard.press("ControlOrMeta+a")
    for typed, key in [("20.5", "Tab"), ("s", "Tab"), ("Goodwill", "Enter")]:
        await page.keyboard.type(typed)
        await page.keyboard.press(key)
    await expect(page.get_by_text(f"Approved with changes by {holder.key_id}.")).to_be_visible()
    await expect(page.get_by_role("group", name="Request to run refund")).to_be_focused()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert (await server.runtime.wait(run.id)).status == "done"
    assert shop.done == [{"order_id": "1042", "amount": 20.5, "method": "store credit", "note": "Goodwill"}]


@pytest.mark.slow
async def test_an_edit_leaves_the_other_arguments_exactly_as_they_were(page, enter, shop, server):
    asked = {
        "parcel": 2**53 + 1,
        "to": {"street": "Main St"},
        "labels": ["a\u202eb"],
        "letter": " One\r\nTwo\n",
    }
    shop.script = [calls("ship", **asked)]
    run = await server.runtime.run("support", "Send it", user="ana")
    await enter(f"approvals/{run.approvals[0].id}", "user", user="ana")
    await expect(page.locator(".arguments")).to_contain_text("9007199254740993")
    await expect(page.locator(".arguments")).to_contain_text("a⟨U+202E⟩b")
    await button(page, "Edit").click()
    await page.get_by_label("Floor").fill("03")
    await page.get_by_label("Express").select_option("Yes")
    await button(page, "Approve with these").click()
    await expect(page.get_by_text("Approved with changes by ana.")).to_be_visible()
    await server.runtime.wait(run.id)
    assert shop.done == [asked | {"to": {"street": "Main St", "floor": 3}, "express": True}]


@pytest.mark.slow
async def test_a_file_write_shows_its_diff(page, enter, shop, server):
    run = await server.runtime.run("support", "Change the opening hours")
    await enter(f"approvals/{run.approvals[0].id}")
    await expect(page.locator(".diff-line.removed > *")).to_have_text(["4", "", "-9 to 17"])
    await expect(page.locator(".diff-line.added > :last-child")).to_have_text(
        ["+8 to 18", "+Saturday 10 to 14"]
    )
    await button(page, "Approve").click()
    await expect(page.get_by_text("Approved by console")).to_be_visible()
    await server.runtime.wait(run.id)
    assert "8 to 18" in (shop.workspace / "notes.md").read_text()


@pytest.mark.slow
async def test_a_decision_that_comes_second_is_not_shown_as_made(page, enter, shop, server):
    shop.script = [Says(calls=[("refund", {"order_id": id, "amount": 5}) for id in ("first", "second")])]
    run = await server.runtime.run("support", "Two refunds")
    late = next(one for one in run.approvals if one.arguments["order_id"] == "first")

    async def someone_is_quicker(route):
        await server.runtime.deny(late.id, reason="A duplicate.", by="night shift")
        await route.continue_()

    await page.route(f"**/v1/approvals/{late.id}", someone_is_quicker, times=1)
    await enter(f"runs/{run.id}")
    first, second = (page.locator(".approval", has_text=f"Order id{id}") for id in ("first", "second"))
    await button(first, "Approve").click()
    await expect(first).to_contain_text("Denied by night shift.")
    await expect(page.get_by_text("your decision was not recorded")).to_be_visible()
    await button(second, "Approve").click()
    await expect(page.locator(".heading .status")).to_have_text("Done")
    assert [call["order_id"] for call in shop.done] == ["second"]


@pytest.mark.slow
async def test_an_approver_sees_the_conversation_and_then_what_the_tool_did(page, enter, shop, server):
    ana = {"user": "ana", "tenant": "acme", "thread": "t"}
    shop.script = ["Oh dear."] * 3 + ["Shall I refund **$80**?", calls("refund", order_id="1042", amount=80)]
    for said in ("It broke", "The lid", "And the spout", "What now?", "yes please"):
        run = await server.runtime.run("support", said, **ana)
    await server.runtime.run("support", "A later message", **ana)
    await enter(f"approvals/{run.approvals[0].id}?status=all", "approver", tenant="acme")
    messages = page.get_by_role("list", name="Conversation").locator(".said, .prose")
    await expect(messages).to_have_text(
        ["Oh dear.", "And the spout", "Oh dear.", "What now?", "Shall I refund $80?", "yes please"]
    )
    await button(page, "Show earlier messages").click()
    await expect(messages).to_have_count(9)
    await expect(messages.first).to_have_text("It broke")

    await button(page, "Edit").click()
    await page.get_by_label("Amount").fill("20.5")
    await button(page, "Approve with these").click()
    came = page.locator("section", has_text="What came of it")
    for _ in ("as it happens", "after a reload"):
        await expect(came.locator(".status")).to_have_text("Done")
        await expect(came.locator(".code")).to_have_text("Refunded $20.50.")
        await expect(came.locator(".prose")).to_contain_text("That is settled.")
        await expect(page.locator(".entry .tag")).to_have_text("Edited")
        await page.reload()
