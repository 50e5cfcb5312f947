"""What had been streamed of an answer is kept when its run is broken off."""

import threading

import pytest

from rondel import Agent, Budget, Runtime

from helpers.provider import Raw, chunk, sse
from helpers.running import stored_bytes
from helpers.server import live

HALF = "The first half, and then "


def half_an_answer(provider):
    provider.play(Raw([sse(chunk(content=HALF)), threading.Event()]))


async def start_writing(runtime):
    async for event in runtime.stream("a", "Tell me", user="ana"):
        if event.type == "text.delta":
            return event


async def test_a_cancelled_run_keeps_it_until_it_is_erased(provider, db):
    half_an_answer(provider)
    async with Runtime([Agent("a", model=provider.model())], db=db) as runtime:
        heard = await start_writing(runtime)
        await runtime.cancel(heard.run_id)
        run = await runtime.get(heard.run_id, role="user")
        assert (run.status, run.output, run.to_json()["partial_output"]) == ("cancelled", None, heard.text)
        await runtime.records.erase(user="ana")
    assert b"first half" not in stored_bytes(db)


@pytest.mark.slow
async def test_a_run_that_runs_out_of_time_keeps_it(provider, db):
    half_an_answer(provider)
    async with Runtime([Agent("a", model=provider.model(), budget=Budget(seconds=3))], db=db) as runtime:
        events = [event async for event in runtime.stream("a", "Tell me")]
    written = "".join(event.text for event in events if event.type == "text.delta")
    assert (events[-1].run.status, events[-1].run.partial_output) == ("stopped", written or None)


async def test_a_server_that_has_not_heard_it_asks_the_worker(provider, new_postgres_db, monkeypatch):
    monkeypatch.setattr("rondel.live.feed._HEARING_SECONDS", 30)
    half_an_answer(provider)
    agents, db = [Agent("a", model=provider.model())], new_postgres_db()
    async with Runtime(agents, db=db) as worker, live(agents, db=db, worker=False) as server:
        heard = await start_writing(worker)
        answer = await (await server.client()).post(f"/v1/runs/{heard.run_id}/cancel")
    assert answer.json()["partial_output"] == heard.text
