"""The overview, and the totals of a run and of Spend."""

import re

import pytest
from playwright.async_api import expect

from rondel import Client, replay
from rondel.evaluation import files

from .steps import BROWSER, PHONE, button
from .test_console_text import visit
from helpers.provider import Says, calls, error, hang
from helpers.running import sql, until

pytestmark = BROWSER

MARKUP = "<img src=x class=planted> Wrong order"


def figure(page, name):
    return page.locator(".figures > div", has=page.get_by_text(name, exact=True)).locator("dd")


@pytest.mark.slow
async def test_each_figure_leads_to_its_runs_and_a_disliked_run_to_an_eval_case(
    page, enter, shop, server, db, tmp_path
):
    rondel = server.runtime
    await enter("overview")
    await expect(page.get_by_text("No runs", exact=True)).to_be_visible()
    shop.script = [calls("read_file", path="nowhere.md"), "Not there.", Says("Long.", usage=(90_000, 2_000))]
    await rondel.run("support", "Read the file")
    await rondel.run("triage", "A long one")
    await rondel.run("triage", "Break down")
    disliked = await rondel.run("triage", "Where is my parcel?")
    await rondel.feedback(disliked.id, "down", comment=MARKUP)
    Client(db).submit("retired", "Anyone there?")
    await page.reload()

    await expect(page.locator(".tiles .figure")).to_have_text(["5", "1", re.compile(r"\d"), "$0.20"])
    listed = page.get_by_role("table", name="Runs", exact=True).locator(".row-link")
    for link, messages in [
        (page.locator(".tiles .figure a").nth(1), ["Break down"]),
        (page.get_by_role("group", name="Failures").locator("a"), ["Break down"]),
        (page.get_by_role("link", name="read_file 1 error in 1 run"), ["Read the file"]),
        (page.get_by_role("link", name="1 disliked"), ["Where is my parcel?"]),
        (page.get_by_role("link", name="1 run of retired"), ["Anyone there?"]),
    ]:
        await link.click()
        await expect(listed).to_have_text(messages)
        await page.go_back()
    await expect(page.get_by_role("table", name="Costliest runs").locator(".row-link").first).to_have_text(
        "A long one"
    )
    await page.get_by_role("link", name="All runs by cost").click()
    await expect(listed.first).to_have_text("A long one")
    await page.go_back()

    await page.get_by_label("Agent", exact=True).select_option("triage")
    await expect(page.locator(".tiles .figure").first).to_have_text("3")
    await expect(page.get_by_text("No tool has failed.")).to_be_visible()
    await page.set_viewport_size(PHONE)
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    await page.get_by_role("link", name=MARKUP).click()
    feedback = page.get_by_role("region", name="Feedback")
    await expect(feedback).to_contain_text(f"Disliked by staffjust now{MARKUP}")
    async with page.expect_download() as download:
        await button(page, "Make an eval case").click()
    await (await download.value).save_as(path := tmp_path / f"{disliked.id}.yaml")
    [case] = files.read(path).cases
    assert (case.turns[0].input, case.turns[0].expect.wanted["not_equals"]) == (
        "Where is my parcel?",
        "Noted.",
    )


@pytest.mark.slow
async def test_every_count_on_the_overview_is_the_length_of_its_list(page, enter, shop, server, db):
    rondel = server.runtime
    shop.script = [calls("read_file", path="nowhere.md"), "Not there."] * 2
    for tenant in ("acme", "beta"):
        await rondel.run("support", "Read the file", tenant=tenant)
    for hours_ago, text, rating in [
        (0, "Hello", "up"),
        (3, "Break down", "down"),
        (3, "Hi", "down"),
        (40, "Hi", "up"),
    ]:
        run = await rondel.run("triage", text, tenant="acme")
        await rondel.feedback(run.id, rating)
        sql(db, "UPDATE runs SET created_at = created_at - ? WHERE id = ?", hours_ago * 3_600, run.id)
    await enter("overview?tenant=acme")
    await expect(page.locator(".tiles .figure").first).to_have_text("4")
    links = await page.locator('main a[href^="#/runs?"]').evaluate_all(
        "all => all.map((one) => [one.hash, one.title.split(': ')[1] ?? one.textContent])"
    )
    counts = {
        (address, int(found[1]))
        for address, text in links
        if (found := re.match(r"(?:.* errors? in )?(\d+)(?: (?:run|done|of|liked|disliked)|$)", text))
    }
    assert len(counts) >= 10
    for address, count in counts:
        await visit(page, server, address.removeprefix("#/"))
        await expect(page.locator(".remote :is(table, .state)")).to_be_visible()
        assert await page.locator(".row-link").count() == count, address


@pytest.mark.slow
async def test_runs_are_found_by_flag_day_words_and_id(page, enter, shop, server, db):
    shop.script = [Says("Half an", cut_off=True)]
    await server.runtime.run("triage", "A cut answer")
    old = await server.runtime.run("triage", "The blue teapot")
    sql(db, "UPDATE runs SET created_at = created_at - 86400 WHERE id = ?", old.id)
    await enter()
    for label, value, message in [
        ("Flag", "cut_off", "A cut answer"),
        ("Period", "yesterday/today", "The blue teapot"),
        ("Period", "today/", "A cut answer"),
        ("Search", "TEAPOT blue", "The blue teapot"),
        ("Search", old.id, "The blue teapot"),
    ]:
        await visit(page, server, "runs")
        control = page.get_by_label(label)
        await (control.fill(value) if label == "Search" else control.select_option(value))
        await expect(page.locator(".row-link")).to_have_text([message])


@pytest.mark.slow
async def test_a_stopped_call_is_shown_apart_from_the_bill_and_a_429_is_no_call(
    page, enter, shop, server, provider, no_backoff
):
    busy = error(429, headers={"retry-after": "0"})
    shop.script = [
        busy,
        busy,
        Says(calls=[("find_order", {"order_id": "1"})], usage=(250_000, 6_000)),
        hang(),
    ]
    run = await server.runtime.submit("support", "Hello")
    await until(lambda: len(provider.requests) == 4)
    worst = f"${(await server.runtime.cancel(run.id)).bill.unreported.usd:.2f}"

    await enter("spend")
    await expect(page.locator(".tiles dd")).to_have_text(["$0.56", "1", "256K", "0%"])
    await expect(page.get_by_text(f"Not in these figures: 1 call, at most {worst}.")).to_be_visible()
    row = page.get_by_role("table", name="Spend by agent").get_by_role("row", name="support")
    await expect(row.get_by_role("cell").nth(1)).to_have_text(f"$0.56 + at most {worst}")
    await row.get_by_role("link").click()
    await expect(page.get_by_role("table", name="Runs", exact=True)).to_contain_text(
        f"$0.56 + at most {worst}"
    )
    await page.locator(".row-link").click()
    await expect(figure(page, "Cost")).to_have_text("$0.56")
    await expect(figure(page, "No usage reported")).to_have_text(f"1 call, at most {worst}")
    await expect(
        page.get_by_text(re.compile(r"1 model call · .* · \$0.56 · no usage reported for 1"))
    ).to_be_visible()
    await page.get_by_role("link", name="Open the thread").click()
    await expect(page.locator(".turn-foot")).to_contain_text(f"$0.56 + at most {worst}")


@pytest.mark.slow
async def test_a_runs_calls_tokens_and_dollars_are_the_providers_bill(page, enter, shop, server, provider):
    rondel = server.runtime

    async def billed(started):
        before = len(provider.requests)
        run = await rondel.wait((await started).id)
        await rondel.idle()
        return run, len(provider.requests) - before

    learned = await billed(rondel.run("support", "I live in Oslo.", user="ana"))
    shop.script = [calls("support", input="Hello"), "Hello.", "{}", "{}"]
    delegated = await billed(rondel.run("desk", "Ask support"))
    forked = await billed(replay.fork(rondel, delegated[0].id, at=2))
    assert learned[1] > 1 and (delegated[1], forked[1]) == (3, 1)
    await enter()
    for run, count in (learned, delegated, forked):
        await page.goto(f"{server.url}/#/runs/{run.id}")
        await expect(figure(page, "Model calls")).to_have_text(str(count))
        await expect(figure(page, "Tokens")).to_have_text(f"{20 * count} in, {5 * count} out")
        totals = rf"{count} model calls? · \d legs? · {25 * count} tokens · \$0.000{9 * count:02} "
        await expect(page.get_by_text(re.compile(totals))).to_be_visible()
