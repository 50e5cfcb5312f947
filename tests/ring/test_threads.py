"""Threads: their order, their history, and what is left out when they outgrow the window."""

import asyncio
import itertools
import sqlite3
import time

import pytest

from rondel import Agent, Budget, Runtime, ThreadFull, tool
from rondel.common import limits
from rondel.testing import ScriptedModel

from helpers.clock import LONG_LEASE, skip
from helpers.provider import WIRES, Says, calls, error, hang
from helpers.running import of_type, run_once, sql, until
from helpers.small import is_summary


def texts(request):
    return [message["content"] for message in request.messages]


def echo(request):
    return f"Echo {request.messages[-1]['content']}"


def assert_paired(request):
    """Each call is followed at once by its result, and there is no other result."""
    waiting = []
    for message in request.messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", [])]
    assert not waiting


async def test_fault_29_messages_sent_at_once_are_answered_one_by_one_in_order(provider, db):
    """Elsewhere a second message in mid-run fails on a stale session."""
    provider.answer = lambda request: Says(echo(request), delay=0.02)
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db) as one, Runtime([agent], db=db) as two:
        runs = [await (one, two)[n % 2].submit(agent, f"m{n}", thread="t") for n in range(8)]
        await one.wait(runs[-1].id)

    whole = [text for n in range(8) for text in (f"m{n}", f"Echo m{n}")]
    assert [texts(request) for request in provider.requests] == [whole[: 2 * n + 1] for n in range(8)]


@pytest.mark.parametrize("change", ["status = 'running'", "status = 'running', head = 1"])
async def test_fault_29_the_database_itself_allows_one_running_run_a_thread(db, change):
    """A rule that only the code keeps does not show in tests with one process."""
    agent = Agent("a")
    async with Runtime([agent], db=db, worker=False) as rondel:
        await rondel.submit(agent, "one", thread="t")
        await rondel.submit(agent, "two", thread="t")
    with pytest.raises(sqlite3.IntegrityError):
        sql(db, f"UPDATE runs SET {change}")


async def test_a_thread_belongs_to_one_tenant_agent_and_user(provider):
    provider.answer = echo
    agents = [Agent(name, model=provider.model()) for name in "ab"]
    owners = list(itertools.product("ab", [None, "x", "x\x00", "x\\u0000", "x\ud800"], [None, "bank"]))
    async with Runtime(agents, db=":memory:") as rondel:
        for turn in range(2):
            for n, (agent, user, tenant) in enumerate(owners):
                await rondel.run(agent, f"m{n}", user=user, tenant=tenant, thread="t")
                assert texts(provider.requests[-1]) == [f"m{n}", f"Echo m{n}"] * turn + [f"m{n}"]


async def test_with_no_thread_a_run_starts_a_new_one(provider):
    provider.answer = echo
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        first = await rondel.run(agent, "one")
        await rondel.run(agent, "two")
        await rondel.run(agent, "three", thread=first.thread)
    assert [texts(request) for request in provider.requests] == [
        ["one"],
        ["two"],
        ["one", "Echo one", "three"],
    ]


async def test_cancelling_queued_runs_keeps_the_rest_in_order(provider, db):
    provider.answer = echo
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, worker=False) as client:
        runs = [await client.submit(agent, f"m{n}", thread="t") for n in range(4)]
        await client.cancel(runs[2].id)
        await client.cancel(runs[0].id)
    async with Runtime([agent], db=db) as rondel:
        await rondel.idle()
    assert [texts(request) for request in provider.requests] == [["m1"], ["m1", "Echo m1", "m3"]]


async def test_a_threads_backlog_is_capped(monkeypatch):
    monkeypatch.setattr(limits, "THREAD_BACKLOG", 3)
    agent = Agent("a")
    async with Runtime([agent], db=":memory:", worker=False) as rondel:
        results = await asyncio.gather(
            *(rondel.submit(agent, "Hi", thread="t") for _ in range(5)), return_exceptions=True
        )
        assert [isinstance(result, ThreadFull) for result in results] == [False] * 3 + [True] * 2
        await rondel.cancel(results[0].id)
        assert (await rondel.submit(agent, "Hi", thread="t")).status == "queued"


@pytest.mark.parametrize("ending", ["cancel", "deadline", "last pass"])
async def test_fault_24_a_run_that_ends_early_leaves_no_call_without_a_result(
    provider, db, ending, monkeypatch
):
    """Elsewhere one cancel makes the provider refuse every later message on the thread."""

    async def work(slow: bool) -> str:
        await asyncio.sleep(600 * slow)
        return "worked"

    provider.play(Says(calls=[("work", {"slow": False}), ("work", {"slow": True})]), "Fine.")
    budget = {"cancel": Budget(), "deadline": Budget(seconds=50), "last pass": Budget(passes=1)}[ending]
    agent = Agent("a", model=provider.model(), tools=[work], budget=budget)
    async with Runtime([agent], db=db, lease_seconds=LONG_LEASE) as rondel:
        async for event in rondel.stream(agent, "Go", thread="t"):
            if event.type == "leg.finished" and ending == "cancel":
                await rondel.cancel(event.run_id)
            elif event.type == "leg.finished" and ending == "deadline":
                skip(monkeypatch, 50)
        assert (await rondel.run(agent, "And now?", thread="t")).output == "Fine."

    assert_paired(request := provider.requests[1])
    expected = ["Error: Not run"] * 2 if ending == "last pass" else ["worked", "Error: Outcome unknown"]
    assert all(map(str.startswith, request.results, expected))
    assert [message["role"] for message in request.messages[-2:]] == ["assistant", "user"]


async def test_a_message_that_no_model_could_answer_does_not_spoil_its_thread(provider):
    provider.answer = lambda request: error(400, "Not allowed.") if "bad" in texts(request) else "Hi."
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        statuses = [(await rondel.run(agent, text, thread="t")).status for text in ("one", "bad", "three")]
    assert (statuses, texts(provider.requests[-1])) == (["done", "failed", "done"], ["one", "Hi.", "three"])


@tool(effect="read")
def page(n: int) -> str:
    return f"Page {n}. " + "word " * 120


def reads_pages(pages):
    """Reads so many pages for each message, and counts a token for three bytes."""
    numbers = itertools.count(1)

    def answer(request):
        if is_summary(request):
            return "Pages were read."
        usage, n = (len(request.raw) // 3, 10), next(numbers)
        return (
            Says(calls=[("page", {"n": n})], usage=usage) if n % (pages + 1) else Says("Read.", usage=usage)
        )

    return answer


def prefix_changes(requests):
    pairs = itertools.pairwise(request.messages for request in requests if not is_summary(request))
    return sum(later[: len(earlier)] != earlier for earlier, later in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("window", [2000, 2300, 2700, 3100])
async def test_fault_25_old_turns_are_dropped_whole_and_in_large_steps(provider, window, monkeypatch):
    """A window of the last N messages parts a call from its result for some N."""
    # As when a thread grows faster than it is summarised.
    monkeypatch.setattr("rondel.turn.session.summary_is_due", lambda *_: False)
    provider.answer = reads_pages(1)
    agent = Agent("a", model=provider.model(context_window=window, max_output_tokens=100), tools=[page])
    async with Runtime([agent], db=":memory:") as rondel:
        events = []
        for turn in range(24):
            run = await rondel.run(agent, f"turn {turn}", thread="t")
            assert run.status == "done"
            await rondel.idle()
            events += await rondel.journal(run.id)

    for request in provider.requests:
        assert_paired(request)
        assert request.messages[0]["role"] == "user" or is_summary(request)
        assert len(request.raw) // 3 <= window - 100
    # The prefix changes at a compaction, and once more when the thread's summary takes those turns in.
    compactions, folds = (len(of_type(events, kind)) for kind in ("context.compacted", "thread.summarised"))
    assert 1 < prefix_changes(provider.requests) <= compactions + folds and max(compactions, folds) <= 5


async def test_a_long_run_summarises_its_oldest_passes(provider):
    provider.answer = reads_pages(24)
    model = provider.model(context_window=4000, max_output_tokens=100)
    run, events = await run_once(Agent("a", model=model, tools=[page], budget=Budget(passes=50)), "Read")

    assert (run.status, run.usage.passes, run.flags) == ("done", 25, [])
    assert 0 < len(of_type(events, "context.compacted")) == prefix_changes(provider.requests) < 5
    assert all(len(request.raw) // 3 <= 3900 for request in provider.requests)
    last = provider.requests[-1]
    assert_paired(last)
    assert "Pages were read." in texts(last)[0] and last.results[-1].startswith("Page 24.")


async def test_where_the_window_is_unknown_the_providers_refusal_compacts(provider):
    reads = reads_pages(1)
    too_long = error(400, "This model's maximum context length is 2048 tokens.")
    provider.answer = lambda request: too_long if len(request.raw) > 6000 else reads(request)
    agent = Agent("a", model=provider.model(), tools=[page])
    async with Runtime([agent], db=":memory:") as rondel:
        runs = [await rondel.run(agent, f"turn {turn}", thread="t") for turn in range(12)]
        hopeless = await rondel.run(agent, "word " * 2000, thread="t")
        runs.append(await rondel.run(agent, "Still there?", thread="t"))

    assert {run.status for run in runs} == {"done"}
    assert not any(run.flags for run in runs) and any(
        b"rondel:summary" in one.raw for one in provider.requests
    )
    assert (hopeless.status, "too long for the model" in hopeless.error) == ("failed", True)
    # The next turn starts with what the failed one compacted away. Its own later passes may compact again.
    following = next(texts(one) for one in provider.requests if texts(one)[-1] == "Still there?")
    assert "turn 11" in str(following)


@pytest.mark.parametrize("wire", WIRES)
async def test_fault_56_each_request_is_the_last_plus_a_tail_even_after_a_restart(provider, db, wire):
    """A clock or a memory in the system prompt makes every call miss the provider's cache."""
    provider.play(calls("page", n=1), calls("page", n=2), hang(), calls("page", n=3), "Read.", "Hello.")
    agent = Agent("a", model=provider.model(wire), instructions="Be brief.", tools=[page])
    async with Runtime([agent], db=db, drain_seconds=0) as rondel:
        run = await rondel.submit(agent, "Read", user="ana")
        await until(lambda: len(provider.requests) == 3)
    async with Runtime([agent], db=db) as rondel:
        await rondel.wait(run.id)
        await rondel.run(agent, "Hi", user="bob")

    *bodies, other = [request.raw for request in provider.requests]
    assert all(later.startswith(earlier.removesuffix(b"]}")) for earlier, later in itertools.pairwise(bodies))
    assert other == bodies[0].replace(b'"Read"', b'"Hi"')


@pytest.mark.slow
async def test_a_delayed_run_starts_when_it_is_due_and_keeps_its_place_on_its_thread(db):
    agent = Agent("a", model=ScriptedModel(["Elsewhere.", "First.", "Second."]))
    async with Runtime([agent], db=db) as rondel:
        never = await rondel.submit(agent, "Tomorrow", delay=86_400)
        first = await rondel.submit(agent, "One", thread="t", delay=3600)
        second = await rondel.submit(agent, "Two", thread="t")
        assert (await rondel.run(agent, "Other")).output == "Elsewhere."
        await rondel.idle()
        sql(db, "UPDATE runs SET due_at = ? WHERE id = ?", soon := time.time() + 0.3, first.id)
        sql(db, "UPDATE waits SET deadline = ? WHERE run = (SELECT n FROM runs WHERE id = ?)", soon, first.id)
        rondel._db.on_owed([])  # Temporal would hear of these edits only at its next round.
        assert [(await rondel.wait(run.id)).output for run in (first, second)] == ["First.", "Second."]
        assert (await rondel.get(never.id)).status == "queued"
