"""Clients that leave, or cancel, before the server knows which run is theirs."""

import asyncio
import json
import logging
import threading
from types import SimpleNamespace

import pytest
from fastapi import Request

from rondel import Agent, tool
from rondel.builtin import Ask
from rondel.live import follow
from rondel.server import intake
from rondel.server.fronts import leaving
from rondel.server.mcp import cancelling

from helpers.mcp_messages import HELLO, rpc
from helpers.provider import Says, calls
from helpers.running import sql, until
from helpers.server import live

pytestmark = pytest.mark.store

CANCEL = rpc("notifications/cancelled", requestId=2)


def request_for(front, text):
    if front.startswith("mcp"):
        return "/mcp", rpc("tools/call", 2, name="a", arguments={"input": text, "thread": "t"})
    return "/v1/responses", {"model": "a", "input": text, "conversation": "t", "stream": front == "stream"}


@pytest.fixture
async def shop(db, provider, monkeypatch):
    """Its model asks for a refund once `go_on` is set."""
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 0)
    paid, go_on = [], threading.Event()

    @tool
    def refund() -> str:
        paid.append(7)
        return "Refunded."

    async with live([Agent("a", model=provider.model(), tools=[refund, Ask()])], db=db) as server:
        web = await server.client()
        web.headers["Accept"] = "application/json, text/event-stream"
        web.headers["Mcp-Session-Id"] = (await web.post("/mcp", json=HELLO)).headers["mcp-session-id"]

        def send(front, text):
            path, body = request_for(front, text)
            return asyncio.create_task(web.post(path, json=body))

        async def outcome():
            """Once every request has ended."""
            await until(lambda: not server.api.requests)
            go_on.set()
            await until(lambda: not sql(db, "SELECT 1 FROM runs WHERE status IN ('queued', 'running')"))
            return [run.status for run in await server.runtime.runs()], paid

        refunds = [Says(calls=[("refund", {})], delay=go_on), "Paid."]
        yield SimpleNamespace(
            api=server.api, web=web, send=send, outcome=outcome, refunds=refunds, go_on=go_on
        )
        go_on.set()


def slow_to_return(monkeypatch):
    """Each submission is stored, and then waits for the gate."""
    stored, gate, submit = asyncio.Event(), asyncio.Event(), intake.submit

    async def slow(*arguments, **options):
        run = await submit(*arguments, **options)
        stored.set()
        await gate.wait()
        return run

    monkeypatch.setattr(intake, "submit", slow)
    return stored, gate


async def hang_up(calling):
    calling.cancel()
    await asyncio.wait([calling])
    await asyncio.sleep(0.2)  # For the server to see it.


@pytest.mark.parametrize("front", ["mcp", "mcp notification", "stream", "whole"])
@pytest.mark.parametrize("is_answer", [False, True])
async def test_a_message_that_is_left_just_as_it_is_stored_has_its_run_cancelled(
    shop, provider, monkeypatch, front, is_answer
):
    provider.play(*[calls("ask_user", question="Sure?")] * is_answer, *shop.refunds)
    if is_answer:
        assert "Sure?" in (await shop.send(front, "Refund 7")).text
        await until(lambda: not shop.api.requests)
    stored, gate = slow_to_return(monkeypatch)
    calling = shop.send(front, "Yes")
    await stored.wait()
    if front == "mcp notification":
        await shop.web.post("/mcp", json=CANCEL)
        await until(lambda: shop.api.requests == 1)  # However long the call takes, this is over first.
    else:
        await hang_up(calling)
    gate.set()
    assert await shop.outcome() == (["cancelled"], [])
    await asyncio.wait([calling])


async def test_a_call_that_is_left_as_its_events_are_opened_logs_no_error(
    shop, provider, monkeypatch, caplog
):
    opened, gate, events = asyncio.Event(), asyncio.Event(), follow.events

    async def slow(*arguments):
        opened.set()
        await gate.wait()
        async for event in events(*arguments):
            yield event

    monkeypatch.setattr(follow, "events", slow)
    provider.play(*shop.refunds)
    calling = shop.send("mcp", "Refund 7")
    await opened.wait()
    await hang_up(calling)
    gate.set()
    assert await shop.outcome() == (["cancelled"], [])
    assert [one.message for one in caplog.records if one.levelno >= logging.ERROR] == []


@pytest.mark.parametrize("is_long_before", [False, True])
async def test_a_cancellation_that_overtakes_its_call_keeps_it_from_starting(
    shop, provider, db, monkeypatch, is_long_before
):
    provider.play(*shop.refunds)
    await shop.web.post("/mcp", json=CANCEL)
    await until(lambda: not shop.api.requests)
    if is_long_before:
        monkeypatch.setattr(cancelling, "_SECONDS_EARLY", 0)
    shop.go_on.set()
    answer = await shop.send("mcp", "Refund 7")
    assert ("Paid." if is_long_before else "cancelled before it began") in answer.text
    assert await shop.outcome() == ((["done"], [7]) if is_long_before else ([], []))
    assert sql(db, "SELECT key FROM firings WHERE substr(key, 1, 5) <> 'call_'") == []


async def test_a_cancellation_waits_for_a_call_whose_body_is_slow(shop, provider, monkeypatch):
    monkeypatch.setattr(cancelling, "_SECONDS_EARLY", 0)
    provider.play(*shop.refunds)
    shop.go_on.set()
    whole = json.dumps(request_for("mcp", "Refund 7")[1]).encode()

    async def body():
        yield whole[:10]
        await asyncio.wait_for(reading.wait(), 30)
        await shop.web.post("/mcp", json=CANCEL)
        await until(lambda: shop.api.requests == 1)
        yield whole[10:]

    reading, read = asyncio.Event(), Request.body
    monkeypatch.setattr(Request, "body", lambda request: reading.set() or read(request))
    await shop.web.post("/mcp", content=body(), headers={"Content-Type": "application/json"})
    assert await shop.outcome() == ([], [])


async def test_a_call_that_is_sent_again_with_its_number_outlasts_the_first(shop, provider, monkeypatch):
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 60)
    provider.play(*shop.refunds)
    first = shop.send("mcp", "Refund 7")
    await until(lambda: provider.requests)
    await hang_up(first)
    allow = cancelling.allow

    async def once_the_first_has_ended(*arguments):
        await until(lambda: shop.api.requests == 1)
        monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 0)
        await allow(*arguments)
        shop.go_on.set()

    monkeypatch.setattr(cancelling, "allow", once_the_first_has_ended)
    assert "Paid." in (await shop.send("mcp", "Refund 7")).text
    assert await shop.outcome() == (["done"], [7])
