"""The player in real Chromium: as modules under a strict policy, and as an exported file."""

import functools
import json
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from rondel import Runtime
from rondel.testing import call
from rondel.trace import requests
from rondel.trace.chart import files

from .runs import MARKUP, find, recorded, scripted, with_markup

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.asyncio(loop_scope="module")]

AXE = Path(__file__).parents[3] / "node_modules/axe-core/axe.min.js"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAGE = """<!doctype html><html lang="en"><title>Chart</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'self'; require-trusted-types-for 'script'">
<link rel="icon" href="index.html"><link rel="stylesheet" href="chart.css">
<main><h1>Chart</h1><div id="chart"></div></main>"""
MOUNT = """async ([chart, state]) => {
  const { mountChart } = await import("./player.js");
  window.player = mountChart(document.getElementById("chart"), {
    chart: JSON.parse(chart), state, onState: (state) => { window.told = state; }, runLink: (id) => `#${id}`,
    loadPrompt: async () => { throw new Error("Only an admin may."); },
  });
}"""
SPILLS = """() => [...document.querySelectorAll(".rc-node")].flatMap((node) => {
  const room = node.querySelector(".rc-card").getBBox().width;
  const texts = [...node.querySelectorAll(".rc-title, .rc-note")];
  const spilt = texts.filter((one) => one.getBBox().x + one.getBBox().width > room - 4);
  return spilt.map((one) => one.textContent);
})"""


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "chart"
    shutil.copytree(resources.files("rondel") / "console/static/chart", folder)
    (folder / "index.html").write_text(PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        async with launched:
            yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A script error, a dialog or a breach of the page's policy fails the test."""
    troubles = []
    async with await browser.new_page(reduced_motion="reduce") as opened:
        opened.on("pageerror", lambda error: troubles.append(error))
        opened.on("dialog", lambda dialog: troubles.append(dialog.message))
        opened.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        yield opened
    assert not troubles


async def mount(page, site, chart, **state):
    await page.goto(site)
    await page.evaluate(MOUNT, [json.dumps(chart), state])


async def update(page, chart):
    await page.evaluate("(chart) => player.update(JSON.parse(chart))", json.dumps(chart))


def node(page, id):
    return page.locator(f'[data-node="{id}"]')


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.slow
async def test_it_follows_a_live_run_until_it_is_scrubbed(page, site, shapes):
    run = shapes["denied and revised"]
    await mount(page, site, run.chart(upto=3))
    await expect(node(page, "model")).to_have_attribute("data-tone", "active")
    await expect(page.locator(".rc-caption")).to_contain_text("live")
    await node(page, "model").click()
    await update(page, run.chart(upto=8))
    await expect(node(page, "blocked")).to_have_accessible_name("Blocked, waiting")
    await expect(node(page, "model")).to_be_focused()
    await expect(page.get_by_role("region", name="Details")).to_contain_text("Cost")

    await page.get_by_role("slider").fill("2")
    await update(page, run.chart())
    await expect(page.locator(".rc-edge.is-on")).to_have_count(1)
    await expect(node(page, "model")).to_have_attribute("data-tone", "idle")
    await press(page, "Step forward")
    await page.wait_for_function("() => window.told?.step === '3'")

    await page.get_by_role("slider").fill(str(len(run.chart()["steps"]) - 1))
    await press(page, "Play")
    await page.wait_for_function("() => !window.told.step")
    await expect(node(page, "model")).to_have_accessible_name("Model, scripted, 3 calls")
    await press(page, "Exact prompt")
    await expect(page.get_by_role("status").last).to_contain_text("Only an admin may.")
    await page.evaluate("() => player.destroy()")
    await expect(page.locator("#chart")).to_be_empty()


@pytest.mark.slow
async def test_the_keyboard_reaches_every_node_and_traces_a_route(page, site, shapes):
    chart = shapes["twelve legs"].chart()
    await mount(page, site, chart, view="none", node="gone", step="-x", visit="99")
    await page.get_by_role("button", name="Route").focus()
    await page.keyboard.press("Tab")
    await expect(node(page, "trigger")).to_be_focused()
    for key in ("Enter", "ArrowDown", "ArrowRight", "Shift+Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("status")).to_have_text("Trigger → Guard in → Session → Context")
    await expect(page.locator(".rc-edge.is-route")).to_have_count(3)
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("region", name="Details")).to_be_hidden()
    await expect(node(page, "trigger")).to_be_focused()

    reached = await page.evaluate("""() => {
      const seen = new Set([document.activeElement]);
      for (const card of seen) for (const way of ["Left", "Right", "Up", "Down"]) {
        card.focus();
        card.dispatchEvent(new KeyboardEvent("keydown", { key: `Arrow${way}`, bubbles: true }));
        seen.add(document.activeElement);
      }
      return seen.size;
    }""")
    assert reached == len(chart["nodes"])


@pytest.mark.slow
async def test_an_exported_file_keeps_its_state_in_the_link_and_holds_the_prompts(page, tmp_path):
    agent = scripted(call("lookup_order", order=7), "A teapot.")
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "What is order 7?")
        prompts = await requests.prompts(rondel._db, await find(rondel, run.id))
        (file := tmp_path / "run.html").write_bytes(
            files.html((await recorded(rondel, run.id)).chart(), prompts).encode()
        )
    await page.goto(file.as_uri())
    await press(page, "Ring")
    await press(page, "Step back")
    await node(page, "model").click()
    await page.wait_for_url("**/run.html#view=ring&step=17&node=model")
    await page.reload()
    await expect(page.get_by_role("button", name="Ring", exact=True)).to_have_attribute(
        "aria-pressed", "true"
    )
    await expect(page.locator(".rc-caption")).to_contain_text("Step 17 of 18")

    details = page.get_by_role("region", name="Details")
    await press(page, "Exact prompt")
    await expect(details).to_contain_text("Help with orders.")
    await expect(details).to_contain_text("warehouse-only")
    await press(page, "Earlier visit")
    await press(page, "Exact prompt")
    await expect(details).to_contain_text("What is order 7?")
    await expect(details).not_to_contain_text("warehouse-only")


@pytest.mark.slow
async def test_markup_stays_text_and_text_stays_on_its_card(page, site, shapes):
    await mount(page, site, (await with_markup()).chart())
    for id in ("trigger", "model", "blocked", "revise", "reply"):
        await node(page, id).click()
        if id == "model":
            await press(page, "Earlier visit")
        await expect(page.get_by_role("region", name="Details")).to_contain_text(MARKUP[:28])
    assert await page.locator("img, script, [style]").count() == 0
    assert await page.evaluate(SPILLS) == []
    for run in shapes.values():
        await update(page, run.chart())
        assert await page.evaluate(SPILLS) == []


@pytest.mark.slow
async def test_a_sub_agent_is_a_link_and_the_page_chooses_the_theme(page, site, shapes):
    await mount(page, site, shapes["sub-agent"].chart(), node="leg-1")
    link = page.get_by_role("link")
    assert await link.get_attribute("href") == f"#{await link.inner_text()}"
    panel = page.locator(".rc-player")
    await page.emulate_media(color_scheme="dark")
    await expect(panel).to_have_css("background-color", "rgb(25, 32, 31)")
    await page.evaluate("() => { document.documentElement.dataset.theme = 'light'; }")
    await expect(panel).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
async def test_axe_finds_nothing_and_the_page_does_not_scroll_sideways(page, tmp_path, shapes, scheme, width):
    if not AXE.exists():
        (pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip)("axe-core is missing. Run: npm ci")
    (file := tmp_path / "run.html").write_bytes(files.html(shapes["denied and revised"].chart()).encode())
    await page.set_viewport_size({"width": width, "height": 800})
    await page.emulate_media(color_scheme=scheme)
    await page.goto(f"{file.as_uri()}#node=blocked&from=gate&to=return")
    await page.evaluate(AXE.read_text(encoding="utf-8"))
    found = await page.evaluate("async () => (await axe.run()).violations")
    assert [(one["id"], one["nodes"][0]["html"]) for one in found] == []
    assert await page.evaluate("() => document.documentElement.scrollWidth") <= width
