"""The five questions of someone on call, put to a real `rondel serve` by one command and by three clicks."""

import asyncio
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from .conftest import in_browser
from .steps import BROWSER, button
from helpers.provider import Says, calls, error
from helpers.running import sql, until
from helpers.server import http, serve

pytestmark = [*BROWSER, pytest.mark.slow]

MANUAL = Path(__file__).parents[2] / "docs/on-call.md"
TOOLS = '''
@tool(effect="read")
def weigh() -> str:
    """Weigh the parcel."""
    raise ToolError("The scale is broken.")
'''


@in_browser
async def server(project, provider):
    """A costly run, a tool error, a disliked answer, and a failure from each of yesterday and today."""
    project.write(top="[agents.support]\nmodel = 'main'\ntools = ['tools:weigh']", tools=TOOLS)
    key = project.json("keys", "create", "--role", "admin")["key"]
    _, url = await serve(project)
    provider.play(
        Says("Long.", usage=(90_000, 2_000)), calls("weigh"), "Sorry.", "Soon.", error(400), error(400)
    )
    async with http(url, key) as client:

        async def runs(**query):
            return (await client.get("/v1/runs", params=query)).json()["items"]

        async def is_idle():
            return all(run["status"] in ("done", "failed") for run in await runs())

        ids = {}
        for text in ("A long one", "Weigh it", "When?", "Broke yesterday", "Broke today"):
            ids[text] = (await client.post("/v1/runs", json={"agent": "support", "input": text})).json()["id"]
            await until(is_idle, 60)
        await client.post(f"/v1/runs/{ids['When?']}/feedback", json={"rating": "down", "comment": "Vague"})
        sql(
            project.db, "UPDATE runs SET created_at = created_at - 86400 WHERE id = ?", ids["Broke yesterday"]
        )
        provider.play("Mended.")
        yield SimpleNamespace(url=url, key=key, client=client, ids=ids, runs=runs)


async def only_yesterdays_failure_is_mended_after_the_resume(server):
    async def is_mended():
        return (await server.runs())[0]["output"] == "Mended."

    await until(is_mended, 60)
    assert [run["retry_of"] for run in await server.runs() if "retry_of" in run] == [
        server.ids["Broke yesterday"]
    ]


async def test_each_question_takes_at_most_three_clicks(page, server):
    def link(name):
        return page.get_by_role("link", name=name)

    async def from_the_start(*clicks):
        assert len(clicks) <= 3
        await page.goto(f"{server.url}/#/chat")
        for target in clicks:
            await target.click()

    overview, listed = (
        link("Overview"),
        page.get_by_role("table", name="Runs", exact=True).locator(".row-link"),
    )
    await page.goto(server.url)
    await page.get_by_label("API key").fill(server.key)
    await page.keyboard.press("Enter")
    await overview.wait_for()

    await from_the_start(overview, page.get_by_role("table", name="Costliest runs").locator("a").first)
    await expect(page.locator(".figures")).to_contain_text(re.compile(r"90,000 in, 2,000 out.*\$0.20"))
    await from_the_start(overview, link("weigh 1 error in 1 run"))
    await expect(listed).to_have_text(["Weigh it"])
    await from_the_start(overview, link("1 disliked"))
    await expect(listed).to_have_text(["When?"])

    await from_the_start(overview, button(page, "Pause an agent"), button(page, "Pause support"))
    await expect(page.locator(".warnings .notice")).to_contain_text("support is paused for all tenants")
    await from_the_start(overview, button(page, "Retry yesterday's failures"), button(page, "Retry 1 run"))
    await expect(page.get_by_text("Queued 1 retry.")).to_be_visible()
    await link("Its runs wait in the queue").click()
    await expect(page.locator("tbody .status")).to_have_text(["Paused"])
    await from_the_start(overview, button(page, "Resume support for all tenants"), button(page, "Resume"))
    await only_yesterdays_failure_is_mended_after_the_resume(server)


async def test_each_question_takes_one_command_of_the_manual(project, server):
    async def rondel(*words):
        return (await asyncio.to_thread(project.rondel, *words)).stdout

    lines = re.search(r"(?s)```sh\n(.*?)```", MANUAL.read_text())[1].splitlines()
    costly, tools, disliked, pause, retry = (shlex.split(line, comments=True)[1:] for line in lines)
    assert re.findall(r"run_\w+", await rondel(*costly))[0] == server.ids["A long one"]
    assert re.search(r"90,?000.*2,?000", await rondel("runs", "show", server.ids["A long one"]))
    assert re.search(r"Tools that fail most\n.*\nweigh +1 +1", await rondel(*tools))
    assert re.findall(r"run_\w+", await rondel(*disliked)) == [server.ids["When?"]]
    assert "support is paused for all tenants" in await rondel(*pause)
    assert await rondel(*retry, "--yes") == "Queued 1 retry.\n"
    await rondel("agents", "resume", "support")
    await only_yesterdays_failure_is_mended_after_the_resume(server)
