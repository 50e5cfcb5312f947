"""The requests that Rondel really sends, against the official SDKs' types and headers."""

import copy
import re

import httpx2
import pytest
from pydantic import BaseModel

from rondel import Agent, Budget, Model, Runtime

from helpers.provider import PREFIXES, WIRES, Says, calls, error
from helpers.recordings import (
    REASONING,
    THINKING,
    anthropic_reply,
    drive,
    output_message,
    reasoned_call,
    responses_reply,
    sdk_client,
)
from helpers.running import run_once
from helpers.sdk_types import problems


class Forecast(BaseModel):
    city: str
    note: str | None = None


def weather(city: str) -> str:
    """Today's weather."""
    return "Sunny"


def checked(provider, wire):
    """The last request, once all have passed."""
    assert [problems(wire, request.json) for request in provider.requests] == [[]] * len(provider.requests)
    return provider.requests[-1].json


@pytest.mark.parametrize("instructions", ["", "Be brief."])
@pytest.mark.parametrize("wire", WIRES)
async def test_a_plain_request_fits_the_sdks_type(provider, wire, instructions):
    provider.play("Hi.")
    await run_once(Agent("a", model=provider.model(wire), instructions=instructions))
    body = checked(provider, wire)

    assert (body["model"], body["stream"]) == ("stand-in", True)
    assert body["max_output_tokens" if wire == "responses" else "max_tokens"] == 16_384
    assert not body.keys() & {"tools", "tool_choice", "temperature"}
    assert bool(re.search(rb'"(system|instructions)"', provider.requests[0].raw)) == bool(instructions)


@pytest.mark.parametrize("wire", WIRES)
async def test_tools_and_parallel_results_with_an_error_fit_the_sdks_type(provider, wire):
    both = [("weather", {"city": "Lima"}), ("weather", {"city": "Atlantis"}), ("clock", {})]
    provider.play(Says("Looking.", both), "Done.")
    await drive(provider.model(wire))

    assert len(checked(provider, wire)["tools"]) == 2
    assert re.search(rb"Sunny in Lima.*Error: .*No such city.*Noon", provider.requests[1].raw)


@pytest.mark.parametrize(("wire", "reasoning"), [("responses", REASONING), ("anthropic", THINKING)])
async def test_carried_reasoning_fits_the_sdks_type(provider, wire, reasoning):
    provider.play(reasoned_call(wire), "Done.")
    await drive(provider.model(wire))
    checked(provider, wire)
    second = provider.requests[1].messages[1]
    assert reasoning == (second if wire == "responses" else second["content"][0])


async def test_chat_adds_nothing_to_the_sdks_type_but_the_servers_own_reasoning_field(provider):
    provider.play(reasoned_call("chat"), "Done.")
    await drive(provider.model())
    assert problems("chat", provider.requests[1].json) == ["request.messages[1].reasoning_content is unknown"]


@pytest.mark.parametrize("wire", WIRES)
async def test_the_last_pass_keeps_its_tools_and_switches_them_off(provider, wire):
    provider.play(calls("clock"), "Noon.")
    await drive(provider.model(wire), budget=Budget(passes=2))
    last = checked(provider, wire)

    assert last["tool_choice"] == ({"type": "none"} if wire == "anthropic" else "none")
    assert last["tools"] == provider.requests[0].json["tools"]


async def test_ollama_is_shown_no_tools_on_the_last_pass_because_it_ignores_the_choice(provider):
    provider.play(calls("clock"), "Noon.")
    await drive(Model("ollama:small", base_url=provider.url), budget=Budget(passes=2))
    assert not checked(provider, "chat").keys() & {"tools", "tool_choice"}


@pytest.mark.parametrize("wire", WIRES)
async def test_an_output_schema_fits_the_sdks_type(provider, wire):
    provider.play('{"city": "Lima"}')
    run, _ = await run_once(Agent("a", model=provider.model(wire), output=Forecast))
    body = checked(provider, wire)

    outer, inner = {
        "chat": ("response_format", "json_schema"),
        "responses": ("text", "format"),
        "anthropic": ("output_config", "format"),
    }[wire]
    schema = body[outer][inner]["schema"]
    assert schema["required"] == (["city"] if wire == "anthropic" else ["city", "note"])
    assert (schema["additionalProperties"], run.output) == (False, Forecast(city="Lima"))


async def test_a_compatible_server_gets_the_schema_only_once_the_tools_are_off(provider):
    provider.play("It is Lima.", '{"city": "Lima"}')
    run, _, _ = await drive(provider.model(), output=Forecast)

    assert checked(provider, "chat")["tool_choice"] == "none"
    assert ["response_format" in request.json for request in provider.requests] == [False, True]
    assert run.output == Forecast(city="Lima")


@pytest.mark.parametrize("wire", WIRES)
async def test_a_refused_schema_is_dropped_and_the_answer_is_still_checked(provider, wire):
    provider.play(error(400, "json_schema is not supported."), '{"city": 1}', '{"city": "Lima"}')
    run, _ = await run_once(Agent("a", model=provider.model(wire), output=Forecast))

    assert [b'"json_schema"' in request.raw for request in provider.requests] == [True, False, False]
    assert run.output == Forecast(city="Lima")


@pytest.mark.parametrize("wire", WIRES)
async def test_earlier_turns_fit_the_sdks_type(provider, wire):
    provider.play(reasoned_call(wire), "It is sunny.", "Yes.")
    agent = Agent("a", model=provider.model(wire), tools=[weather])
    async with Runtime([agent], db=":memory:") as rondel:
        await rondel.run(agent, "Weather?", thread="t")
        await rondel.run(agent, "Sure?", thread="t")

    assert problems(wire, provider.requests[2].json) == []
    assert re.search(rb"Weather\?.*Lima.*Sunny.*It is sunny\..*Sure\?", provider.requests[2].raw)


@pytest.mark.parametrize("second", WIRES)
@pytest.mark.parametrize("first", WIRES)
async def test_a_fallback_gets_the_calls_but_nothing_that_only_the_first_model_knows(
    provider, fallback, first, second
):
    provider.play(reasoned_call(first), error(400))
    fallback.play("Done.")
    run, _, ran = await drive([provider.model(first), fallback.model(second, "other")])

    checked(fallback, second)
    assert (run.output, ran) == ("Done.", ["Lima"])
    assert re.search(rb"Looking\..*Lima.*Sunny in Lima", fallback.requests[0].raw)
    assert not re.search(rb"sealed-1|sig-1|fc_c1|msg_1", fallback.requests[0].raw)


@pytest.mark.parametrize("wire", WIRES)
async def test_the_check_fails_for_a_wrong_request_at_any_depth(provider, wire):
    provider.play(calls("clock"), "Noon.")
    await drive(provider.model(wire))
    good, key = checked(provider, wire), "input" if wire == "responses" else "messages"

    def the_call(reply):
        if wire == "chat":
            return reply["tool_calls"][0]["function"]
        return reply["content"][0] if wire == "anthropic" else reply

    for spoil in (
        lambda body: body.update(surprise=1),
        lambda body: body.update(stream="true"),
        lambda body: body.update(tool_choice="never"),
        lambda body: body[key][0].update(role="narrator"),
        lambda body: body[key][0].pop("role"),
        lambda body: body[key][-1].update(surprise=1),
        lambda body: body["tools"][-1].update(surprise=1),
        lambda body: the_call(body[key][1]).update(name=7),
    ):
        spoil(body := copy.deepcopy(good))
        assert problems(wire, body)


@pytest.mark.parametrize("wire", WIRES)
async def test_the_path_and_headers_are_the_sdks(provider, wire):
    seen = []
    with sdk_client(wire, lambda one: seen.append(one) or httpx2.Response(200, json={}), "key-0001") as sdk:
        if wire == "anthropic":
            sdk.messages.create(model="m", messages=[], max_tokens=1)
        elif wire == "chat":
            sdk.chat.completions.create(model="m", messages=[])
        else:
            sdk.responses.create(model="m", input=[], stream=True).close()
    provider.play("Hi.")
    await run_once(Agent("a", model=provider.model(wire, api_key="key-0001")))

    [theirs], [ours] = seen, provider.requests
    incidental = re.compile(
        r"x-stainless.*|host|accept.*|connection|user-agent|content-length|idempotency-key"
    )
    wanted = {name: value for name, value in theirs.headers.items() if not incidental.fullmatch(name)}
    # Away from Anthropic's own host, the key also goes where gateways look for it.
    wanted |= {"x-api-key": "key-0001"} if wire == "anthropic" else {}
    assert {name: value for name, value in ours.headers.items() if not incidental.fullmatch(name)} == wanted
    assert ours.path.removeprefix("/v1") == theirs.url.path.removeprefix("/v1")


@pytest.mark.parametrize(
    ("wire", "given", "path"),
    [
        ("chat", "/v1/", "/v1/chat/completions"),
        ("chat", "/v1/chat/completions", "/v1/chat/completions"),
        ("responses", "/openai?api-version=1", "/openai/responses?api-version=1"),
        ("anthropic", "", "/v1/messages"),
        ("anthropic", "/gateway/v1", "/gateway/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
    ],
)
async def test_a_base_url_may_be_written_in_several_ways(provider, wire, given, path):
    provider.play("Hi.")
    model = Model(f"{PREFIXES[wire]}:m", base_url=provider.url.removesuffix("/v1") + given)
    await run_once(Agent("a", model=model))
    assert provider.requests[0].path == path


async def test_options_and_headers_win_and_none_removes_a_field(provider):
    provider.play('{"city": "Lima"}')
    options = {"output_config": {"effort": "low"}, "cache_control": None}
    model = provider.model("anthropic", options=options, headers={"Anthropic-Version": "2023-06-01"})
    await run_once(Agent("a", model=model, output=Forecast))

    assert checked(provider, "anthropic")["output_config"].keys() == {"effort", "format"}
    assert b"cache_control" not in provider.requests[0].raw
    assert provider.requests[0].headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(("name", "key"), [("gpt-6-luna", "max_completion_tokens"), ("qwen", "max_tokens")])
async def test_the_output_limit_has_the_name_that_the_model_obeys(provider, name, key):
    provider.play("Hi.")
    await run_once(Agent("a", model=provider.model(name=name, max_output_tokens=77)))
    assert {key: value for key, value in checked(provider, "chat").items() if "max" in key} == {key: 77}


async def test_commentary_is_not_the_answer(provider):
    said = output_message("Hm. ", phase="commentary"), output_message("Yes.", phase="final_answer")
    provider.play(responses_reply(*said))
    run, _, _ = await drive(provider.model("responses"))
    assert run.output == "Yes."


async def test_a_paused_reply_goes_back_even_if_it_holds_no_text(provider):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "Lima"}}
    provider.play(anthropic_reply(search, reason="pause_turn"), "Found.")
    run, _, _ = await drive(provider.model("anthropic"))

    assert checked(provider, "anthropic")["messages"][-1] == {"role": "assistant", "content": [search]}
    assert run.output == "Found."


@pytest.mark.slow
async def test_a_request_of_several_megabytes_arrives_whole(provider):
    provider.play("Hi.")
    await run_once(Agent("a", model=provider.model(), max_input_chars=2_000_000), "é" * 1_500_000)
    assert provider.requests[0].messages[0]["content"] == "é" * 1_500_000
