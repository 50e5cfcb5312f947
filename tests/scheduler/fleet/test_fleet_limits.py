"""Limits on the calls to one model, and what a 429 does."""

import asyncio
import threading

import pytest

from rondel import Agent, Budget, ConfigError, Model, Runtime
from rondel.models.throttle import Throttle

from helpers.provider import Raw, chunk, error, sse
from helpers.running import run_once, until

SOON = {"retry-after-ms": "5"}


def after(gate):
    return Raw([gate, sse(chunk("stop", content="Done."), "[DONE]")])


async def statuses(rondel):
    return sorted(run.status for run in await rondel.runs())


async def test_a_models_concurrency_is_kept_and_the_other_runs_stay_in_the_queue(provider, fallback):
    gate = threading.Event()
    provider.answer, fallback.answer = lambda request: after(gate), lambda request: "Free."
    limited, other = Agent("a", model=provider.model(concurrency=2)), Agent("b", model=fallback.model())
    async with Runtime([limited, other], db=":memory:") as rondel:
        await asyncio.gather(*(rondel.submit(limited, "Hi") for _ in range(9)))
        await until(lambda: len(provider.requests) == 2 and len(rondel._work.scheduler._held) == 4)
        assert (await rondel.run(other, "Hi")).output == "Free."
        assert await statuses(rondel) == ["done", *["queued"] * 5, *["running"] * 4]
        assert len(provider.requests) == 2
        gate.set()
        await rondel.idle()
        assert await statuses(rondel) == ["done"] * 10


async def test_a_run_whose_time_ends_while_it_waits_for_a_place_is_charged_nothing(provider):
    gate = threading.Event()
    provider.answer, model = lambda request: after(gate), provider.model(concurrency=1)
    patient, hasty = Agent("a", model=model), Agent("b", model=model, budget=Budget(seconds=0.3))
    async with Runtime([patient, hasty], db=":memory:") as rondel:
        first = await rondel.submit(patient, "Hi")
        await until(lambda: provider.requests)
        run = await rondel.run(hasty, "Hi")
        gate.set()
        assert (await rondel.wait(first.id)).status == "done"
    assert (run.status, run.reason, run.usage.usd, len(provider.requests)) == ("stopped", "seconds", 0, 1)


async def test_rate_limits_use_up_no_retries(provider, no_backoff):
    provider.play(*[error(429, headers=SOON)] * 8, error(500, headers=SOON), "Hello.")
    run, _ = await run_once(Agent("a", model=provider.model(retries=1)))
    assert (run.output, len(provider.requests)) == ("Hello.", 10)


async def test_a_rate_limit_that_never_lifts_ends_the_run_with_its_time_and_is_not_hammered(provider):
    provider.answer = lambda request: error(429, headers={"retry-after": "0"})
    run, _ = await run_once(Agent("a", model=provider.model(), budget=Budget(seconds=1.5)))
    assert run.status in ("failed", "stopped") and len(provider.requests) <= 5


async def test_a_fallback_still_goes_first_once_the_retries_are_spent(provider, fallback):
    provider.answer = lambda request: error(429, headers=SOON)
    run, _ = await run_once(Agent("a", model=[provider.model(), fallback.play("Hello.").model()]))
    assert (run.output, len(provider.requests)) == ("Hello.", 3)


async def test_a_429_holds_back_the_calls_of_other_runs_too(provider, fallback):
    provider.answer, fallback.answer = (
        lambda request: error(429, headers={"retry-after": "50"}),
        lambda _: "Hi.",
    )
    agent = Agent("a", model=[provider.model(), fallback.model()])
    async with Runtime([agent], db=":memory:") as rondel:
        assert [(await rondel.run(agent, "Hi")).output for _ in range(3)] == ["Hi."] * 3
    assert len(provider.requests) == 1


@pytest.mark.slow
async def test_a_burst_at_a_provider_that_takes_three_at_once_fails_no_run(provider, no_backoff):
    in_flight = []

    def answer(request):
        in_flight[:] = [gate for gate in in_flight if not gate.is_set()]
        if len(in_flight) >= 3:
            return error(429, headers=SOON)
        in_flight.append(gate := threading.Event())
        threading.Timer(0.05, gate.set).start()
        return after(gate)

    provider.answer = answer
    agent = Agent("a", model=provider.model())
    async with Runtime([agent], db=":memory:") as rondel:
        runs = await asyncio.gather(*(rondel.run(agent, "Hi") for _ in range(40)))
    assert {run.status for run in runs} == {"done"}
    assert 40 < len(provider.requests) < 160


async def test_the_limit_is_halved_once_for_a_burst_and_grows_back_to_the_setting():
    throttle, leave = Throttle(8), asyncio.Event()

    async def call():
        async with throttle.place():
            await leave.wait()

    tasks = [asyncio.create_task(call()) for _ in range(10)]
    await asyncio.sleep(0)
    tasks[8].cancel()
    for _ in range(8):
        throttle.refused(0, None)
    assert throttle.limit == 4
    leave.set()
    await asyncio.wait(tasks)
    for _ in range(40):
        throttle.answered()
    assert (throttle.limit, throttle.is_full) == (8, False)


@pytest.mark.parametrize("value", [0, 1.5, "2", True])
def test_a_wrong_concurrency_names_itself(value):
    with pytest.raises(ConfigError, match="concurrency must be a whole number"):
        Model("openai:x", concurrency=value)
