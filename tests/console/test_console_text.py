"""Text stays text, pages fit a phone, and axe-core finds nothing serious."""

from urllib.parse import quote

import pytest
from playwright.async_api import expect

from rondel import File

from .steps import BROWSER, PHONE, button
from helpers.provider import Says, calls
from helpers.running import sql

pytestmark = BROWSER

MARKUP = '"><img src=x class=planted onerror=alert(1)></svg><u class=planted>' + "W" * 60
# Preloading would copy the style sheets inline, which the policy forbids.
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"], preload: false })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""


async def visit(page, server, address):
    await page.goto(f"{server.url}/#/nowhere")
    await expect(page.get_by_text("There is no such page")).to_be_visible()
    await page.goto(f"{server.url}/#/{address}")
    await expect(page.locator(".loading, .state.failed, h1:text('Not found')")).to_have_count(0)


@pytest.mark.slow
async def test_markup_in_every_field_stays_text_and_fits_a_phone(page, enter, shop, server, db):
    rondel, who = server.runtime, {"user": MARKUP, "tenant": MARKUP, "thread": MARKUP}
    person = {"user": MARKUP, "tenant": MARKUP}
    await rondel.memory.add([{"text": MARKUP, "id": MARKUP}], **person)
    await rondel.memory.set_profile({MARKUP[:64]: MARKUP}, **person)
    legs = [("find_order", {"order_id": MARKUP}), (MARKUP, {MARKUP: MARKUP})]
    write = calls("write_file", path="<u class=planted>.md", content=f"{MARKUP}\n{MARKUP}\n")
    shop.script = [Says(calls=legs), calls("refund", order_id=MARKUP, amount=1), write, f"{MARKUP} [T1]"]
    shop.script.append(calls("edit_file", path="notes.md", old_text="noon", new_text=MARKUP))
    done = await rondel.run("support", MARKUP, files=[File(b"x", "text/plain", name=MARKUP)], **who)
    denied = await rondel.deny(done.approvals[0].id, reason=MARKUP, by=MARKUP)
    await rondel.approve((await rondel.wait(done.id)).approvals[0].id)
    assert (await rondel.wait(done.id)).changes
    waiting = await rondel.run("support", MARKUP, **who)
    sql(db, "INSERT INTO inbox (agent, input) VALUES (?, ?)", MARKUP, MARKUP)
    await rondel.triggers.catch_up()

    async def check(place):
        await expect(page.locator("main, dialog").last).to_contain_text("<img src=x", use_inner_text=False)
        assert await page.locator(".planted").count() == 0, place
        widths = "all => all.filter((one) => one.scrollWidth > one.clientWidth).length"
        assert await page.locator("html, .transcript, dialog").evaluate_all(widths) == 0, place

    await page.set_viewport_size(PHONE)
    await enter()
    named = f"user={(encoded := quote(MARKUP, safe=''))}&tenant={encoded}"
    for address in [
        *("approvals?status=all", f"approvals/{denied.id}", f"approvals/{waiting.approvals[0].id}"),
        *(
            "runs",
            f"runs/{done.id}?node=trigger",
            "spend",
            "triggers",
            f"memory?{named}",
            f"chat?agent={encoded}",
        ),
        f"chat/{encoded}?agent=support&{named}",
    ]:
        await visit(page, server, address)
        await check(address)
    await button(page, "Tool calls").click()
    await expect(page.locator(".legs summary")).to_have_count(5)
    for leg in await page.locator(".legs summary").all():
        await leg.click()
    for name in ("Edit", "Source T1"):
        await button(page, name).click()
        await check(name)


@pytest.mark.slow
async def test_markdown_has_no_raw_html_remote_image_or_script_link(page, enter, shop, server):
    shop.script = [
        "<div>**Bold** &amp; `<b>&amp;`</div>\n\n![Logo](https://images.example/a.png) "
        "[Run](javascript:alert(1)) [Here](v1/me) [Docs](https://docs.example/?a=1&b=2)\n\n"
        "3. Third\n   - [x] Nested\n\n```\n<i>code</i>\n```",
        "> " * 10_000 + "Deep",
    ]
    for text in ("One", "Two"):
        await server.runtime.run("triage", text, thread="t")
    await enter("chat/t?agent=triage")
    prose = page.locator(".prose").first
    await expect(prose.locator("p").first).to_have_text("<div>Bold & <b>&amp;</div>")
    await expect(prose.locator("strong")).to_have_text("Bold")
    await expect(prose.locator("ol[start='3'] ul li")).to_have_text("☑ Nested")
    await expect(prose.locator("pre")).to_have_text("<i>code</i>")
    await expect(prose.locator("img, b, i")).to_have_count(0)
    links = await prose.locator("a").evaluate_all("all => all.map((a) => [a.textContent, a.href])")
    assert links == [
        ["Image: Logo", "https://images.example/a.png"],
        ["Docs", "https://docs.example/?a=1&b=2"],
    ]
    await expect(page.locator(".prose").last).to_contain_text("Deep")


@pytest.mark.slow
async def test_a_cited_marker_is_a_link_in_every_form_that_counts(page, enter):
    forms = [
        "[K1]",
        "[K1, M2]",
        "\u3010K1\u3011",
        "\uff3b\uff2b\uff11\uff3d",
        "\u3014K1\u3015",
        "[^K1]",
        "[[K1]]",
    ]
    forms += ["\u3010K1\u2020T4\u3011", "\\[K1\\]", "[**K1**]", "(K1)", "[Source: K1]", "[k1]"]
    others = ["(K9)", "`[K1]`", "[K1](https://docs.example)", "\\[K9\\]"]
    await enter()
    shown = await page.evaluate(
        """async (texts) => {
            const main = document.querySelector("script[type=module]").src;
            const { markdown } = await import(new URL("ui/markdown.js", main));
            const cite = (marker) => ["K1", "M2"].includes(marker) && `<${marker}>`;
            return texts.map((text) => markdown(`Open ${text}.`, cite)[0].textContent);
        }""",
        forms + others,
    )
    assert shown == [
        f"Open {text}." for text in ["<K1>", "<K1><M2>", *["<K1>"] * 11, "(K9)", "[K1]", "K1", "[K9]"]
    ]


@pytest.mark.slow
async def test_axe_finds_nothing_serious(axe, page, enter, server):
    rondel, found = server.runtime, []
    await rondel.memory.add([{"text": "I keep bees"}], user="ana")
    await rondel.memory.set_profile({"name": "Ana"}, user="ana")
    for text in (
        "Break down",
        "Order 1042 arrived damaged. Are damaged goods refunded?",
        "New opening hours",
    ):
        run = await rondel.run("support", text, user="ana", thread="t")

    async def examine(place):
        """Once on a wide screen in light, and once on a phone in dark."""
        for size, scheme in [(PHONE, "dark"), ({"width": 1280, "height": 800}, "light")]:
            await page.set_viewport_size(size)
            await page.emulate_media(color_scheme=scheme)
            found.extend(f"{place}, {scheme}: {one}" for one in await page.evaluate(SERIOUS))

    await page.goto(server.url)
    await page.get_by_label("API key").wait_for()
    await page.evaluate(axe)
    await examine("sign-in")
    await enter()
    for address in [
        *(f"approvals/{run.approvals[0].id}", "runs", f"runs/{run.id}?node=model", "spend", "triggers"),
        *("overview", "memory?user=ana", "chat/t?agent=support&user=ana"),
    ]:
        await visit(page, server, address)
        await examine(address)
    await button(page, "Edit").click()
    await examine("the form")
    await page.get_by_role("button", name="Account").click()
    await examine("a dialog")
    assert found == []
