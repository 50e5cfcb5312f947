"""The chat says what is so while a provider fails, a reply is lost, or a person takes their time."""

import asyncio
import re
import threading

import pytest
from playwright.async_api import expect

from rondel import Agent, tool
from rondel.builtin import Ask

from .conftest import in_browser
from .steps import BROWSER, PHONE, button, message_box, say
from .test_console_text import SERIOUS
from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.server import live

pytestmark = [*BROWSER, pytest.mark.slow]


@tool(approval=True)
def refund(amount: float, order: str = "1042") -> str:
    """Send money back."""
    return f"Refunded {amount:g}."


@in_browser
async def server(provider, db):
    agents = [
        Agent("a", model=provider.model(), tools=[refund, Ask()], public=True),
        Agent("hasty", model=provider.model(), tools=[refund, Ask()], approval_seconds=0.05),
        Agent("boss", model=provider.model(), tools=["agent:a"]),
    ]
    async with live(agents, db=db) as started:
        yield started


def held(gate, first="", rest="Done."):
    return Raw([sse(chunk(content=first)), gate, sse(chunk("stop", content=rest), "[DONE]")])


async def lose_the_reply(route):
    await route.fetch()
    await route.abort()


@pytest.mark.parametrize("role", ["user", "service"])
async def test_a_rate_limit_and_a_hang_are_told_to_all_and_explained_to_staff(
    page, enter, server, provider, role
):
    progress, gate = page.locator(".progress").last, threading.Event()
    provider.answer = lambda request: error(429, "The quota is used up.", {"retry-after": "1"})
    holder = await enter("chat?agent=a", role, **({"user": "ana"} if role == "user" else {}))
    await say(page, "Hello")
    for _ in ("as it happens", "after a reload"):
        await expect(progress).to_contain_text("Waiting and trying again")
        told = await progress.inner_text()
        assert ("The quota is used up." in told, "stand-in" in told) == (role != "user",) * 2
        await page.reload()
    provider.play("Hello to you.", held(gate))
    await expect(page.locator(".prose")).to_have_text("Hello to you.")
    [run] = await server.runtime.runs()
    journal = (await holder.get(f"/v1/runs/{run.id}/journal")).json()["items"]
    failed = next(one for one in journal if one["type"] == "model.failed")
    assert failed.get("status") == (None if role == "user" else 429)

    await say(page, "Are you there?")
    await expect(progress).to_contain_text(re.compile("Still waiting.*It tries again"))
    assert ("stand-in was asked" in await progress.inner_text()) == (role != "user")
    gate.set()
    await expect(page.locator(".prose").last).to_have_text("Done.")
    await expect(progress).to_be_hidden()


async def test_staff_are_told_what_holds_a_sub_agent_up(page, enter, provider):
    script = iter([calls("a", input="Look it up")])
    provider.answer = lambda request: next(script, error(429, "The quota is used up.", {"retry-after": "2"}))
    await enter("chat?agent=boss")
    await say(page, "Go")
    await expect(page.locator(".progress")).to_contain_text(re.compile("In a: .*The quota is used up."))
    await button(page, "Stop").click()
    await expect(button(page, "Retry")).to_be_visible()


async def test_a_message_is_stored_once_whatever_becomes_of_its_reply(page, enter, server, provider):
    said, box, never = page.locator(".said"), message_box(page), asyncio.Event()
    provider.answer = lambda request: "Noted."
    await enter("chat?agent=a")

    # The reply is lost, and so is every look at the thread until after a reload.
    await page.route("**/v1/runs", lose_the_reply, times=1)
    await page.route("**/turns?*", lambda route: route.abort())
    await say(page, "yes")
    await expect(page.get_by_role("alert")).to_contain_text("it will not be answered twice")
    await page.route("**/v1/runs", lose_the_reply, times=1)
    async with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        await say(page, "yes ")
    await page.reload()
    await expect(box).to_have_value("yes ")
    await page.unroute("**/turns?*")
    await expect(said).to_have_text(["yes"])
    await expect(box).to_have_value("")

    # One that never arrived is not taken for the same words above it.
    await page.route("**/v1/runs", lambda route: route.abort(), times=1)
    await say(page, "yes")
    await expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    await expect(box).to_have_value("yes")
    await page.route("**/v1/runs", lose_the_reply, times=1)
    await button(page, "Send").click()
    await expect(box).to_have_value("")
    await expect(page.get_by_role("alert")).to_be_empty()

    async def withhold_the_reply(route):
        await route.fetch()
        await never.wait()
        await route.abort()

    await page.route("**/v1/runs", withhold_the_reply, times=1)
    await say(page, "and then")
    await expect(box).to_have_value("")
    await say(page, "the end")
    await expect(page.locator(".prose")).to_have_count(4)
    async with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        never.set()
    await page.reload()
    await expect(said).to_have_text(["yes", "yes", "and then", "the end"])
    assert len(await server.runtime.runs()) == 4


async def test_stop_keeps_what_was_written_and_retry_keeps_the_draft(page, enter, server, provider):
    prose, gate = page.locator(".prose"), threading.Event()
    provider.play(held(gate, "The first half, and then "), Says("A whole answer, but", cut_off=True))
    await enter("chat?agent=a", "user", user="ana")
    await say(page, "Tell me")
    await expect(prose).to_have_text("The first half, and then")
    await message_box(page).fill("A draft")
    await button(page, "Stop").click()
    for _ in ("at once", "after a reload"):
        await expect(page.get_by_text("Stopped before the answer was finished.")).to_be_visible()
        await expect(prose).to_have_text("The first half, and then")
        await page.reload()
    gate.set()

    await page.route("**/retry", lose_the_reply, times=1)
    await button(page, "Retry").click()
    await expect(page.locator(".turn").last).to_contain_text("This answer was cut off")
    await expect(page.locator("#toast")).to_be_empty()
    await page.reload()
    await expect(prose).to_have_text(["The first half, and then", "A whole answer, but"])
    await expect(message_box(page)).to_have_value("A draft")


async def test_a_leg_shows_each_decision_as_it_is_made(page, enter, server, provider):
    states, asks = page.locator(".legs .status"), [("refund", {"amount": n}) for n in (80, 5, 6)]
    provider.play(Says(calls=asks), calls("ask_user", question="More?"), calls("refund", amount=7))
    await enter("chat?agent=a")
    await say(page, "Refund them")
    first, second, third = (page.locator(".approval", has_text=f"Amount{n}") for n in (80, 5, 6))
    await button(first, "Edit").click()
    await page.get_by_label("Amount").fill("20.5")
    await page.route("**/v1/approvals/*", lose_the_reply, times=1)
    await button(page, "Approve with these").click()
    await expect(first).to_contain_text("Approved with changes")
    await expect(page.locator("#toast")).to_be_empty()
    await button(second, "Deny").click()
    await button(second, "Deny the request").click()
    for _ in ("at once", "after a reload"):
        await expect(states).to_have_text(["Approved", "Denied", "Needs approval"])
        await expect(page.locator(".legs summary").first).to_contain_text("amount: 80 → 20.5Edited")
        await page.reload()

    await button(third, "Approve").click()
    await expect(states).to_have_text(["Done", "Denied", "Done", "Needs an answer"])
    await page.get_by_label("Your answer").fill("Half a thought")
    await page.reload()
    await expect(page.get_by_label("Your answer")).to_have_value("Half a thought")
    await button(page, "Decline").click()
    await expect(states).to_have_text(["Done", "Denied", "Done", "Declined", "Needs approval"])
    await button(page, "Stop waiting").click()
    await expect(states.last).to_have_text("Not decided")
    await expect(page.locator(".legs summary").first).to_contain_text("amount: 80 → 20.5Edited")


async def test_what_nobody_answered_in_time_has_expired(page, enter, provider):
    provider.play(calls("refund", amount=80), calls("ask_user", question="Still there?"), "Nobody came.")
    await enter("chat?agent=hasty")
    await say(page, "Refund it")
    await expect(page.locator(".prose")).to_have_text("Nobody came.")
    await expect(page.locator(".legs .status")).to_have_text(["Expired", "Expired"])


@pytest.mark.parametrize("away", [False, True])
async def test_a_late_answer_is_pointed_out_with_the_edit_behind_it(page, enter, server, provider, away):
    provider.play(calls("refund", amount=80), "A long answer.\n\n" * 40, "You get 20.50 back.")
    late, answer = button(page, "New answer above"), page.locator(".prose", has_text="You get 20.50")
    await page.set_viewport_size(PHONE)
    await enter("chat?agent=a", "user", user="ana")
    await say(page, "Refund it")
    await expect(page.get_by_text("Waiting for a member of staff")).to_be_visible()
    await say(page, "And meanwhile?")
    await expect(page.get_by_text("A long answer.").nth(39)).to_be_in_viewport()
    if away:
        await page.get_by_role("link", name="Runs").click()
    [approval] = await server.runtime.approvals()
    await server.runtime.approve(approval.id, arguments={"amount": 20.5})
    await server.runtime.wait(approval.run_id)
    if away:
        await page.go_back()
    await expect(late).to_be_in_viewport()
    await expect(answer).not_to_be_in_viewport()
    await late.click()
    await expect(answer).to_be_in_viewport()
    await expect(late).to_have_count(0)
    await expect(page.locator(".legs summary")).to_contain_text("amount: 80 → 20.5Edited")


async def test_an_answer_is_rated_and_commented_on(axe, page, enter, server, provider):
    async def stored():
        [run] = await server.runtime.runs()
        return next(((one.rating, one.comment) for one in run.feedback), None)

    up, down, comment = (
        button(page, "Good answer"),
        button(page, "Bad answer"),
        page.get_by_label("Comment ("),
    )
    provider.play("Tuesday.")
    await enter("chat?agent=a", "user", user="ana")
    await say(page, "When?")
    await down.click()
    await comment.fill("<b>It came on Friday.</b>")
    assert await stored() == ("down", None)
    await page.reload()
    await expect(comment).to_have_value("<b>It came on Friday.</b>")
    await page.evaluate(axe)
    assert await page.evaluate(SERIOUS) == []
    await button(page, "Send the comment").click()
    await expect(down).to_be_focused()
    await page.reload()
    await expect(page.locator(".comment blockquote")).to_have_text("<b>It came on Friday.</b>")
    await expect(down).to_have_attribute("aria-pressed", "true")
    await up.click()
    await expect(down).to_have_attribute("aria-pressed", "false")
    assert await stored() == ("up", "<b>It came on Friday.</b>")
    await up.click()
    await expect(up).to_have_attribute("aria-pressed", "false")
    assert await stored() is None


async def test_staff_rate_an_answer_beside_its_user(page, enter, server, provider):
    provider.play("Tuesday.")
    run = await server.runtime.run("a", "When?", user="ana", thread="t")
    await server.runtime.feedback(run.id, "up", comment="Thanks", user="ana")
    await enter("chat/t?agent=a&user=ana")
    await expect(button(page, "Good answer")).to_have_attribute("aria-pressed", "false")
    await button(page, "Bad answer").click()
    await page.get_by_label("Comment (").fill("It was Friday.")
    await button(page, "Send the comment").click()
    await expect(page.locator(".comment blockquote")).to_have_text("It was Friday.")
    await page.get_by_role("link", name="Flow chart").click()
    await expect(page.get_by_role("region", name="Feedback").locator("> div")).to_have_text(
        [re.compile("Liked by its user.*Thanks"), re.compile("Disliked by staff.*It was Friday")]
    )
