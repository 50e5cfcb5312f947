import re

import pytest
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from rondel.server.listener import HttpListener, bind
from rondel.service.operating import sign_ins
from rondel.service.work import JOB_KINDS
from rondel.settings.delivery import targets
from rondel.store.access import keys
from rondel.store.work import deliveries

from .steps import BROWSER, button, message_box, say, tab_to
from helpers.provider import Raw, chunk, sse
from helpers.running import sql, until

pytestmark = BROWSER

EVERY_PAGE = ["Chat", "Approvals", "Overview", "Runs", "Spend", "Triggers", "Memory"]


def pages(page):
    return page.get_by_role("navigation", name="Pages").get_by_role("link")


async def sign_out(page):
    await page.get_by_role("button", name="Account").click()
    await button(page, "Sign out").click()
    await expect(page.get_by_label("API key")).to_be_focused()


@pytest.mark.slow
async def test_a_link_says_whom_it_left_signed_in(page, enter, server):
    used = await sign_ins.new_link(server.runtime, server.url)
    await server.using().post("/console/session", json={"token": used.partition("token=")[2]})
    await enter("", "user", user="ana", tenant="acme")
    for fresh_page in (False, True):
        if fresh_page:
            await page.goto("about:blank")
        await page.goto(used)
        await expect(page.get_by_role("dialog")).to_contain_text(
            re.compile(r"This link has been used.*still signed in as ana at acme \(user\)")
        )
        await button(page, "Stay signed in").click()
    await page.goto(await sign_ins.new_link(server.runtime, server.url))
    await expect(page.get_by_text("You are now signed in as console (admin).")).to_be_visible()


@pytest.mark.slow
async def test_a_link_works_once_under_a_prefix_and_leaves_no_trace(page, server):
    outer, asked = Starlette(routes=[Mount("/my agents", server.app)]), []
    outer.state.api = server.api
    page.on("request", lambda request: asked.append(request.url))
    with bind("127.0.0.1", 0) as bound:
        await (listener := HttpListener(outer, bound)).start()
        try:
            link = await sign_ins.new_link(server.runtime, base := f"{listener.url}/my%20agents")
            await page.goto(link)
            await say(page, "Hello")
            await expect(page.locator(".prose")).to_have_text("Noted.")
            await page.get_by_role("link", name="Flow chart").click()
            await expect(page.get_by_role("group", name="Flow chart")).to_be_visible()
            assert [cookie["path"] for cookie in await page.context.cookies()] == ["/my%20agents/"]
            assert await page.evaluate("document.cookie") == ""
            await page.go_back()
            await sign_out(page)
            assert await page.context.cookies() == []
            await page.goto(link)
            await expect(page.get_by_text("This link has been used")).to_be_visible()
            assert "token" not in page.url
        finally:
            await listener.close()
    assert all(url.startswith(f"{base}/") and "token" not in url for url in asked)


@pytest.mark.slow
async def test_each_role_gets_its_own_pages_and_none_is_refused(page, enter, server):
    run = await server.runtime.run("support", "Please refund it", user="ana")
    refused = []
    page.on("response", lambda answer: answer.status in (403, 404) and refused.append(answer.url))
    for role, names in {
        "service": EVERY_PAGE,
        "approver": ["Approvals", "Runs"],
        "user": ["Chat", "Approvals", "Runs", "Spend", "Memory"],
    }.items():
        await enter(f"runs/{run.id}?node=model", role, user="ana" if role == "user" else None)
        await expect(page.get_by_role("region", name="Details")).to_contain_text("Model")
        await expect(page.locator(".approval")).to_be_visible()
        await expect(button(page, "Exact prompt")).to_have_count(0)
        await expect(button(page, "Approve")).to_have_count(int(role == "approver"))
        await expect(pages(page).locator("> span:first-of-type")).to_have_text(names)
        for name in names:
            await pages(page).filter(has_text=name).click()
            await expect(page).to_have_title(f"{name} · Rondel")
            await expect(page.locator(".loading, .state.failed")).to_have_count(0)
        await sign_out(page)
    assert refused == []


@pytest.mark.slow
async def test_a_revoked_key_ends_the_session_on_screen(page, enter, server):
    holder = await enter("spend", "service")
    await server.runtime._db.write(keys.revoke, holder.key_id)
    await page.evaluate("location.hash = '#/runs'")
    await expect(page.get_by_text("Your session has ended.")).to_be_visible()
    await page.get_by_label("API key").fill(holder.key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("This key is unknown, or has been revoked.")).to_be_visible()


@pytest.mark.slow
async def test_a_deep_link_keeps_the_chart_as_it_was_left(page, enter, server):
    run = await server.runtime.run("support", "Where is order 1042?")
    await enter(f"runs/{run.id}?view=ring&node=model&from=gate&to=commit", "admin")
    await expect(page.locator("[data-view=ring]")).to_have_attribute("aria-pressed", "true")
    await expect(page.get_by_label("From")).to_have_value("gate")
    await button(page, "Exact prompt").click()
    await expect(page.get_by_role("region", name="Details")).to_contain_text("Where is order 1042?")

    await page.get_by_role("slider", name="Step").fill("5")
    await expect(page).to_have_url(re.compile("step=5"))
    address = page.url
    await page.reload()
    await expect(page.get_by_role("slider", name="Step")).to_have_value("5")
    await expect(page.get_by_role("region", name="Details")).to_contain_text("Model")
    assert page.url == address and "view=ring&node=model&from=gate&to=commit" in address


@pytest.mark.slow
async def test_a_runs_page_follows_it_live_and_can_cancel_it(page, enter, shop, server):
    run = await server.runtime.submit("triage", "Tell me slowly")
    await enter(f"runs/{run.id}")
    await expect(page.locator(".rc-caption")).to_contain_text("live")
    shop.go_on.set()
    await expect(page.get_by_role("group", name="Flow chart")).to_contain_text("the second half.")
    await expect(page.locator(".heading .status")).to_have_text("Done")

    waiting = await server.runtime.run("support", "Please refund it")
    await page.goto(f"{server.url}/#/runs/{waiting.id}")
    await button(page, "Cancel the run").click()
    await button(page, "End the run").click()
    await expect(page.locator(".heading .status")).to_have_text("Cancelled")
    await expect(page.locator(".approval")).to_have_count(0)


@pytest.mark.slow
async def test_runs_are_filtered_and_searched_and_a_failed_load_is_retried(page, enter, server):
    for agent, text, user in [
        ("triage", "Apples", "ana"),
        ("triage", "Break down", "bob"),
        ("support", "Pears", "bob"),
    ]:
        await server.runtime.run(agent, text, user=user)
    await page.route("**/v1/runs", lambda route: route.abort())
    await enter("runs")
    await expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    await page.unroute("**/v1/runs")
    await button(page, "Try again").dispatch_event("click")
    rows = page.locator(".row-link")
    await expect(rows).to_have_text(["Pears", "Break down", "Apples"])
    await page.get_by_label("User").fill("bob")
    await page.get_by_label("Status").select_option("Done")
    await expect(rows).to_have_text(["Pears"])
    await page.reload()
    await expect(rows).to_have_text(["Pears"])
    await page.get_by_label("Search").fill("apple")
    await expect(page.get_by_text("No run matches")).to_be_visible()
    await page.get_by_label("User").clear()
    await expect(rows).to_have_text(["Apples"])


@pytest.mark.slow
async def test_spend_adds_up_with_the_cache_hit_rate(page, enter, shop, server):
    for user, cached in [("ana", 0), ("bob", 15_000)]:
        usage = {
            "prompt_tokens": 20_000,
            "completion_tokens": 1_000,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        shop.script = [Raw(sse(chunk("stop", content="Yes."), {"choices": [], "usage": usage}))]
        await server.runtime.run("triage", "Hello", user=user)
    await enter("spend")
    await expect(page.locator(".tiles dd")).to_have_text(["$0.10", "2", "42,000", "38%"])
    bob = page.get_by_role("table", name="Spend by user").get_by_role("row", name="bob")
    await expect(bob.get_by_role("cell")).to_have_text(["bob", "$0.05", "1", "20,000", "1,000", "75%"])


@pytest.mark.slow
async def test_triggers_show_ticks_and_rejects_and_resend_a_failed_delivery(
    page, enter, server, db, monkeypatch
):
    monkeypatch.setitem(JOB_KINDS, deliveries.KIND, JOB_KINDS[deliveries.KIND]._replace(waits=()))
    tries = []

    async def crm(run, ctx):
        tries.append(run.id)
        if len(tries) == 1:
            raise RuntimeError("The CRM is down.")

    server.runtime.agents["triage"].deliver = targets([crm])
    await server.runtime.run("triage", "Hello")
    await until(lambda: sql(db, "SELECT 1 FROM jobs WHERE status = 'failed'"))
    sql(db, "INSERT INTO inbox (agent, input, context) VALUES ('triage', 'Ticket 88', '{oops')")
    await server.runtime.triggers.catch_up()
    await enter("triggers")
    await expect(page.locator(".card", has_text="new-year").get_by_role("listitem").first).to_contain_text(
        re.compile(r"Jan 1, \d+, 3:00")
    )
    await expect(page.get_by_text(f"{server.url}/hooks/issues")).to_be_visible()
    await expect(page.get_by_text("context is not valid JSON")).to_be_visible()
    await expect(page.get_by_text("The CRM is down.")).to_be_visible()
    await button(page, "Send again").click()
    await expect(page.get_by_text("Nothing is left to deliver.")).to_be_visible()
    assert len(tries) == 2


@pytest.mark.slow
async def test_a_person_corrects_and_deletes_a_memory(page, enter, server):
    memory = server.runtime.memory
    await memory.add([{"text": "I keep bees", "id": "a/b?c"}, {"text": "I live in Porto"}], user="ana")
    await memory.add([{"text": "I collect stamps"}], user="bob")
    await memory.set_profile({"segment": "business"}, user="ana")
    await enter("memory", "user", user="ana")
    rows = page.get_by_role("list", name="Memories").get_by_role("listitem")
    await expect(rows).to_have_count(2)
    await expect(page.get_by_text("business")).to_be_visible()
    await expect(button(page, "Edit segment")).to_have_count(0)
    await expect(page.get_by_text("They trust it, so you cannot change it here.")).to_be_visible()

    await button(rows.filter(has_text="Porto"), "Correct").click()
    await page.get_by_role("textbox", name="Fact").fill("I live in Lisbon")
    await button(page, "Save").click()
    await expect(rows.filter(has_text="Lisbon")).to_be_visible()

    await tab_to(page, button(rows.filter(has_text="bees"), "Delete"))
    await page.keyboard.press("Enter")
    await expect(button(page, "Cancel")).to_be_focused()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(rows).to_have_count(1)
    assert [item.text for item in await memory.list(user="ana")] == ["I live in Lisbon"]

    await pages(page).filter(has_text="Chat").click()
    await message_box(page).fill("A private draft")
    await sign_out(page)
    assert "private" not in await page.evaluate("JSON.stringify([sessionStorage, localStorage])")


@pytest.mark.slow
async def test_an_admin_adds_to_a_memory_searches_it_and_edits_the_profile(page, enter, server):
    memory = server.runtime.memory
    await memory.add([{"text": "I keep bees"}], user="ana", tenant="acme")
    await enter("memory")
    await page.get_by_label("User").fill("ana")
    await page.get_by_label("Tenant").fill("acme")
    await button(page, "Show").click()
    await button(page, "Add a fact").click()
    await page.get_by_role("textbox", name="Fact").fill("I drive a van")
    await button(page, "Add").click()
    await expect(page.get_by_role("list", name="Memories")).to_contain_text("I drive a van")
    await page.get_by_label("Search memories").fill("bees")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("list", name="Best matches").get_by_role("listitem").first).to_contain_text(
        "bees"
    )

    await button(page, "Add an entry").click()
    await page.get_by_label("Name").fill("segment")
    await page.get_by_label("Value").fill("business")
    await button(page, "Add").click()
    await button(page, "Edit segment").click()
    assert await memory.profile(user="ana", tenant="acme") == {"segment": "business"}
    await page.get_by_role("textbox", name="Segment").clear()
    await button(page, "Save").click()
    await expect(page.get_by_text("The profile is empty.")).to_be_visible()
