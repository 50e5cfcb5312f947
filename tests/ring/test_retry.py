import asyncio
import contextvars

import pytest

from rondel import Agent, Budget, Conflict, File, NotFound, Runtime, Spend, ToolContext, tool
from rondel.replay import fork
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls, error
from helpers.running import of_type, outcomes, run_once, until

pytestmark = pytest.mark.store

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
DOWN = error(400, "The provider is down.")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(order: int, amount: float = 20):
        paid.append(order)
        return f"Refunded order {order}."

    return refund


async def test_a_retry_keeps_finished_legs_and_is_made_once(provider, db, refund, paid):
    provider.play(calls("refund", order=7), DOWN, "It is refunded.", "You are welcome.")
    delivered = []
    agent = Agent(
        "a", model=provider.model(), tools=[refund], deliver=[lambda run, ctx: delivered.append(run)]
    )
    async with Runtime([agent], db=db) as rondel:
        failed = await rondel.run(agent, "Refund 7", user="ana", thread="t", key="k")
        tries = await asyncio.gather(*(rondel.retry(failed.id) for _ in range(5)))
        await rondel.run(agent, "Thanks", user="ana", thread="t")
        under_its_key = await rondel.run(agent, "Refund 7", user="ana", thread="t", key="k")
        await rondel.idle()
    again = tries[0]
    assert {one.id for one in tries} == {under_its_key.id} != {failed.id}
    assert (again.output, again.thread, again.user, again.retry_of) == (
        "It is refunded.",
        "t",
        "ana",
        failed.id,
    )
    assert (paid, again.usage.passes, len(delivered)) == ([7], 1, 3)
    # The retry is shown what the failed request was, and the next turn sees one refund, not two.
    assert provider.requests[2].results == provider.requests[3].results == ["Refunded order 7."]
    assert [request.raw.count(b"Refund 7") for request in provider.requests] == [1, 1, 1, 1]


async def test_a_chain_of_retries_loses_nothing_even_if_one_never_started(provider, db, refund, paid):
    # After a 400, a long request is sent again in a smaller form, which would take the next reply.
    shut = error(403, "The account is suspended.")
    provider.play(calls("refund", order=1), shut, calls("refund", order=2), shut, "Both.", "Bye.")
    agent = Agent("a", model=provider.model(), tools=[refund])
    async with Runtime([agent], db=db) as rondel:
        first = await rondel.run(
            agent, "Refund both", thread="t", files=[File(PNG, "image/png", untrusted=False)]
        )
        second = await rondel.retry(first.id)
    async with Runtime([agent], db=db, worker=False) as rondel:
        third = await rondel.cancel((await rondel.retry(second.id, wait=False)).id)
    async with Runtime([agent], db=db, worker="own") as rondel:
        last = await rondel.retry(third.id)
        await rondel.run(agent, "Thanks", thread="t")
    assert (last.output, paid) == ("Both.", [1, 2])
    for request in provider.requests[-2:]:
        assert request.results == ["Refunded order 1.", "Refunded order 2."]
        assert request.raw.count(b"image/png") == 1


async def test_a_run_that_a_cap_stopped_goes_on_once_the_cap_is_raised(provider, db):
    provider.play("Hello.")
    async with Runtime([Agent("a", model=provider.model(), spend=Spend(usd_per_day=1e-6))], db=db) as rondel:
        stopped = await rondel.run("a", "Hi", key="k")
    async with Runtime([Agent("a", model=provider.model(), spend=Spend(usd_per_day=1))], db=db) as rondel:
        assert (stopped.reason, (await rondel.retry(stopped.id)).output) == ("spend_cap", "Hello.")


async def test_a_retry_has_its_own_passes_and_runs_the_calls_that_were_skipped(db, refund, paid):
    model = ScriptedModel(
        [call("refund", order=1), call("refund", order=2), call("refund", order=3), "Done."]
    )
    async with Runtime([Agent("a", model=model, tools=[refund], budget=Budget(passes=2))], db=db) as rondel:
        stopped = await rondel.run("a", "Go")
        assert (stopped.reason, paid) == ("passes", [1])
        assert ((await rondel.retry(stopped.id)).output, paid) == ("Done.", [1, 2, 3])


async def test_a_cancelled_wait_asks_again_and_shows_what_was_done(db, refund, paid):
    mail = tool(lambda: "sent", name="mail", approval=True)
    model = ScriptedModel([[call("refund", order=1), call("mail")], "Done."])
    async with Runtime([Agent("a", model=model, tools=[refund, mail])], db=db) as rondel:
        cancelled = await rondel.cancel((await rondel.run("a", "Go")).id)
        [asked] = (again := await rondel.retry(cancelled.id)).approvals
        await rondel.approve(asked.id)
        assert ((await rondel.wait(again.id)).output, paid) == ("Done.", [1])
    assert (asked.tool, [one["tool"] for one in asked.done_before]) == ("mail", ["refund"])


@pytest.mark.parametrize(("effect", "starts"), [("write", 1), ("idempotent", 2)])
async def test_an_interrupted_leg_starts_again_only_if_that_is_safe_and_under_its_key(db, effect, starts):
    keys = []

    async def send(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(600 if len(keys) == 1 else 0)

    agent = Agent("a", model=ScriptedModel([call("send"), "Done."]), tools=[tool(send, effect=effect)])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.submit("a", "Go")
        await until(lambda: keys)
        again = await rondel.retry((await rondel.cancel(run.id)).id)
    assert (again.output, keys) == ("Done.", keys[:1] * starts)
    assert ("outcome_unknown" in again.flags) == (effect == "write")


async def test_a_second_sub_agent_does_not_repeat_what_a_failed_one_did(provider, db, refund, paid):
    asks, pays = calls("clerk", input="Refund 7"), calls("refund", order=7)
    provider.play(asks, pays, DOWN, DOWN, asks, pays)
    clerk = Agent("clerk", model=provider.model(), tools=[refund])
    async with Runtime([Agent("a", model=provider.model(), tools=[clerk])], db=db) as rondel:
        again = await rondel.retry((await rondel.run("a", "Go")).id)
    assert (again.status, paid, again.approvals[0].done_before[0]["arguments"]) == (
        "waiting",
        [7],
        {"order": 7},
    )


async def test_a_retry_leaves_an_unstarted_call_to_the_model_once_the_thread_has_gone_on(db, refund, paid):
    asked = asyncio.Event()

    async def first_time_hangs():
        if not asked.is_set():
            asked.set()
            await asyncio.sleep(600)

    model = ScriptedModel(
        [call("refund", order=1), call("refund", order=1), "Paid.", "That is done already."]
    )
    agent = Agent("a", model=model, tools=[tool(refund, approval=first_time_hangs)])
    async with Runtime([agent], db=db) as rondel:
        stale = await rondel.submit("a", "Refund 1", thread="t")
        await asked.wait()
        await rondel.cancel(stale.id)
        await rondel.run("a", "Refund 1, please", thread="t")
        assert ((await rondel.retry(stale.id)).output, paid) == ("That is done already.", [1])


async def test_a_retrys_tools_see_the_context_variables_of_whoever_awaits_it(provider, db):
    who = contextvars.ContextVar("who", default="nobody")
    provider.play(DOWN, calls("whoami"), "Done.")
    agent = Agent("a", model=provider.model(), tools=[tool(lambda: who.get(), name="whoami")])
    async with Runtime([agent], db=db) as rondel:
        failed = await rondel.run("a", "Go")
        who.set("ana")
        await rondel.retry(failed.id)
    assert provider.requests[2].results == ["ana"]


async def test_a_task_given_twice_in_one_reply_is_done_once_by_a_sub_agent_that_writes(refund, paid):
    clerk = Agent("clerk", model=ScriptedModel([call("refund", order=1), "Paid."]), tools=[refund])
    model = ScriptedModel([[call("clerk", input="Refund 1")] * 2, "Done."])
    _, events = await run_once(Agent("a", model=model, tools=[clerk]))
    assert (paid, outcomes(events)) == ([1], ["ok", "skipped"])


async def test_later_turns_and_approvers_are_shown_what_a_failed_turn_did(provider, db, refund):
    provider.play(calls("refund", order=7), DOWN, calls("refund", order=7))
    agent = Agent("a", model=provider.model(), tools=[tool(refund, approval=True)])
    async with Runtime([agent], db=db) as rondel:
        first = await rondel.run("a", "Refund 7", thread="t", user="ana")
        await rondel.approve(first.approvals[0].id)
        await rondel.wait(first.id)
        later = await rondel.run("a", "Refund 7, I said", thread="t", user="ana")
        [for_the_customer] = (await rondel.get(later.id, role="user")).approvals
    [asked] = later.approvals
    assert asked.done_before == [
        {"tool": "refund", "arguments": {"order": 7}, "outcome": "ok", "run_id": first.id}
    ]
    assert "already called refund" in asked.why and for_the_customer.done_before == []
    assert b"without an answer: failed. Before that it called: refund (ok)." in provider.requests[2].raw


async def test_only_ones_own_run_without_an_answer_can_be_tried_again(provider, db):
    provider.play("Hi.", DOWN, DOWN)
    async with Runtime([Agent("a", model=provider.model(), max_input_chars=9)], db=db) as rondel:
        done, failed = [await rondel.run("a", "Hello", user="ana") for _ in range(2)]
        forked = await rondel.wait((await fork(rondel, done.id, at=1)).id)
        for run, why in [
            (done, "is done"),
            (forked, "is a fork"),
            (await rondel.run("a", "x" * 10), "refused"),
        ]:
            with pytest.raises(Conflict, match=why):
                await rondel.retry(run.id)
        with pytest.raises(NotFound):
            await rondel.retry(failed.id, user="bo")
        await rondel.records.erase(user="ana")
        with pytest.raises((Conflict, NotFound)):
            await rondel.retry(failed.id)


async def test_a_write_that_one_reply_holds_twice_runs_once_and_may_be_asked_for_again(
    provider, refund, paid
):
    same = [("refund", {"order": 7}), ("refund", {"order": "7"}), ("refund", {"amount": 20, "order": 7})]
    provider.play(Says(calls=[*same, ("refund", {"order": 8})]), calls("refund", order=7), "Done.")
    run, events = await run_once(Agent("a", model=provider.model(), tools=[refund]))
    assert (run.output, run.reason, sorted(paid)) == ("Done.", None, [7, 7, 8])
    assert outcomes(events) == ["ok", "skipped", "skipped", "ok", "ok"]
    assert "ask for it again" in provider.requests[1].results[1]


async def test_a_repeated_write_asks_for_one_approval_and_a_repeated_read_runs(refund):
    look = tool(lambda: "seen", name="look", effect="read")
    model = ScriptedModel([[call("refund", order=7), call("refund", order=7), call("look"), call("look")]])
    run, events = await run_once(Agent("a", model=model, tools=[tool(refund, approval=True), look]))
    assert (len(run.approvals), len(of_type(events, "leg.started"))) == (1, 2)


def test_run_sync_says_at_once_that_nobody_can_approve_a_run_that_it_did_not_keep(refund):
    agent = Agent("a", model=ScriptedModel([call("refund", order=7)]), tools=[tool(refund, approval=True)])
    with pytest.warns(RuntimeWarning, match='db="rondel.db"'):
        run = agent.run_sync("Refund 7")
    assert "Nobody can ever" in run.explain()
