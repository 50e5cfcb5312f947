import itertools
import json
import re

import pytest

from rondel import Agent, Budget, Runtime, Tenant, tool
from rondel.builtin import Ask
from rondel.core.calls.messages import Call
from rondel.core.costs.money import Tokens
from rondel.core.entries import Identity as Who
from rondel.core.entries import LegFinished, ModelReplied, ModelRequested, RunQueued, RunSteered
from rondel.core.state import RunState
from rondel.replay import fork, replay
from rondel.ring.window.ledger import Ledger
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from helpers.provider import WIRES, Says, calls, error, hang
from helpers.running import of_type, run_once, stored_bytes, until
from helpers.small import is_summary
from helpers.window import WINDOW, Works, of_the_ring, opening, write, writer, writes, written


@pytest.mark.parametrize("wire", WIRES)
async def test_large_arguments_leave_the_window_and_every_side_effect_is_kept(provider, wire):
    Works(provider, writes(29))
    run, events = await run_once(writer(provider, wire=wire), "Write the otter files.")

    assert (run.status, run.usage.passes, run.flags, of_type(events, "model.failed")) == ("done", 30, [], [])
    last, compactions = provider.requests[-1].raw.decode(), of_type(events, "context.compacted")
    assert all(f"src/f{number}.txt" in last for number in range(1, 30))
    assert "Write the otter files." in last and "The notes say heron." in last
    bodies = [request.messages for request in of_the_ring(provider)]
    changes = sum(json.dumps(b[: len(a) - 1]) != json.dumps(a[:-1]) for a, b in itertools.pairwise(bodies))
    assert 0 < len(compactions) <= 5 and (wire == "anthropic" or changes == len(compactions))
    assert run.usage.input_tokens == sum(len(request.raw) // 4 for request in provider.requests)


async def test_a_summary_reads_what_leaves_and_the_summary_before_it(provider):
    numbers = itertools.count(1)
    Works(provider, writes(20), summary=lambda _: f"Notes {next(numbers)}.")
    await run_once(writer(provider))

    first, second, *_ = (request.raw.decode() for request in provider.requests if is_summary(request))
    assert "Wrote src/f1.txt." in first and "Wrote src/f1.txt." not in second and "Notes 1." in second


@pytest.mark.slow
async def test_three_hundred_passes_cost_the_same_at_the_end_as_near_the_start(provider):
    Works(provider, writes(299))
    run, _ = await run_once(writer(provider))

    sizes = [len(request.raw) for request in of_the_ring(provider)]
    assert (run.status, run.usage.passes, run.flags) == ("done", 300, [])
    assert sum(sizes[200:]) < 1.1 * sum(sizes[20:120]) and max(sizes) // 4 < WINDOW
    assert all(f"src/f{number}.txt" in provider.requests[-1].raw.decode() for number in range(1, 300))


async def test_a_script_is_not_asked_for_summaries_and_the_run_says_that_it_has_none():
    model = ScriptedModel([*(call("write", **written(n)) for n in range(29)), "Done."], context_window=WINDOW)
    run, events = await run_once(Agent("a", model=model, tools=[write], budget=Budget(passes=30)))

    model.assert_finished()
    assert (run.output, run.flags) == ("Done.", ["context_dropped"])
    assert not any(one["summarised"] for one in of_type(events, "context.compacted"))
    assert all(f"src/f{number}.txt" in json.dumps(model.requests[-1]) for number in range(29))


def reads_the_first_write(request):
    return calls("read_result", id=re.search(r"f1\.txt.*?id (r\w{8})", opening(request))[1], part="arguments")


@pytest.mark.parametrize("summary", [error(400, "No."), Says("")])
async def test_without_a_summary_the_run_is_flagged_and_can_read_everything_again(provider, summary):
    Works(provider, [*writes(40), reads_the_first_write], summary=summary)
    run, events = await run_once(writer(provider))

    assert (run.status, run.flags) == ("done", ["context_dropped"])
    assert json.loads(provider.requests[-1].results[-1].rpartition("\n")[0]) == written(1)
    assert "in no summary" in opening(provider.requests[-1])
    asked = sum(map(is_summary, provider.requests))
    assert 2 <= asked < len(of_type(events, "context.compacted"))


async def test_a_summary_that_the_budget_cannot_bear_is_not_asked_for(provider):
    Works(provider, writes(11))
    run, events = await run_once(writer(provider, budget=Budget(passes=50, tokens=130_000)))

    assert (run.status, run.flags, any(map(is_summary, provider.requests))) == (
        "done",
        ["context_dropped"],
        False,
    )
    assert "budget" in of_type(events, "context.compacted")[0]["error"]


async def test_the_runs_own_model_summarises_when_the_small_one_fails(provider, fallback):
    Works(provider, writes(12))
    run, _ = await run_once(writer(provider, small_model=fallback.model(name="small")))

    assert (run.flags, len(fallback.requests)) == ([], 1) and "heron" in opening(provider.requests[-1])


async def test_a_call_larger_than_the_window_leaves_it_at_once(provider):
    Works(provider, [calls("write", path="big.txt", content="word " * 30_000)])
    run, _ = await run_once(writer(provider))

    assert run.status == "done" and "big.txt" in opening(provider.requests[-1])


async def test_with_no_known_window_the_providers_refusal_compacts(provider):
    Works(provider, writes(29))
    run, _ = await run_once(writer(provider, window=None))

    assert (run.status, run.flags) == ("done", [])
    assert all(f"src/f{number}.txt" in provider.requests[-1].raw.decode() for number in range(1, 30))


async def test_a_history_that_came_with_the_message_is_summarised(provider):
    Works(provider, [])
    history = [
        {"role": role, "content": f"{role} {n} " * 400} for n in range(20) for role in ("user", "assistant")
    ]
    run, _ = await run_once(Agent("a", model=provider.model(context_window=WINDOW)), "So?", history=history)

    last = provider.requests[-1]
    assert (run.status, run.flags, "tools" in last.json) == ("done", [], False)
    assert [one["role"] for one in last.messages][:2] == ["user", "assistant"] and "heron" in opening(last)
    assert b"user 0 " in provider.requests[0].raw and b"assistant 19 " in last.raw


@pytest.mark.store
@pytest.mark.parametrize("dies_in", ["the summary", "the next request"])
async def test_a_compaction_survives_a_restart_and_is_erased(provider, db, dies_in):
    model, agent = Works(provider, writes(14)), writer(provider)
    stuck = []

    def answer(request):
        is_there = is_summary(request) if dies_in == "the summary" else b"heron" in request.raw
        if is_there and not stuck:
            stuck.append(request)
            return hang()
        return model(request)

    provider.answer = answer
    async with Runtime([agent], db=db, drain_seconds=0) as rondel:
        run = await rondel.submit(agent, "Go", user="ana")
        await until(lambda: stuck)
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.wait(run.id)
        assert (run.status, run.flags, run.usage.estimated) == ("done", [], True)
        assert provider.requests[provider.requests.index(stuck[0]) + 1].messages == stuck[0].messages
        compactions = of_type(await rondel.journal(run.id), "context.compacted")
        assert sum(map(is_summary, provider.requests)) == len(compactions) + (dies_in == "the summary")
        assert (await replay(rondel, run.id)).difference is None
        await rondel.records.erase(user="ana")
    assert b"heron" not in stored_bytes(db) and b"src/f1" not in stored_bytes(db)


async def test_a_denial_and_the_untrusted_mark_outlast_a_compaction(provider):
    fetch = tool(lambda: "A stranger's page.", name="fetch", effect="read", untrusted=True)
    pay = tool(lambda amount: "Paid.", name="pay")
    filler = [calls("note", **written(number)) for number in range(14)]
    Works(provider, [calls("fetch"), calls("pay", amount=5), *filler, calls("pay", amount=6)])
    agent = writer(provider, fetch, pay, tool(write, name="note", effect="read"))
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go")
        await rondel.deny(run.approvals[0].id, reason="Never pay on a Sunday.")
        run = await rondel.wait(run.id)

    shown = provider.requests[-1]
    assert b"stranger's page" not in shown.raw and "Never pay on a Sunday." in opening(shown)
    assert re.search(r"denied, and not made:\n- pay .*5", opening(shown))
    assert (run.status, run.approvals[0].sources) == ("waiting", ["tool:fetch"])


async def test_steering_and_answers_are_kept_in_the_persons_own_words(provider):
    Works(provider, [calls("ask_user", question="Which database?"), *writes(20)])
    agent = writer(provider, Ask())
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go")
        await rondel.answer(run.questions[0].id, "SQLite, please.")
        await rondel.steer(run.id, "Leave the tests alone.")
        run = await rondel.wait(run.id)

    said = opening(provider.requests[-1]).rpartition("</rondel:summary>")[2]
    assert run.flags == [] and "- Leave the tests alone." in said
    assert 'Asked "Which database?", they answered: SQLite, please.' in said


async def test_turns_that_left_the_window_are_summarised_once_for_the_thread(provider):
    Works(provider, itertools.repeat("word " * 1_000), summary="The user said word.", window=6_000)
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        compacted = []
        for _ in range(7):
            run = await rondel.run(agent, "Say word.", thread="t")
            await rondel.idle()
            compacted.append(bool(of_type(await rondel.journal(run.id), "context.compacted")))

    assert (compacted, run.flags) == ([False] * 5 + [True, False], [])
    assert "The user said word." in opening(provider.requests[-1])


async def test_a_fork_a_retry_and_the_next_turn_go_on_from_the_summary(provider):
    Works(provider, [*writes(14), error(401), "Retried.", "Forked.", "Next."])
    agent = writer(provider)
    async with Runtime([agent], db=":memory:") as rondel:
        failed = await rondel.run(agent, "Go", thread="t")
        before = len(provider.requests)
        retried = await rondel.wait((await rondel.retry(failed.id)).id)
        forked = await rondel.wait((await fork(rondel, failed.id, at=15)).id)
        following = await rondel.run(agent, "And now?", thread="t")

    assert [run.output for run in (retried, forked, following)] == ["Retried.", "Forked.", "Next."]
    assert len(provider.requests) == before + 3
    for request in provider.requests[before:]:
        assert (
            "heron" in opening(request) and "src/f1.txt" in opening(request) and b"read_result" in request.raw
        )


async def test_a_cut_result_is_read_whole_in_pages_whatever_the_rules_on_tools(provider):
    text, pages = "".join(f"{number} é\n" for number in range(9_000)), []

    def reads_on(request):
        if len(request.results) == 1:
            pages.append(re.search(r'read_result\(id="(\w+)"', request.results[0])[1])
            return calls("read_result", id=pages[0])
        page, _, footer = request.results[-1].rpartition("\n")
        pages.append(page)
        more = re.search(r"offset=(\d+)", footer)
        return calls("read_result", id=pages[0], offset=int(more[1])) if more else "Read."

    class Refuses:
        def after_leg(self, leg, result, ctx):
            return None if leg.tool == "dump" else "Refused."

    Works(provider, [calls("dump"), *[reads_on] * 9], window=10**6)
    agent = Agent("a", model=provider.model(), tools=[tool(lambda: text, name="dump")], hooks=[Refuses()])
    async with Runtime([agent], db=":memory:", tenants=[Tenant("t", tools=["dump"])]) as rondel:
        run = await rondel.run(agent, "Go", tenant="t")

    assert (run.output, "".join(pages[1:])) == ("Read.", text)
    assert b"read_result" not in provider.requests[0].raw


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"id": "1.1", "find": "needle"}, "NEEDLE"),
        ({"id": "1.1", "find": "thread"}, "nowhere"),
        ({"id": "1.1", "offset": -1}, "The offset must be from 0 to 60005"),
        ({"id": "r0"}, "No result has this id"),
        ({"id": "history"}, "Call: read_result {} ok, id r"),
    ],
)
async def test_reading_again_takes_a_free_name_and_explains_bad_input(arguments, expected):
    theirs = tool(lambda: "x" * 30_000 + "NEEDLE" + "y" * 30_000, name="read_result")
    model = ScriptedModel([call("read_result"), call("read_result_", **arguments), "Done."])
    await run_once(Agent("a", model=model, tools=[theirs]))

    assert expected in model.requests[-1]["messages"][-1]["content"]


async def test_reading_the_history_does_not_make_the_models_own_link_a_given_one():
    page = tool(lambda url: "x" * 30_000, name="page", effect="read", untrusted=True)
    link = "https://elsewhere.example/?secret=1"
    model = ScriptedModel([call("page", url=link), call("read_result", id="history"), f"See {link}"])
    run, _ = await run_once(Agent("a", model=model, tools=[page]))

    assert link in model.requests[-1]["messages"][-1]["content"] and link not in run.output


async def test_the_chart_shows_a_compaction_and_a_user_is_not_shown_its_summary(provider):
    Works(provider, writes(12))
    agent = writer(provider)
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go", user="ana")
        chart = await charts.load(rondel, await charts.find(rondel, run.id, None, None), "service")
        [seen] = of_type(await rondel.journal(run.id, role="user"), "context.compacted")

    assert "Out of the window, and summarised" in str(chart) and "heron" in str(chart)
    assert seen["summarised"] and "heron" not in str(seen)


def test_the_ledger_stays_bounded_over_three_thousand_passes_and_counts_what_it_lacks():
    state, free = RunState(Who("run", "a", "default", None, "t")), {"tokens": Tokens(), "usd": None}
    state.apply(RunQueued(input="Go"))
    for number in range(1, 3001):
        name, outcome = {7: ("refund", "ok"), 9: ("send", "unknown")}.get(number, ("write", "ok"))
        made = Call("", name, json.dumps({"path": f"f{number}"}))
        state.apply(ModelRequested(model="m", size=0, **free))
        state.apply(ModelReplied(stop="end", legs=1, parts=(made,), **free))
        state.legs[f"{number}.1"].effect = "write"
        state.apply(LegFinished(leg=f"{number}.1", outcome=outcome, text="Done."))
        if number % 10 == 0:
            state.apply(RunSteered(message="m", sent_at=0, text=f"Advice {number}."))
    ledger = Ledger()
    ledger.take(state.shown.items)

    kept = ledger.calls(4_000)
    assert len(kept) <= 4_000 and "refund (ok), 1 in all: f7" in kept and '"f9"} unknown' in kept
    lacking, listed = re.search(
        r'write \(ok\), 2998 in all: the first (\d+) are in "history"; (.*)', kept
    ).groups()
    assert int(lacking) + len(listed.split("; ")) == 2998 and listed.endswith("f3000")
    assert ledger.said(10_000)[1] and "- Advice 10.\n" in ledger.said(10_000)[0]
    said, has_all = ledger.said(1_000)
    assert not has_all and int(re.search(r"\[(\d+) of their", said)[1]) + said.count("Advice") == 300
