"""What only a provider of the user's own can do. test_every_provider.py has the rest."""

import itertools
from types import SimpleNamespace

import pytest

from rondel import Agent, Budget, ConfigError, Model, Runtime
from rondel.providers import Finish, Message, ProviderError, Reasoning, ToolCall

from helpers.recordings import drive
from helpers.running import of_type, run_once

pytestmark = pytest.mark.usefixtures("no_backoff")


def own(stream, **settings):
    return Model("acme:large", via=SimpleNamespace(stream=stream), **settings)


async def test_it_is_given_the_conversation_in_plain_objects():
    requests = []

    async def stream(request):
        requests.append(request)
        if len(requests) == 1:
            yield Reasoning({"seal": 1})
            yield ToolCall("weather", '{"city": "Atlantis"}', id="w1")
        else:
            yield "Sunk."

    run, _, _ = await drive(own(stream, options={"tier": "gold"}))
    request = requests[1]
    _, said, result = request.messages

    assert (run.output, request.model, request.options) == ("Sunk.", "large", {"tier": "gold"})
    assert [tool["name"] for tool in request.tools] == ["weather", "clock"] and request.may_call_tools
    call = ToolCall("weather", {"city": "Atlantis"}, "w1")
    assert said == Message(role="assistant", images=[], calls=[call], reasoning=[Reasoning({"seal": 1})])
    assert (result.role, result.call_id, result.failed) == ("tool", "w1", True)


async def test_the_breaker_stops_a_call_that_the_budget_cannot_bear():
    called = []

    async def stream(request):
        called.append(request)
        yield "Hi."

    priced = own(stream, price={"input": 1000, "output": 1000})
    run, _ = await run_once(Agent("a", model=priced, budget=Budget(usd="0.01")))
    assert (run.status, run.reason, called) == ("stopped", "usd", [])
    with pytest.raises(ConfigError, match="price of acme:large is not known"):
        Runtime([Agent("a", model=own(stream), budget=Budget(usd=1))], db=":memory:")


async def test_its_wait_is_obeyed():
    refusals = [ProviderError("Slow down.", status=429, retry_after=0.05)]

    async def stream(request):
        if refusals:
            raise refusals.pop()
        yield "Hi."

    run, events = await run_once(Agent("a", model=own(stream)))
    assert (run.output, of_type(events, "model.failed")[0]["wait"]) == ("Hi.", 0.05)


async def test_it_can_refuse_a_temperature():
    async def stream(request):
        if request.temperature is not None:
            raise ProviderError("No temperature here.", status=400)
        yield "Hi."

    run, _ = await run_once(Agent("a", model=own(stream, temperature=0.5)))
    assert run.output == "Hi."


async def test_one_that_never_stops_is_given_up_and_closed():
    closed = []

    async def stream(request):
        try:
            for _ in itertools.count():
                yield "word " * 2000
        finally:
            closed.append(True)

    run, _ = await run_once(Agent("a", model=own(stream), output={"type": "object"}))
    assert "far past its output limit" in run.error and closed == [True]


def yielding(event):
    async def stream(request):
        yield event

    return stream


async def returning(request):
    return "Hi."


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        (returning, "must be an `async def` that yields"),
        (yielding({"text": "Hi."}), "not dict"),
        (yielding(Finish(stop="length")), "not 'length'"),
        (yielding(ToolCall("a", {"b": {1}})), "ToolCall must hold only JSON values"),
        (lambda request: 1 / 0, "raised ZeroDivisionError"),
    ],
)
async def test_its_mistakes_are_named(stream, said):
    run, _ = await run_once(Agent("a", model=own(stream)))
    assert run.status == "failed" and said in run.error


def test_wrong_settings_are_named():
    with pytest.raises(ConfigError, match="via must be an object that has a stream method"):
        Model("acme:large", via=returning)
    with pytest.raises(ConfigError, match="takes no base_url, api_key"):
        own(returning, api_key="made-up")
