import asyncio
import random
import threading
from decimal import Decimal

import pytest

from rondel import Agent, Budget, ConfigError, File, Flow, Runtime, ToolContext, tool, workflow
from rondel.service.base import parts_of

from helpers.provider import Says, calls, error


def echo(request):
    return Says(request.messages[-1]["content"].upper(), usage=(200, 50))


def cost_of(provider):
    return Decimal("0.0009") * len(provider.requests)


async def test_results_come_in_the_inputs_order_however_they_finish(db, provider):
    chance = random.Random(7)
    provider.answer = lambda request: Says(
        request.messages[-1]["content"].upper(), delay=chance.random() / 30
    )
    inputs = [f"word {number % 20}" for number in range(30)]
    async with Runtime([Agent("a", model=provider.model())], db=db) as runtime:
        runs = await runtime.batch("a", iter(inputs))
    assert [run.output for run in runs] == [one.upper() for one in inputs]
    assert len({run.id for run in runs}) == 30


async def test_a_second_go_does_only_what_is_not_done_though_the_inputs_have_moved(db, provider):
    provider.answer = lambda request: error(400) if "flaky" in str(request.messages) else echo(request)
    async with Runtime([Agent("a", model=provider.model())], db=db) as runtime:
        first = await runtime.batch("a", ["one", "flaky", "", "one", object()], key="june")
        assert [run.status for run in first] == ["done", "failed", "failed", "done", "failed"]
        assert "empty" in first[2].error and not first[2].id
        provider.answer, provider.requests = echo, []
        second = await runtime.batch("a", ["new", "one", "one", "flaky", "one"], key="june")
        assert [run.output for run in second] == ["NEW", "ONE", "ONE", "FLAKY", "ONE"]
        assert (second[1].id, second[2].id, second[3].retry_of) == (first[0].id, first[3].id, first[1].id)
        assert len(provider.requests) == 3
        await runtime.batch("a", ["flaky"], key="june")
        await runtime.batch("a", ["one"], key="july")
        assert len(provider.requests) == 4


@pytest.mark.parametrize("cap", [{"usd": "0.02"}, {"tokens": 5_000}])
async def test_one_budget_holds_for_the_whole_and_raising_it_finishes_the_rest(db, provider, cap):
    provider.answer = echo
    inputs = [f"{number} {'word ' * 40}" for number in range(60)]
    async with Runtime([Agent("a", model=provider.model(max_output_tokens=60))], db=db) as runtime:
        for _ in range(2):
            runs = await runtime.batch("a", inputs, key="k", budget=Budget(**cap))
            done = sum(run.status == "done" for run in runs)
            assert 15 < done == len(provider.requests) <= (20 if "tokens" in cap else 22)
        assert {run.reason for run in runs if run.status != "done"} == {"batch"}
        assert not runs[-1].id and "budget" in runs[-1].explain()
        runs = await runtime.batch("a", inputs, key="k", budget=Budget(usd=1))
    assert [run.output for run in runs] == [one.upper() for one in inputs]
    assert len(provider.requests) == 60


async def test_sub_agents_and_two_goes_at_once_share_the_budget(db, provider):
    def answer(request):
        asks = request.json.get("tools") and not request.results
        return Says("x" * (not asks), [("b", {"input": "word " * 40})] * bool(asks), (200, 50))

    provider.answer, model = answer, provider.model(max_output_tokens=60)
    agent = Agent("a", model=model, tools=[Agent("b", model=model)])
    async with Runtime([agent], db=db) as one, Runtime([agent], db=db) as other:
        inputs, options = (
            [f"{n} {'word ' * 40}" for n in range(20)],
            {"key": "k", "budget": Budget(usd="0.02")},
        )
        await asyncio.gather(one.batch("a", inputs, **options), other.batch("a", inputs[::-1], **options))
    assert Decimal("0.015") < cost_of(provider) <= Decimal("0.02")


async def test_a_spent_budget_gives_no_cut_off_or_hurried_answer_as_done(db, provider):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "Paid."

    def answer(request):
        assert request.json.get("tool_choice") != "none"
        most = request.json.get("max_tokens") or request.json["max_completion_tokens"]
        if not request.results:
            return calls("pay")
        return Says("Whole.", usage=(20, 500)) if most >= 500 else Says("Wh", usage=(20, most), cut_off=True)

    provider.answer = answer
    async with Runtime([Agent("a", model=provider.model(), tools=[pay])], db=db) as runtime:
        [run] = await runtime.batch("a", ["Pay"], key="k", budget=Budget(usd="0.004"))
        assert (run.status, run.reason, len(provider.requests)) == ("stopped", "batch", 2)
        [run] = await runtime.batch("a", ["Pay"], key="k", budget=Budget(usd=1))
    assert (run.output, paid) == ("Whole.", [1])


async def test_a_waiting_run_holds_no_place_and_a_cancelled_one_stays_cancelled(db, provider):
    @tool(approval=True)
    def pay() -> str:
        return "Paid."

    provider.answer = lambda request: Says("Paid.") if request.results else calls("pay")
    async with Runtime([Agent("a", model=provider.model(), tools=[pay])], db=db) as runtime:
        one, two, _ = await runtime.batch("a", ["1", "2", "3"], key="k", concurrency=1)
        await runtime.approve(one.approvals[0].id)
        await runtime.cancel(two.id)
        again = await runtime.batch("a", ["1", "2", "3"], key="k")
        assert [run.status for run in again] == ["done", "cancelled", "waiting"]
        assert len(await runtime.approvals()) == 1


@pytest.mark.slow
async def test_files_tables_and_contexts_reach_the_agent_and_nothing_is_learned(db, provider):
    seen = []

    def note(ctx: ToolContext):
        seen.append(dict(ctx.context))
        return ""

    provider.answer = lambda request: Says("Read.")
    agent = Agent("a", model=provider.model(), instructions=note, memory=True)
    inputs = [File(b"Total: 12", "text/plain", name="a.txt"), {"total": Decimal(3)}, {"input": "Hi", "id": 7}]
    async with Runtime([agent], db=db) as runtime:
        runs = await runtime.batch("a", inputs, user="ana", context={"month": "June"}, concurrency=1)
        await runtime.idle()
        assert seen == [{"month": "June"}] * 2 + [{"id": 7, "month": "June"}]
    assert [run.input for run in runs] == ["a.txt", '{"total":"3"}', "Hi"]
    assert runs[0].flags == ["untrusted"] and "Total: 12" in str(provider.requests[0].messages)
    assert len(provider.requests) == 3


async def test_a_batch_leaves_room_for_a_chat(db, provider):
    chatted = threading.Event()

    def answer(request):
        return Says("Hi.", delay=0 if request.messages[-1]["content"] == "Hello" else chatted)

    provider.answer = answer
    async with Runtime([Agent("a", model=provider.model())], db=db, concurrency=4) as runtime:
        batch = asyncio.create_task(runtime.batch("a", map(str, range(12)), concurrency=100))
        while len(provider.requests) < 2:
            await asyncio.sleep(0.01)
        assert (await runtime.run("a", "Hello")).status == "done" and len(provider.requests) == 3
        chatted.set()
        assert {run.status for run in await batch} == {"done"}


async def test_a_chat_does_not_queue_behind_the_same_persons_batch(db, provider):
    provider.answer = echo
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=db, worker=False) as sender:
        batch = asyncio.create_task(sender.batch("a", map(str, range(20)), concurrency=20))
        while len(await sender.runs()) < 20:
            await asyncio.sleep(0.01)
        await sender.submit("a", "Hello")
        async with Runtime([agent], db=db, concurrency=1):
            await batch
    assert "Hello" in [request.messages[-1]["content"] for request in provider.requests[:3]]


async def test_a_worker_of_its_own_threads_lets_the_finished_go_and_delivers_them_all(
    db, provider, monkeypatch
):
    monkeypatch.setattr("rondel.scheduler.own_threads._LOOKED_OVER_AT", 4)
    delivered, provider.answer = [], echo
    agent = Agent("a", model=provider.model(), deliver=[lambda run, ctx: delivered.append(run.id)])
    async with Runtime([agent], db=db, worker="own") as runtime:
        for count in (10, 5):
            await runtime.batch("a", map(str, range(count)), concurrency=2)
            await runtime.idle()
        scheduler = parts_of(runtime).work.scheduler
        assert len(getattr(scheduler, "_executor", scheduler).scope().threads) <= 5
    assert len(set(delivered)) == 15


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ("text", {}, "must be a list"),
        (["x"], {"concurrency": 0}, "concurrency"),
        (["x"], {"thread": "t"}, "thread"),
        (["x"], {"budget": Budget(usd=1)}, "price"),
    ],
)
async def test_a_bad_batch_is_refused_before_anything_runs(db, provider, inputs, options, words):
    async with Runtime([Agent("a", model=provider.model(price=None))], db=db) as runtime:
        with pytest.raises(ConfigError, match=words):
            await runtime.batch("a", inputs, **options)
        assert await runtime.runs() == []


async def test_workflows_share_the_budget_sleep_and_pay_once_over_two_goes(db, provider):
    paid, provider.answer = [], echo
    reader = Agent("reader", model=provider.model(max_output_tokens=60))

    def pay(to: str) -> str:
        paid.append(to)
        return to

    @workflow(agents=[reader])
    async def settle(flow: Flow, input: str) -> str:
        await flow.step(pay, to=input)
        await flow.sleep(0.05)
        return (await flow.run(reader, f"{input} {'word ' * 40}")).output[:2].strip()

    inputs = [str(number) for number in range(8)]
    async with Runtime([settle], db=db) as runtime:
        runs = await runtime.batch(settle, inputs, key="k", budget=Budget(usd="0.004"))
        assert {(run.status, run.reason) for run in runs} == {("done", None), ("stopped", "batch")}
        assert cost_of(provider) <= Decimal("0.004")
        runs = await runtime.batch(settle, inputs, key="k", budget=Budget(usd=1))
    assert [run.output for run in runs] == inputs == sorted(paid)
    assert len(provider.requests) == 8
