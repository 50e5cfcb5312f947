import json
from decimal import Decimal

import pytest

from rondel import Agent, Budget, Runtime, Tenant, tool
from rondel.embedding.vectors import Vectors
from rondel.replay import fork
from rondel.replay.replaying import replay_recording, whole
from rondel.service.operating import charts
from rondel.testing import ScriptedModel, call

from helpers.provider import Says, calls, error
from helpers.running import of_type, run_once

ABOUT = {
    "get_weather": "The forecast for a city: rain, wind and temperature.",
    "refundOrder": "Give a customer their money back.",
    "send_email": "Send a message to an address.",
    "book_flight": "Reserve a seat on a plane.",
}


def made(name, description, **options):
    return tool(lambda text="": f"{name} ran.", name=name, description=description, **options)


def catalog(fillers=0, padding=0, **options):
    tools = [made(name, about, **options.get(name, {})) for name, about in ABOUT.items()]
    about = "Query the warehouse's database table." + " Column." * padding
    return tools + [made(f"table_{number}", about) for number in range(fillers)]


def shown(request):
    body = request if isinstance(request, dict) else request.json
    return [one["function"]["name"] for one in body.get("tools", ())]


def searching(*steps, tools=None, **settings):
    model = ScriptedModel([*steps, "Done."], context_window=settings.pop("window", None))
    return Agent("a", model=model, tools=tools or catalog(20), tool_search=True, **settings), model


@pytest.mark.slow
async def test_with_two_hundred_tools_the_first_request_is_small_and_vectors_are_made_once(
    provider, monkeypatch
):
    embedded, embed = [], Vectors.embed
    monkeypatch.setattr(
        Vectors, "embed", lambda *given, **more: embedded.append(given[1]) or embed(*given, **more)
    )
    provider.play(
        *[calls("find_tools", query="Do I need an umbrella in Oslo?"), calls("get_weather"), "No."] * 2
    )
    agent = Agent("a", model=provider.model(), tools=catalog(196), tool_search=True)
    async with Runtime([agent], db=":memory:") as rondel:
        runs = [await rondel.run(agent, "Rain?") for _ in range(2)]
        chart = await charts.load(rondel, await charts.find(rondel, runs[0].id, None, None), "service")

    first, second, third = provider.requests[:3]
    assert len(first.raw) < 1_000 and shown(first) == ["find_tools"] == shown(provider.requests[3])
    assert shown(second)[1] == "get_weather" and not any("table" in name for name in shown(second))
    assert third.raw.startswith(second.raw.removesuffix(b"]}")) and third.results[-1] == "get_weather ran."
    assert (len(embedded), runs[1].flags) == (1, []) and "Loaded: get_weather" in str(chart)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("reimburse a purchase", "refundOrder"),
        ("table_17", "table_17"),
        ("Quel temps fera-t-il demain à Paris, va-t-il pleuvoir ?", "get_weather"),
        ("飛行機の座席を予約したい", "book_flight"),
        ("Who composed the opera Carmen?", None),
        ("xqzv blorf", None),
        (" ", None),
    ],
)
async def test_a_search_loads_up_to_five_tools_that_fit_and_none_if_none_does(provider, query, best):
    provider.play(calls("find_tools", query=query), "Done.")
    await run_once(Agent("a", model=provider.model(), tools=catalog(20), tool_search=True))

    loaded = shown(provider.requests[1])[1:]
    assert loaded[:1] == ([best] if best else []) and len(loaded) <= 5
    assert ("No tool fits" in provider.requests[1].results[0]) == (best is None)


@pytest.mark.parametrize("trouble", ["is not downloaded", "fails"])
async def test_without_an_embedder_words_find_a_tool(monkeypatch, trouble):
    async def fail(*_):
        raise OSError("No.")

    monkeypatch.setattr(Vectors, *(("query", fail) if trouble == "fails" else ("available", False)))
    agent, model = searching(call("find_tools", query="refund an order"))
    run, _ = await run_once(agent)

    assert (shown(model.requests[1]), run.flags) == (
        ["find_tools", "refundOrder"],
        ["degraded"] * (trouble == "fails"),
    )


async def test_when_the_tenants_scope_and_the_gate_hold():
    tools = catalog(get_weather={"when": lambda ctx: False}, refundOrder={"approval": True})
    agent, model = searching(
        [call("find_tools", query=query) for query in ABOUT],
        [call("get_weather"), call("send_email"), call("refundOrder")],
        tools=tools,
    )
    async with Runtime([agent], db=":memory:", tenants=[Tenant("t", tools=["get_*", "refund*"])]) as rondel:
        run = await rondel.run(agent, "Go", tenant="t")
        ended = of_type(await rondel.journal(run.id), "leg.finished")[4:]

    assert shown(model.requests[1]) == ["find_tools", "refundOrder"]
    assert ([one["outcome"] for one in ended], run.approvals[0].tool) == (
        ["invalid", "denied"],
        "refundOrder",
    )


async def test_a_call_of_a_tool_that_is_not_loaded_runs_and_loads_it_for_the_next_turn_too():
    agent, model = searching(call("send_email"), call("find_tools", query="weather forecast"), "Sent.")
    async with Runtime([agent], db=":memory:") as rondel:
        for _ in range(2):
            await rondel.run(agent, "Go", thread="t")

    assert model.requests[1]["messages"][-1]["content"] == "send_email ran."
    assert "get_weather" in shown(model.requests[2])
    assert shown(model.requests[1]) == ["find_tools", "send_email"] == shown(model.requests[3])


async def test_the_tools_that_were_used_longest_ago_make_way():
    steps = [call(f"table_{number}") for number in range(25)]
    agent, model = searching(
        *steps, tools=catalog(25), budget=Budget(passes=30), handoffs=[Agent("b", model=ScriptedModel([]))]
    )
    await run_once(agent)

    assert shown(model.requests[-1]) == ["find_tools", "transfer_to_b", *(f"table_{n}" for n in range(5, 25))]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"window": 4_000}, {"budget": Budget(tokens=16_000)}])
async def test_only_what_the_window_and_the_budget_can_take_is_loaded(limit):
    agent, model = searching(call("find_tools", query="query a database"), tools=catalog(9, 180), **limit)
    run, _ = await run_once(agent)

    assert (run.status, run.reason, len(shown(model.requests[1]))) == ("done", None, 3)
    assert "has no room for" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.store
async def test_loaded_tools_survive_a_restart_a_retry_and_a_fork(provider, db):
    provider.play(
        calls("find_tools", query="money back"), calls("refundOrder"), error(401), "Again.", "Fork."
    )
    agent = Agent(
        "a", model=provider.model(), tools=catalog(refundOrder={"approval": True}), tool_search=True
    )
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go")
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(run.approvals[0].id)
        await rondel.wait(run.id)
        await rondel.wait((await rondel.retry(run.id)).id)
        await rondel.wait((await fork(rondel, run.id, at=2)).id)
        recording = await whole(rondel, run.id, None, None, "replayed")

    loaded = [sorted(shown(request)) for request in provider.requests[1:]]
    assert loaded == loaded[:1] * 4 and "refundOrder" in loaded[0]
    without = Agent("a", model=provider.model(), tools=list(agent.tools.values()))
    assert (await replay_recording(Runtime([without], db=":memory:", worker=False), recording)).difference


def costly(provider, window=None, **settings):
    """Its requests are over 100 kB."""
    provider.answer = lambda request: Says("Done.", usage=(len(request.raw) // 4, 5))
    model = provider.model(price={"input": 3, "output": 15}, context_window=window)
    return Agent("a", model=model, tools=catalog(146, 70), **settings)


@pytest.mark.parametrize(
    ("settings", "tools"),
    [
        ({"budget": Budget(usd=0.25)}, 1),
        ({"budget": Budget(usd=0.5)}, 1),
        ({"window": 16_000}, 1),
        ({"window": 56_000}, 150),
        ({}, 150),
    ],
)
async def test_by_default_the_search_comes_on_only_where_the_tools_leave_no_room(provider, settings, tools):
    run, _ = await run_once(costly(provider, **settings))

    assert (run.status, run.reason, len(shown(provider.requests[0]))) == ("done", None, tools)


async def test_a_run_that_a_cap_stops_says_what_was_needed_and_what_was_left(provider):
    run, _ = await run_once(costly(provider, budget=Budget(usd=0.25), tool_search=False))

    assert (run.status, run.reason, provider.requests) == ("stopped", "usd", [])
    assert run.error.startswith("The next call needed $0.42") and "had $0.25 left" in run.error
    assert "150 tools, which tool_search" in run.error and run.error in run.explain()


async def test_a_run_whose_last_pass_asks_for_more_says_what_it_had_used():
    model = ScriptedModel([call("send_email")])
    agent = Agent("a", model=model, tools=catalog(), budget=Budget(passes=1))
    async with Runtime([agent], db=":memory:") as runtime:
        run = await runtime.run("a", "Go")
        assert (await runtime.runs())[0].error == run.error

    assert run.error == "It needed another call of the model, and had used 1 of its 1 passes."


async def test_what_the_model_has_counted_once_bounds_other_runs_tightly_and_never_too_low(provider):
    agent = costly(provider, tool_search=False)
    async with Runtime([agent], db=":memory:") as rondel:
        await rondel.run(agent, "Hello")
        run = await rondel.run(agent, "語" * 2_000, budget=Budget(usd=0.25))
        [asked] = of_type(await rondel.journal(run.id), "model.requested")

    # At worst, each byte of the new message is a token.
    truth = len(provider.requests[0].raw) // 4 + len(json.dumps("語" * 2_000, ensure_ascii=False).encode())
    assert (
        run.status == "done" and run.usage.usd < Decimal("0.25") and truth <= asked["tokens"][0] < truth + 500
    )
