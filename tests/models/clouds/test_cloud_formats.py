"""What is particular to Converse and to Gemini, and that the makers' own clients agree with the stand-ins."""

import asyncio
import base64
import json
import re
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Agent, Budget, ConfigError, Model, Runtime, tool
from rondel.core.calls.messages import Call, Opaque, Text
from rondel.models.failure import ModelFailure
from rondel.models.wires.converse_reader import ConverseReader
from rondel.models.wires.gemini import GeminiReader

from helpers import clouds
from helpers.cloud_types import problems
from helpers.clouds import SIGNATURE, Reply, candidate, delta, frame
from helpers.provider import Raw, calls, error, sse
from helpers.recordings import cut, drive
from helpers.running import run_once

LOOKING = Reply("Looking ☀ now.", [("weather", {"city": "Lima"})], thinks=True, cached=4)
FRAMES = b"".join(frame(*event) for event in clouds._converse(LOOKING, 1))
STOP = frame("messageStop", {"stopReason": "end_turn"})


def read(kind, *pieces):
    reader = kind("m", lambda text: None)
    for piece in pieces:
        reader.feed(piece.encode() if isinstance(piece, str) else piece)
    return reader.finish()


async def test_botocores_client_asks_at_the_same_address_and_reads_the_stand_in(stand_in):
    from botocore.session import Session

    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
    served = stand_in("bedrock-claude").play("Hi.", LOOKING)
    await run_once(Agent("a", model=(model := served.model(f"bedrock:{arn}"))))

    def theirs():
        keys = {"aws_access_key_id": "AKIDMADEUP", "aws_secret_access_key": "made-up"}
        client = Session().create_client("bedrock-runtime", "eu-west-1", endpoint_url=model.base_url, **keys)
        with closing(client):
            return list(client.converse_stream(modelId=arn, **served.requests[0].json)["stream"])

    events = await asyncio.to_thread(theirs)
    ours, botocores = served.requests
    assert (ours.path, ours.json) == (botocores.path.replace("%3A", ":"), botocores.json)
    assert [next(iter(event)) for event in events] == [name for name, _ in clouds._converse(LOOKING, 1)]
    assert events[-1]["metadata"]["usage"]["cacheReadInputTokens"] == 4


async def test_anthropics_client_for_vertex_asks_in_the_same_way(stand_in):
    from anthropic import AsyncAnthropicVertex

    served = stand_in("vertex-claude").play("Hi.", "Hi.")
    await run_once(Agent("a", model=served.model("vertex:claude-sonnet-4-5@20250929", location="us-east5")))
    settings = {"region": "us-east5", "project_id": "shop", "access_token": "stand-in-key-0001"}
    async with AsyncAnthropicVertex(**settings, base_url=served.server.url) as client:
        body = {key: served.requests[0].json[key] for key in ("messages", "max_tokens", "stream")}
        await (await client.messages.create(model="claude-sonnet-4-5@20250929", **body)).close()

    ours, theirs = ((one.path, one.json, one.headers["authorization"]) for one in served.requests)
    assert ours == theirs


async def test_googles_client_asks_at_the_same_address_and_reads_the_stand_in(stand_in):
    from google import genai
    from google.oauth2.credentials import Credentials

    served = stand_in("vertex-gemini").play("Hi.", LOOKING)
    await run_once(Agent("a", model=(model := served.model(location="europe-west4"))))

    def theirs():
        place = {"project": "shop", "location": "europe-west4", "credentials": Credentials("made-up")}
        options = {"base_url": model.base_url, "api_version": "v1"}
        with genai.Client(vertexai=True, **place, http_options=options) as client:
            return list(client.models.generate_content_stream(model=model.id, contents="Hello"))

    *_, called, last = await asyncio.to_thread(theirs)
    assert served.requests[0].path == served.requests[1].path
    assert (called.function_calls[0].args, last.usage_metadata.thoughts_token_count) == ({"city": "Lima"}, 2)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"serviceTier": {"type": "quick"}}, "is not among its choices"),
        ({"toolConfig": {"tools": [{"toolSpec": {"name": "a b", "inputSchema": {"json": {}}}}]}}, "pattern"),
        (
            {"toolConfig": {"tools": [{"toolSpec": {"name": "a" * 65, "inputSchema": {"json": {}}}}]}},
            "bounds",
        ),
        ({"inferenceConfig": {"temperature": 1.5}}, "bounds"),
        ({"system": [{"text": "a", "cachePoint": {"type": "default"}}]}, "one member"),
        ({"stream": True}, "is unknown"),
    ],
)
def test_the_check_of_converse_finds_what_it_should(change, problem):
    [found] = problems("converse", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]} | change)
    assert problem in found


@pytest.mark.parametrize("config", [{"maxTokens": 1}, {"thinkingConfig": {"thinkingLevel": "MAX"}}])
def test_the_check_of_gemini_finds_what_it_should(config):
    assert problems("gemini", {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": config})


@given(st.lists(st.integers(0, len(FRAMES)), max_size=8))
def test_frames_read_the_same_however_they_are_cut(places):
    reply, tokens, _ = read(ConverseReader, *cut(FRAMES, sorted(places)))
    thought = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": SIGNATURE}}}
    call = Call("call_1_0", "weather", '{"city": "Lima"}')
    assert (reply.parts, tokens[:3]) == ((Opaque(thought), Text("Looking ☀ now."), call), (20, 5, 4))


@given(st.integers(1, FRAMES.index(b"messageStop")), st.booleans())
def test_frames_that_stop_early_or_are_damaged_are_worth_another_try(place, damaged):
    with pytest.raises(ModelFailure) as failure:
        rest = bytes([FRAMES[place] ^ 1]) + FRAMES[place + 1 :]
        read(ConverseReader, FRAMES[:place] + rest * damaged)
    assert failure.value.fault == "transient"


@pytest.mark.parametrize(
    ("name", "message", "fault", "billed"),
    [
        ("throttlingException", "Too many requests.", "transient", False),
        (
            "throttlingException",
            "Too many tokens per day, please wait before trying again.",
            "rejected",
            False,
        ),
        ("validationException", "Input is too long for requested model.", "overflow", False),
        ("modelStreamErrorException", "It broke.", "transient", True),
    ],
)
def test_an_error_inside_bedrocks_stream_is_read_as_its_status(name, message, fault, billed):
    with pytest.raises(ModelFailure) as failure:
        read(ConverseReader, frame(name, {"message": message}, "exception"))
    assert (failure.value.message, failure.value.fault, failure.value.billed) == (message, fault, billed)


@pytest.mark.parametrize("kind", [ConverseReader, GeminiReader])
@pytest.mark.parametrize("page", ["<html>Sign in</html>", '{"status": "ok"}'])
def test_a_page_from_something_else_is_not_retried(kind, page):
    with pytest.raises(ModelFailure) as failure:
        read(kind, page)
    assert failure.value.fault == "rejected"


@pytest.mark.parametrize(
    ("kind", "piece"),
    [
        (ConverseReader, frame("contentBlockStop", {"contentBlockIndex": 0})),
        (ConverseReader, frame(*delta(0, text="word " * 50))),
        (GeminiReader, sse(candidate({"text": "word " * 50})).encode()),
    ],
    ids=["empty frames", "frames", "gemini"],
)
def test_a_stream_that_never_stops_is_given_up(kind, piece, monkeypatch):
    monkeypatch.setattr("rondel.models.wires.reader.DEFAULT_OUTPUT", 100)
    reader = kind("m", lambda text: None)
    reader.expect(100)
    with pytest.raises(ModelFailure, match="far past its output limit"):
        for _ in range(20):
            reader.feed(piece * 100)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (ConverseReader, frame("messageStop", {"stopReason": "guardrail_intervened"})),
        (GeminiReader, sse({"promptFeedback": {"blockReason": "JAILBREAK"}})),
        (GeminiReader, sse(candidate({"text": "Well"}, finishReason="RECITATION"))),
    ],
)
def test_a_filter_is_a_refusal(kind, body):
    assert read(kind, body).reply.stop == "refused"


async def test_a_malformed_call_is_paid_for_and_asked_for_again(stand_in):
    usage = {"inputTokens": 100, "outputTokens": 7}
    bad = Raw(
        [frame("messageStop", {"stopReason": "malformed_tool_use"}), frame("metadata", {"usage": usage})]
    )
    run, _, _ = await drive(stand_in("bedrock-nova").play(bad, "Done.").model())
    assert (run.output, run.usage.input_tokens, run.usage.estimated) == ("Done.", 120, False)

    bad = candidate(finishReason="MALFORMED_FUNCTION_CALL") | {"usageMetadata": {"promptTokenCount": 100}}
    run, _, _ = await drive(stand_in("vertex-gemini").play(Raw(sse(bad)), "Done.").model())
    assert (run.output, run.usage.input_tokens, run.usage.estimated) == ("Done.", 120, False)


def test_replies_that_come_in_one_piece_are_read():
    content = [{"text": "Hi."}, {"toolUse": {"toolUseId": "t", "name": "clock", "input": {}}}]
    whole = {"output": {"message": {"content": content}}, "stopReason": "tool_use"}
    assert read(ConverseReader, json.dumps(whole)).reply.parts == (Text("Hi."), Call("t", "clock", "{}"))
    assert read(GeminiReader, json.dumps(list(clouds._gemini(LOOKING, 1)))).reply.text == "Looking ☀ now."


async def test_redacted_reasoning_goes_back_and_unsigned_reasoning_does_not(stand_in):
    served = stand_in("bedrock-claude")
    hidden = [
        delta(0, reasoningContent={"redactedContent": base64.b64encode(x).decode()}) for x in (b"a", b"b")
    ]
    thoughts = [frame(*one) for one in (*hidden, delta(1, reasoningContent={"text": "Unsigned."}))]
    served.play(Raw([*thoughts, *served.raw(Reply(calls=[("clock", {})])).body]), "Done.")
    await drive(served.model())
    thought, call = served.requests[1].messages[1]["content"]
    assert (thought, list(call)) == ({"reasoningContent": {"redactedContent": "YWI="}}, ["toolUse"])


async def test_geminis_late_signature_and_its_own_id_go_back_on_the_call(stand_in):
    first, second = ({"functionCall": {"name": "clock", "args": {}, "id": id}} for id in "ab")
    late = candidate({"text": "", "thoughtSignature": SIGNATURE}, finishReason="STOP")
    served = stand_in("vertex-gemini").play(Raw(sse(candidate(first, second), late)), "Done.")
    await drive(served.model())
    _, said, answered = served.requests[1].json["contents"]
    assert said["parts"] == [first | {"thoughtSignature": SIGNATURE}, second]
    assert [part["functionResponse"]["id"] for part in answered["parts"]] == ["a", "b"]


async def test_a_signature_that_gemini_refuses_is_left_out(stand_in):
    served = stand_in("vertex-gemini").play(LOOKING, error(400, "Thought signature is not valid."), "Done.")
    run, _, _ = await drive(served.model())
    assert run.output == "Done." and SIGNATURE.encode() not in served.requests[2].raw


async def test_bedrocks_last_pass_has_no_tools_and_retells_the_calls(stand_in):
    served = stand_in("bedrock-claude").play(LOOKING, "Sunny.")
    await drive(served.model(), budget=Budget(passes=2))
    last = served.requests[1]
    assert "toolConfig" not in last.json and all(
        list(block) == ["text"] for one in last.messages for block in one["content"]
    )
    assert (
        "Lima" in last.messages[1]["content"][1]["text"]
        and "Sunny in Lima" in last.messages[2]["content"][0]["text"]
    )


@pytest.mark.parametrize(
    ("kind", "mark", "marks"),
    [
        ("bedrock-claude", b',{"cachePoint":{"type":"default"}}', [2, 2]),
        ("bedrock-nova", b',{"cachePoint":{"type":"default"}}', [2, 1]),
        ("bedrock-llama", b"cachePoint", [0, 0]),
        ("vertex-claude", b',"cache_control":{"type":"ephemeral"}', [2, 2]),
        ("vertex-gemini", b"cache", [0, 0]),
    ],
)
async def test_but_for_its_marks_for_the_cache_a_request_is_the_last_one_and_a_tail(
    stand_in, kind, mark, marks
):
    served = stand_in(kind).play(calls("clock"), "Noon.")
    await drive(served.model(), instructions="Be brief.")
    first, second = (request.raw.replace(mark, b"") for request in served.requests)
    assert second.startswith(first[:-2]) and [one.raw.count(mark) for one in served.requests] == marks


@pytest.mark.parametrize("kind", ["bedrock-claude", "vertex-claude"])
@pytest.mark.parametrize(("cache", "marks"), [(None, 0), ({"type": "ephemeral", "ttl": "1h"}, 2)])
async def test_caching_is_set_as_at_anthropic(stand_in, kind, cache, marks):
    served = stand_in(kind).play("Hi.")
    await run_once(Agent("a", model=served.model(options={"cache_control": cache}), instructions="Be brief."))
    assert served.requests[0].raw.count(b'"cache') == served.requests[0].raw.count(b'"ttl":"1h"') == marks


async def test_options_share_a_table_with_the_output_limit_and_cannot_set_it(stand_in):
    served = stand_in("bedrock-nova").play("Hi.")
    model = served.model(options={"inferenceConfig": {"topP": 0.5}}, temperature=0, max_output_tokens=100)
    await run_once(Agent("a", model=model))
    assert served.requests[0].json["inferenceConfig"] == {"temperature": 0, "topP": 0.5, "maxTokens": 100}
    for options in ({"inferenceConfig": {"maxTokens": 9}}, {"generationConfig": {"maxOutputTokens": 9}}):
        with pytest.raises(ConfigError, match="max_output_tokens instead"):
            Model("bedrock:m", options=options)


@pytest.mark.parametrize(
    ("kind", "name", "settings", "usd"),
    [
        ("azure", "azure:gpt-6.2-sol", {}, "0.012"),
        ("azure", "azure:prod", {"base_model": "gpt-6.2-sol"}, "0.012"),
        ("azure", "azure:prod", {}, None),
        ("bedrock-claude", "bedrock:global.anthropic.claude-sonnet-5-5", {}, "0.012"),
        (
            "bedrock-claude",
            "bedrock:arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-5",
            {},
            "0.0132",
        ),
        ("bedrock-claude", None, {"options": {"serviceTier": {"type": "priority"}}}, None),
        ("vertex-claude", None, {}, "0.012"),
        ("vertex-claude", None, {"location": "eu"}, "0.0132"),
        ("vertex-gemini", "vertex:gemini-2.5-flash", {"location": "us-central1"}, "0.0028"),
    ],
)
async def test_prices_are_the_clouds_own(stand_in, kind, name, settings, usd):
    served = stand_in(kind).play(Reply("Hi.", usage=(1000, 1000)))
    run, _ = await run_once(Agent("a", model=served.model(name, price=None, **settings)))
    assert (run.output, run.usage.usd) == ("Hi.", usd and Decimal(usd))


def test_bedrocks_writes_to_the_cache_are_counted_by_their_lifetime():
    details = [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 10}]
    usage = {"inputTokens": 1, "outputTokens": 2, "cacheWriteInputTokens": 40, "cacheDetails": details}
    assert read(ConverseReader, STOP, frame("metadata", {"usage": usage})).tokens == (41, 2, 0, 40, 30)


@pytest.mark.parametrize("kind", ["azure", "bedrock-claude", "vertex-gemini", "vertex-claude"])
async def test_a_thread_that_is_refused_for_its_length_in_unknown_words_goes_on(stand_in, kind):
    served = stand_in(kind).answer(lambda seen: error(400, "Zu lang.") if len(seen.raw) > 50_000 else "Yes.")
    agent = Agent("a", model=served.model())
    async with Runtime([agent], db=":memory:") as rondel:
        runs = [await rondel.run(agent, f"Turn {turn}. " + "word " * 4000, thread="t") for turn in range(3)]
    assert [run.output for run in runs] == ["Yes."] * 3 and "context_dropped" in runs[2].flags


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("bedrock-nova", "The maximum tokens you requested exceeds the model limit of 10000."),
        (
            "vertex-gemini",
            "It has a maxOutputTokens value of 16384 but the supported range is from 1 to 8193.",
        ),
    ],
)
async def test_a_model_that_cannot_write_as_much_as_the_default_is_asked_for_less(stand_in, kind, said):
    def answer(request):
        return error(400, said) if int(re.search(rb'Tokens":(\d+)', request.raw)[1]) > 8192 else "Hi."

    served = stand_in(kind).answer(answer)
    run, _ = await run_once(Agent("a", model=served.model(price=None)))
    assert (run.output, len(served.requests)) == ("Hi.", 2)


@pytest.mark.parametrize("kind", ["bedrock-claude", "vertex-gemini", "vertex-claude", "own"])
async def test_reasoning_outlives_the_runtime_that_was_given_it(stand_in, kind, db):
    @tool(approval=True)
    def weather(city: str) -> str:
        return "Sunny"

    served = stand_in(kind).play(LOOKING, "Done.")
    agent = Agent("a", model=served.model(), tools=[weather])
    waiting, _ = await run_once(agent, db=db)
    async with Runtime([agent], db=db) as rondel:
        await rondel.approve(waiting.approvals[0].id)
        run = await rondel.wait(waiting.id)
    assert run.output == "Done." and SIGNATURE.encode() in served.requests[1].raw
