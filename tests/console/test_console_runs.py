"""A run's page, its saved charts and its steps in the terminal say what really happened."""

import re

import pytest
from playwright.async_api import expect

from rondel import Agent, Budget, Knowledge, replay, tool
from rondel.cli.showing.steps import print_steps
from rondel.service.operating import charts
from rondel.trace.chart import diagrams, files

from .shop import Shop
from .steps import BROWSER, button
from helpers.provider import Says, calls, error

pytestmark = [*BROWSER, pytest.mark.slow]


@pytest.fixture
def shop(provider, tmp_path):
    made = Shop(provider, tmp_path)

    @tool(effect="read")
    def weigh(parcel: int) -> str:
        """Weigh a parcel."""
        if parcel == 18:
            raise RuntimeError("The scale is broken.")
        return f"{parcel} kg"

    @tool(approval=False)
    def send(parcel: int) -> str:
        """Send a parcel."""
        made.done.append(parcel)
        return "Sent."

    (notes := tmp_path / "parcels.md").write_text("Heavy parcels go by road. " + "That takes days. " * 20)
    knowledge, model = [Knowledge("parcels", paths=[notes])], provider.model()
    made.agents += [
        Agent("post", model=model, tools=[weigh, send], budget=Budget(passes=10)),
        Agent("cramped", model=model, knowledge=knowledge, pack_tokens=100),
    ]
    return made


def node(page, id):
    return page.locator(f'[data-node="{id}"]')


async def saved(server, id):
    return await charts.load(server.runtime, await charts.find(server.runtime, id, None, None), "service")


async def steps_shown(server, id):
    class Lines(list):
        as_json = False

        def print(self, *parts):
            self.append("".join(part if isinstance(part, str) else part[0] for part in parts))

    events = await server.runtime.journal(id, role="admin")
    print_steps(lines := Lines(), await server.runtime.get(id), events, full=True)
    return re.sub(" +", " ", "\n".join(lines))


async def test_a_fork_is_marked_with_what_it_kept_reused_and_was_given(page, enter, shop, server):
    shop.script = [calls("weigh", parcel=1), calls("weigh", parcel=2), error(400, "Switched off.")]
    run = await server.runtime.run("post", "Weigh both")
    await enter(f"runs/{run.id}", "admin")
    await button(page, "Fork").click()
    at, first = page.get_by_label("From pass"), page.get_by_label("Result of weigh (1.1)")
    await expect(at.locator(":checked")).to_have_text("3, where it broke off")
    await at.select_option("2")
    await first.fill("90 kg [as edited]")
    await at.select_option("1")
    await button(page, "Start the fork").click()
    await expect(page.get_by_role("alert")).to_contain_text("Choose a pass after 1")
    await at.select_option("3")
    await expect(first).to_be_visible()
    shop.script = [calls("send", parcel=1), "It is sent [T1]."]
    await button(page, "Start the fork").click()
    await expect(page.locator(".heading .tag")).to_have_text("Fork")
    await expect(page.locator(".rc-origin")).to_contain_text("from pass 3, with an edited result for 1.1")
    await button(page, "Approve").click()
    await expect(page.locator(".heading .status")).to_have_text("Done")
    await expect(node(page, "leg-1")).to_have_accessible_name(re.compile("1 edited · last kept"))
    await expect(page.locator(".rc-gauges > div").first).to_contain_text("Passes left6 of 10")

    # A fork of that fork keeps the edit, and makes the same call, which has had its effect.
    [fork] = await server.runtime.runs(limit=1)
    shop.script = [calls("send", parcel=1), "Sent again."]
    second = await server.runtime.wait((await replay.fork(server.runtime, fork.id, at=3)).id)
    await page.goto(f"{server.url}/#/runs/{second.id}?node=leg-1&visit=1")
    await expect(page.get_by_role("region", name="Details")).to_contain_text("The tool did not return it.")
    await expect(node(page, "leg-2")).to_have_accessible_name("send, reused")
    await expect(node(page, "revise")).to_have_attribute("data-tone", "idle")
    await button(page, "Fork").click()
    await expect(at.get_by_role("option")).to_have_text(["1", "2", "3", "4"])
    assert shop.done == [1]

    chart, lines = await saved(server, second.id), await steps_shown(server, second.id)
    origin = f"A fork of {fork.id} from pass 3."
    assert all(origin in text for text in (files.svg(chart), files.html(chart), lines))
    assert "1.1 ok, edited: 90 kg" in lines and "3.1 ok, reused: Sent." in lines
    assert lines.count("breaker reserved") == 2


async def test_a_failure_shows_on_a_shared_card_and_the_budget_keeps_to_the_step(page, enter, shop, server):
    shop.script = [Says(calls=[("weigh", {"parcel": n}) for n in range(1, 21)]), "Weighed."]
    run = await server.runtime.run("post", "Weigh them all")
    await enter(f"runs/{run.id}")
    await expect(node(page, "leg-16")).to_have_attribute("data-tone", "failed")
    await expect(node(page, "leg-16")).to_contain_text("1 failed")
    await node(page, "leg-16").click()
    await page.get_by_role("button", name=re.compile(r"Visit \d: failed")).click()
    await expect(page.get_by_role("region", name="Details")).to_contain_text("The scale is broken.")
    chart = await saved(server, run.id)
    assert 'data-node="leg-16" data-tone="failed"' in files.svg(chart)
    assert "class n_leg_16 failed" in diagrams.mermaid(chart)

    passes, says = page.locator(".rc-gauges > div").first, [step["say"] for step in chart["steps"]]
    first, second = (at for at, say in enumerate(says, 1) if "replies in" in say)
    for step, left, columns in [(1, 10, 0), (first - 1, 10, 1), (first, 9, 1), (second - 1, 9, 2)]:
        await page.get_by_role("slider", name="Step").fill(str(step))
        await expect(passes).to_contain_text(f"Passes left{left} of 10")
        await expect(passes.locator("rect")).to_have_count(columns)


async def test_an_item_left_out_of_the_pack_has_its_text_and_the_reason(page, enter, server):
    run = await server.runtime.run("cramped", "How do heavy parcels go?")
    await enter(f"runs/{run.id}?node=pack")
    reason = "Left out: it did not fit in the agent's pack_tokens."
    await expect(page.locator(".rc-item")).to_contain_text(reason)
    await expect(page.locator(".rc-item")).to_contain_text("Heavy parcels go by road")
    assert re.search(f"{reason} It scored .*Heavy parcels go by road", await steps_shown(server, run.id))
    assert "by road" not in str(await server.runtime.journal(run.id, role="user"))
