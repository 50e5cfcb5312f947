import json

import pytest
from playwright.async_api import expect

from .steps import BROWSER, button

pytestmark = [*BROWSER, pytest.mark.slow]


async def test_a_search_keeps_to_its_tab_and_an_export_says_if_it_fails(page, enter, server):
    memory = server.runtime.memory
    hives = [{"text": f"Hive {n} has bees"} for n in range(52)]
    said = {"text": "My bees swarmed today", "thread": "t"}
    await memory.add([*hives, said, {"text": "I live in Porto", "id": "home"}], user="ana")
    await memory.correct("home", "I live in Lisbon", user="ana")
    await enter("memory")
    await page.get_by_label("User").fill("ana ")
    await button(page, "Show").click()
    await expect(page.get_by_role("list", name="Memories")).to_contain_text("Lisbon")

    async def search(text):
        await page.get_by_label("Search memories").fill(text)
        await page.keyboard.press("Enter")

    matches = page.get_by_role("list", name="Best matches").get_by_role("listitem")
    await search("bees")
    await expect(matches).to_have_count(50)
    await button(page, "Show more").click()
    await expect(matches).to_have_count(52)
    await expect(matches.filter(has_text="Hive")).to_have_count(52)
    await page.get_by_role("radio", name="Episodes").check()
    await expect(matches).to_contain_text(["swarmed"])
    await expect(matches).to_have_count(1)
    await page.get_by_role("radio", name="With history").check()
    await search("Porto")
    await expect(matches.filter(has_text="I live in Porto")).to_contain_text("Replaced")
    await search("quarterly tax return")
    await expect(page.get_by_text("No memory matches “quarterly tax return”.")).to_be_visible()

    async with page.expect_download() as saved:
        await button(page, "Export").click()
    assert len(json.loads((await (await saved.value).path()).read_text())["items"]) == 55
    await page.route("**/v1/memory/export*", lambda route: route.abort())
    await button(page, "Export").click()
    await expect(page.get_by_text("Nothing was exported. The server cannot be reached.")).to_be_visible()
