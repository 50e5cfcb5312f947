"""A run from trigger to commit."""

import asyncio
import threading
from decimal import Decimal

import pytest

from rondel import Agent, Budget, RunError, Runtime, tool

from helpers.provider import WIRES, Raw, Says, calls, chunk, sse
from helpers.running import of_type, run_once, shown_text, sql


@tool(effect="read")
def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


@pytest.mark.parametrize("wire", WIRES)
async def test_one_round_of_tools_is_two_model_calls(provider, db, wire):
    provider.play(calls("weather", city="Lima"), "It is sunny.")
    run, events = await run_once(Agent("a", model=provider.model(wire), tools=[weather]), "Weather?", db)

    assert (run.status, run.reason, run.output, run.flags) == ("done", None, "It is sunny.", [])
    assert len(provider.requests) == run.usage.passes == 2
    assert b"Sunny in Lima" in provider.requests[1].raw
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.usd) == (40, 10, Decimal("0.00018"))
    assert [event.type for event in events] == [
        "run.queued",
        "run.started",
        "model.requested",
        "model.replied",
        "leg.started",
        "leg.finished",
        "model.requested",
        "model.replied",
        "run.ended",
    ]


async def test_a_run_as_json(provider):
    provider.play("Hi.")
    run, _ = await run_once(Agent("support", model=provider.model()), "Hello", user="ana", thread="t")

    data = run.to_json()
    assert data.pop("id").startswith("run_")
    assert data.pop("created_at").endswith("Z")
    counts = {"calls": 1, "unpriced": 0, "input_tokens": 20, "output_tokens": 5, "cached_tokens": 0}
    nothing = dict.fromkeys(counts, 0) | {"usd": "0"}
    assert data.pop("bill") == {"reported": counts | {"usd": "0.00009"}, "unreported": nothing}
    assert data == {
        "agent": "support",
        "answered_by": "support",
        "tenant": "default",
        "user": "ana",
        "thread": "t",
        "input": "Hello",
        "status": "done",
        "reason": None,
        "output": "Hi.",
        "error": None,
        "flags": [],
        "citations": [],
        "changes": [],
        "outputs": [],
        "approvals": [],
        "feedback": [],
        "usage": {
            "passes": 1,
            "input_tokens": 20,
            "output_tokens": 5,
            "usd": "0.00009",
            "cached_tokens": 0,
            "estimated": False,
        },
    }


async def test_each_entry_is_durable_before_what_depends_on_it(provider, db):
    seen = []

    def latest():
        return sql(db, "SELECT type FROM journal ORDER BY seq DESC LIMIT 1")[0][0]

    def look() -> str:
        seen.append(latest())
        return "ok"

    replies = iter([calls("look"), "Done."])
    provider.answer = lambda request: seen.append(latest()) or next(replies)
    await run_once(Agent("a", model=provider.model(), tools=[look]), db=db)

    assert [*seen, latest()] == ["model.requested", "leg.started", "model.requested", "run.ended"]


async def test_a_stream_shows_text_as_it_comes_and_resets_a_preamble(provider):
    shown, events = threading.Event(), []
    answer = Raw([sse(chunk(content="It is ")), shown, sse(chunk("stop", content="sunny."))])
    provider.play(Says("Let me look.", [("weather", {"city": "Lima"})]), answer)
    agent = Agent("a", model=provider.model(), tools=[weather])
    async with Runtime([agent], db=":memory:") as rondel:
        async for event in rondel.stream(agent, "Weather?"):
            events.append(event)
            if event.text and of_type(events, "leg.finished"):
                shown.set()  # Only now does the provider send the rest.

    pieces = [event.text for event in events if event.text]
    assert "".join(pieces) == "Let me look.It is sunny." and "sunny" not in pieces[-2]
    assert shown_text(events) == events[-1].run.output == "It is sunny."
    [finished] = of_type(events, "leg.finished")
    assert (finished["tool"], finished["arguments"], finished["result"]) == (
        "weather",
        {"city": "Lima"},
        "Sunny in Lima",
    )
    assert {event.run_id for event in events} == {events[-1].run.id}


async def test_a_cut_off_answer_is_flagged(provider):
    provider.play(Says("It was the best of", cut_off=True))
    run, _ = await run_once(Agent("a", model=provider.model()))
    assert (run.status, run.output, run.flags) == ("done", "It was the best of", ["cut_off"])


async def test_a_refusal_runs_none_of_its_calls(provider):
    call = {"index": 0, "id": "c", "function": {"name": "weather", "arguments": '{"city": "Lima"}'}}
    provider.play(Raw(sse(chunk(tool_calls=[call]), chunk("content_filter"), "[DONE]")))
    run, events = await run_once(Agent("a", model=provider.model(), tools=[weather]))

    assert (run.status, run.reason, run.output) == ("refused", "model", None)
    assert not of_type(events, "leg.started")


async def test_result_raises_where_there_is_no_output(provider):
    provider.play(calls("weather", city="Lima"))
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[weather], budget=Budget(passes=1)))
    with pytest.raises(RunError, match="budget of passes"):
        run.result()


async def test_a_fault_in_rondel_itself_fails_the_run_and_frees_its_thread(provider, monkeypatch, caplog):
    provider.play("One.", "Two.")
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        with monkeypatch.context() as patch:
            patch.setattr("rondel.ring.driver.validate", lambda *_: 1 / 0)
            broken = await rondel.run(agent, "Hello", thread="t")
        after = await rondel.run(agent, "Again", thread="t")

    assert (broken.status, after.status) == ("failed", "done")
    assert "ZeroDivisionError" in broken.error
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.slow
async def test_many_runs_at_once_keep_to_their_own_messages(provider, db):
    provider.answer = lambda request: f"Echo {request.messages[-1]['content']}"
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, concurrency=16) as rondel:
        runs = await asyncio.gather(*(rondel.run(agent, f"m{number}") for number in range(150)))
    assert [run.output for run in runs] == [f"Echo m{number}" for number in range(150)]
