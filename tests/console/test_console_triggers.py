import re
import socket

import pytest
from playwright.async_api import expect

from rondel.service.work import JOB_KINDS
from rondel.settings.delivery import targets
from rondel.store.work import deliveries

from .conftest import in_browser
from .steps import BROWSER, button
from helpers.running import sql, until
from helpers.server import live

pytestmark = [*BROWSER, pytest.mark.slow]


@in_browser
async def server(shop, db):
    async with live(shop.agents, db=db, triggers=shop.triggers, server={"max_body_bytes": 10_000}) as started:
        yield started


def rows(page, name):
    return page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


async def test_refusals_are_counted_and_rows_are_told_apart_paged_and_resent_together(
    page, enter, server, db, monkeypatch
):
    monkeypatch.setitem(JOB_KINDS, deliveries.KIND, JOB_KINDS[deliveries.KIND]._replace(waits=()))
    down, arrived = True, []

    async def crm(run, ctx):
        if down:
            raise RuntimeError("The CRM is down.")
        arrived.append(run.user)

    server.runtime.agents["triage"].deliver = targets([crm])
    for user in ("ana", "bob", "cy"):
        await server.runtime.run("triage", "Hello", user=user)
    await until(lambda: len(sql(db, "SELECT 1 FROM jobs WHERE status = 'failed'")) == 3)
    tickets = ", ".join(f"('triage', 'Ticket', 'user-{n}', '{{oops')" for n in range(1, 53))
    sql(db, f'INSERT INTO inbox (agent, input, "user", context) VALUES {tickets}')
    await server.runtime.triggers.catch_up()
    for _ in range(2):
        forged = {"headers": {"X-Hub-Signature-256": "sha256=0"}, "data": "{}"}
        assert (await page.request.post(f"{server.url}/hooks/issues", **forged)).status == 401

    await enter("triggers")
    await expect(rows(page, "Refused requests")).to_contain_text(
        ["webhook:issues2 requests refusedThe signature did not match."]
    )
    await expect(rows(page, "Rejected")).to_have_count(50)
    await button(page, "Show more").click()
    await expect(rows(page, "Rejected")).to_have_count(52)
    await expect(rows(page, "Rejected").last).to_contain_text("Agent triage · user-1 · row 1")

    await expect(rows(page, "Deliveries")).to_contain_text(
        [re.compile(f"The CRM is down.*Agent triage · {user} · dlv_") for user in ("cy", "bob", "ana")]
    )
    down = False
    await button(page, "Send all again").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Send 3 deliveries again?")
    assert len(sql(db, "SELECT 1 FROM jobs WHERE status = 'failed'")) == 3
    await button(page, "Send them").click()
    await expect(page.get_by_text("Nothing is left to deliver.")).to_be_visible()
    assert sorted(arrived) == ["ana", "bob", "cy"]


async def test_a_body_that_is_too_large_is_counted_and_a_failed_request_names_its_target(
    page, enter, server, monkeypatch
):
    monkeypatch.setitem(JOB_KINDS, deliveries.KIND, JOB_KINDS[deliveries.KIND]._replace(waits=()))
    assert (await server.using().post("/hooks/issues", content=b" " * 10_001)).status_code == 413
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        server.runtime.agents["triage"].deliver = targets([{"url": f"{origin}/results"}])
        await server.runtime.run("triage", "Hello")
        await enter("triggers")
        await expect(rows(page, "Deliveries")).to_contain_text([f"The request to {origin} failed"])
    await expect(rows(page, "Refused requests")).to_contain_text(
        ["webhook:issues1 request refusedThe body was too large."]
    )
