"""The breaker, one cap at a time. test_budget_properties.py tries them all together."""

import asyncio
import itertools
from decimal import Decimal

import pytest

from rondel import Agent, Budget, ConfigError, Runtime, ToolError, tool

from helpers.clock import LONG_LEASE, skip
from helpers.provider import WIRES, Raw, Says, calls, chunk, hang, sse
from helpers.running import of_type, outcomes, run_once, until


@tool(effect="read")
def page(number: int) -> str:
    return "Some words. " * 20


def tools_are_off(request):
    return request.json.get("tool_choice") in ("none", {"type": "none"})


def never_satisfied(usage=lambda request: (len(request.raw) // 4, 20)):
    """Asks for another page for as long as it may."""
    numbers = itertools.count()

    def answer(request):
        if tools_are_off(request):
            return Says("That is all I found.", usage=usage(request))
        return Says(calls=[("page", {"number": next(numbers)})], usage=usage(request))

    return answer


@pytest.mark.parametrize("wire", WIRES)
async def test_the_last_pass_has_its_tools_off_so_that_the_person_gets_an_answer(provider, wire):
    provider.answer = never_satisfied()
    run, _ = await run_once(Agent("a", model=provider.model(wire), tools=[page], budget=Budget(passes=4)))

    assert (run.status, run.reason, run.usage.passes) == ("done", "passes", 4)
    assert [tools_are_off(request) for request in provider.requests] == [False, False, False, True]
    assert provider.requests[3].json["tools"] == provider.requests[0].json["tools"]


async def test_calls_in_the_last_pass_are_not_run(provider):
    provider.answer = lambda request: Says("One more.", [("page", {"number": len(request.results)})])
    run, events = await run_once(Agent("a", model=provider.model(), tools=[page], budget=Budget(passes=2)))
    assert (run.status, run.reason, run.output) == ("stopped", "passes", None)
    assert outcomes(events) == ["ok", "skipped"]


@pytest.mark.parametrize(("cap", "amount"), [("tokens", 12_000), ("usd", Decimal("0.1"))])
async def test_a_run_uses_most_of_its_cap_and_still_answers(provider, cap, amount):
    provider.answer = never_satisfied()
    budget = Budget(passes=100, **{cap: amount})
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[page], budget=budget))

    spent = run.usage.usd if cap == "usd" else run.usage.input_tokens + run.usage.output_tokens
    assert (run.status, run.reason) == ("done", cap)
    assert amount * 7 / 10 < spent <= amount


async def test_the_output_limit_is_lowered_to_what_is_left(provider):
    provider.answer = lambda request: Says("It was", usage=(30, request.json["max_tokens"]), cut_off=True)
    run, _ = await run_once(Agent("a", model=provider.model(), budget=Budget(tokens=1000)))

    assert 500 < provider.requests[0].json["max_tokens"] < 1000 - len(provider.requests[0].raw)
    assert (run.status, run.reason, run.flags) == ("done", "tokens", ["cut_off"])


async def test_the_output_limit_is_16384_unless_set(provider):
    provider.answer = lambda request: "Hi."
    await run_once(Agent("a", model=provider.model()))
    await run_once(Agent("a", model=provider.model(max_output_tokens=9000)))
    assert [request.json["max_tokens"] for request in provider.requests] == [16_384, 9000]


@pytest.mark.parametrize(("cap", "amount"), [("tokens", 500), ("usd", "0.001"), ("usd", 0)])
async def test_if_no_useful_call_fits_none_is_sent(provider, cap, amount):
    run, _ = await run_once(Agent("a", model=provider.model(), budget=Budget(**{cap: amount})), "é" * 300)
    assert (run.status, run.reason, run.usage.usd, provider.requests) == ("stopped", cap, 0, [])


async def test_the_same_call_failing_twice_brings_the_last_pass(provider):
    def fetch(url: str, retries: float) -> str:
        raise ToolError("Down.")

    provider.play(
        calls("fetch", url="a", retries=1),
        calls("fetch", url="b", retries=1),
        Says(calls=[("fetch", '{"retries": 1.0,   "url": "a"}')]),
        "It is down.",
    )
    run, _ = await run_once(Agent("a", model=provider.model(), tools=[fetch]))

    assert (run.status, run.reason) == ("done", "repeated_failure")
    assert [tools_are_off(request) for request in provider.requests] == [False, False, False, True]


async def out_of_time(monkeypatch, when, **settings):
    """A run whose deadline comes as soon as `when` holds."""
    agent = Agent("a", budget=Budget(seconds=50), **settings)
    async with Runtime([agent], db=":memory:", lease_seconds=LONG_LEASE) as rondel:
        run = await rondel.submit(agent, "Hello")
        await until(when)
        skip(monkeypatch, 50)
        return await rondel.wait(run.id)


async def test_at_the_deadline_a_model_call_is_cancelled_and_charged(provider, monkeypatch):
    provider.play(hang())
    run = await out_of_time(monkeypatch, lambda: provider.requests, model=provider.model())
    assert (run.status, run.reason, run.usage.estimated, len(provider.requests)) == (
        "stopped",
        "seconds",
        True,
        1,
    )


async def test_at_the_deadline_legs_are_cancelled(provider, monkeypatch):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def send() -> str:
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    provider.play(calls("send"))
    run = await out_of_time(monkeypatch, started.is_set, model=provider.model(), tools=[send])
    assert (run.status, run.reason, run.flags) == ("stopped", "seconds", ["outcome_unknown"])
    assert cancelled.is_set()


async def test_when_time_is_nearly_up_the_last_pass_comes(provider, monkeypatch):
    @tool(effect="read")
    async def page(number: int) -> str:
        skip(monkeypatch, 40)
        return "Words."

    provider.answer = never_satisfied()
    agent = Agent("a", model=provider.model(), tools=[page], budget=Budget(passes=99, seconds=300))
    async with Runtime([agent], db=":memory:", lease_seconds=LONG_LEASE) as rondel:
        run = await rondel.run(agent, "Hello")
    assert (run.status, run.reason) == ("done", "seconds")
    assert run.usage.passes > 2


async def test_fault_54_a_dollar_cap_on_a_model_without_a_price_is_refused(provider):
    """Elsewhere an unpriced model counts as free, and its budget never trips."""
    unpriced = provider.model(price=None)
    for models in (unpriced, [provider.model(), unpriced]):
        with pytest.raises(
            ConfigError, match=r"price of openai-chat:stand-in is not known.*Give the model a price"
        ):
            Runtime([Agent("a", model=models, budget=Budget(usd=1))], db=":memory:")

    provider.play("Hi.")
    run, _ = await run_once(Agent("a", model=unpriced))
    assert run.usage.usd is run.to_json()["usage"]["usd"] is None


@pytest.mark.parametrize("usage", [None, (0, 0)])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_54_a_stream_without_usage_is_not_free(provider, wire, usage):
    """Elsewhere streamed calls were logged at zero."""
    provider.play(Says("Hi.", usage=usage))
    run, events = await run_once(Agent("a", model=provider.model(wire)))

    [reserved] = of_type(events, "model.requested")
    assert run.usage.estimated
    assert run.usage.usd == Decimal(reserved["usd"]) > Decimal("0.04")


async def test_fault_55_an_abandoned_call_is_charged_its_reservation(provider):
    """The provider finishes and bills a call whose caller has gone, and other ledgers miss it."""
    provider.play(Raw([sse(chunk(content="Once upon")), 600]))
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.submit(agent, "Tell a story")
        await until(lambda: provider.requests)
        run = await rondel.cancel(run.id)
        [reserved] = of_type(await rondel.journal(run.id), "model.requested")

    assert (run.status, run.usage.estimated, run.usage.output_tokens) == ("cancelled", True, 16_384)
    assert run.usage.usd == Decimal(reserved["usd"])


async def test_money_is_exact(provider):
    provider.answer = never_satisfied(lambda request: (1, 1))
    model = provider.model(price={"input": 0.1, "output": 0.2})
    run, _ = await run_once(Agent("a", model=model, tools=[page], budget=Budget(passes=3)))
    assert run.to_json()["usage"]["usd"] == "0.0000009"
