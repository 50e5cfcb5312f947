"""Real providers' replies, read against what the official SDKs make of the same bytes."""

import json
import random

import anthropic
import openai
import pytest

from rondel.common import jsontext
from rondel.core.calls.messages import Opaque
from rondel.models import failure
from rondel.models.failure import ModelFailure

from helpers.provider import Raw
from helpers.recordings import (
    DATA,
    WIRE_TYPES,
    Reading,
    arguments,
    cut,
    drive,
    load,
    read,
    sdk_reading,
    sdk_reply,
)
from helpers.running import of_type, outcomes

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"The recordings are not at {DATA}.")

RECORDINGS = {one.name: one for one in load()}

# Read off the recordings: what each error means, its status, and some of its words.
ERRORS = {
    "anthropic_explicit_effort_xhigh_unsupported_model_errors.0": ("rejected", 400, "effort level 'xhigh'"),
    "openai_error_1.0": ("rejected", 402, "exceeded your current quota"),
    "openai_o1_mini_system_role_system.0": ("rejected", 400, "does not support 'system'"),
    "openai_responses_thinking_with_modified_history.1": ("reasoning", 400, "required following item"),
    **{f"openrouter_errors_raised.{n}": ("transient", 429, "rate-limited upstream") for n in range(3)},
    "openrouter_stream_error.0": ("rejected", 400, "Token limit reached"),
    "tool_use_failed_error.0": ("rejected", 400, "missing properties: 'name'"),
    "tool_use_failed_error_streaming.0": ("rejected", 400, "missing properties: 'name'"),
    "llamaserver_bad_request": ("rejected", 400, "to be an array"),
    "llamaserver_messages_overflow": ("overflow", 400, "3022 tokens"),
    "llamaserver_overflow": ("overflow", 400, "3022 tokens"),
    "llamaserver_overflow_stream": ("overflow", 400, "3022 tokens"),
    "ollama_bad_request": ("rejected", 400, "cannot unmarshal string"),
}
# The SDK cannot read a call that has no index.
BEYOND_THE_SDK = {
    "mistral_tool_call.0": Reading(
        "", [("gSIMJiOkT", "weather", {"location": "San Francisco"})], (124, 22, 0, 0), "end"
    )
}
REPLIES = [name for name in RECORDINGS if name not in ERRORS]


def expected(name):
    """For a recording that no table lists and the SDK cannot read, this raises and the test fails."""
    reading = BEYOND_THE_SDK.get(name) or sdk_reading(RECORDINGS[name])
    # A count of zero input is no count.
    return reading if reading.tokens[0] else reading._replace(tokens=None)


def cuttings(body):
    rng = random.Random(len(body))
    yield [body]
    yield cut(body, range(len(body)))
    for count in (1, 2, 5, 20, 100):
        yield cut(body, rng.choices(range(len(body)), k=count))


def test_the_tables_name_only_recordings_that_exist():
    assert ERRORS.keys() | BEYOND_THE_SDK.keys() <= RECORDINGS.keys()
    assert {RECORDINGS[name].wire for name in REPLIES} == WIRE_TYPES.keys()


@pytest.mark.parametrize("name", REPLIES)
def test_a_recorded_reply_reads_the_same_wherever_it_is_cut(name):
    recording, wanted = RECORDINGS[name], expected(name)
    if wanted.text.startswith("<think>"):  # The SDK takes this reasoning for text.
        wanted = wanted._replace(text=wanted.text.partition("</think>")[2].lstrip())
    for pieces in cuttings(recording.body):
        (reply, tokens, _), shown = read(recording.wire, *pieces)
        calls = [(call.id, call.name, arguments(call.arguments)) for call in reply.calls]
        assert Reading(reply.text, calls, tokens and tokens[:4], reply.stop) == wanted
        assert "".join(shown) == wanted.text


@pytest.mark.parametrize("name", ERRORS)
def test_a_recorded_error_is_classified_wherever_it_is_cut(name):
    recording, (fault, status, words) = RECORDINGS[name], ERRORS[name]
    with pytest.raises((openai.APIError, anthropic.APIError)):
        sdk_reply(recording)
    for pieces in cuttings(recording.body) if recording.status == 200 else [None]:
        with pytest.raises(ModelFailure) as raised:
            if pieces is None:
                raise failure.from_response(recording.status, {}, recording.body)
            read(recording.wire, *pieces)
        assert (raised.value.fault, raised.value.status) == (fault, status)
        assert words in raised.value.message


@pytest.mark.parametrize("name", [name for name in REPLIES if RECORDINGS[name].streamed])
def test_no_start_of_a_recorded_stream_passes_for_another_reply(name):
    recording, wanted = RECORDINGS[name], expected(name)
    failed = 0
    for end in [0, *random.Random(name).sample(range(len(recording.body)), 25)]:
        try:
            (reply, _, _), _ = read(recording.wire, recording.body[:end])
        except ModelFailure as error:
            assert error.fault == "transient"
            failed += 1
        else:
            calls = [(call.id, call.name, arguments(call.arguments)) for call in reply.calls]
            assert (reply.text, calls, reply.stop) == (wanted.text, wanted.calls, wanted.stop)
    assert failed


@pytest.mark.parametrize(
    "name",
    [
        "anthropic_model_thinking_part_redacted_stream.0",
        "anthropic_model_thinking_part_stream.0",
        "anthropic_native_tool_search_streaming.0",
        "anthropic_tool_with_thinking.0",
    ],
)
def test_recorded_thinking_and_server_blocks_are_kept_as_the_sdk_has_them(name):
    blocks = sdk_reply(RECORDINGS[name])["content"]
    (reply, _, _), _ = read("anthropic", RECORDINGS[name].body)
    kept = [part.extra for part in reply.parts if isinstance(part, Opaque)]
    assert kept
    assert kept == [block for block in blocks if block["type"] not in ("text", "tool_use")]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("deepseek_deferred_capability_with_thinking.0", "reasoning_content"),
        ("deepseek_model_thinking_stream.0", "reasoning_content"),
        ("deepseek_tool_call.0", "reasoning_content"),
        ("ollama_cloud_tool_output.1", "reasoning"),
        ("tool_use_failed_error_streaming.1", "reasoning"),
        ("openrouter_streaming_reasoning.0", "reasoning"),
        ("compatible_api_with_tool_calls_without_id.0", "extra_content"),
    ],
)
def test_recorded_reasoning_is_kept_under_its_own_name(name, field):
    (reply, _, _), _ = read("chat", RECORDINGS[name].body)
    assert reply.parts[0].extra[field] == sdk_reply(RECORDINGS[name])["choices"][0]["message"][field]


def test_recorded_reasoning_details_are_joined_and_keep_their_signature():
    recording = RECORDINGS["openrouter_streaming_reasoning.0"]
    [theirs] = sdk_reply(recording)["choices"][0]["message"]["reasoning_details"]
    (reply, _, _), _ = read("chat", recording.body)
    [ours] = reply.parts[0].extra["reasoning_details"]
    assert (ours["text"], ours["signature"]) == (theirs["text"], theirs["signature"])


def test_recorded_encrypted_reasoning_is_taken_from_the_finished_item():
    body = RECORDINGS["openai_responses_phase_streamed_on_part_start.0"].body
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
    finished = next(event["item"] for event in events if event["type"] == "response.output_item.done")
    (reply, _, _), _ = read("responses", body)
    assert finished["encrypted_content"]
    assert reply.parts[0].extra == finished


@pytest.mark.parametrize("name", ["tool_use_failed_error.0", "tool_use_failed_error_streaming.0"])
async def test_a_call_that_groq_refuses_goes_back_to_the_model(provider, name):
    provider.play(Raw(RECORDINGS[name].body, RECORDINGS[name].status), "Sorry.")
    run, events, ran = await drive(provider.model())

    assert (run.output, ran, outcomes(events)) == ("Sorry.", [], ["invalid"])
    assert of_type(events, "leg.finished")[0]["tool"] == "get_something_by_name"
    assert "missing properties: 'name'" in provider.requests[1].results[0]


def _is_bounded_by_its_bytes(recording):
    """A server-side tool puts text of its own into the prompt."""
    tools = (recording.request or {}).get("tools", ())
    return recording.request and all(one.get("type", "function") == "function" for one in tools)


@pytest.mark.parametrize("name", [name for name in REPLIES if _is_bounded_by_its_bytes(RECORDINGS[name])])
def test_a_requests_bytes_and_framing_bound_its_reported_input(name):
    recording = RECORDINGS[name]
    # Only what Rondel would send too, so that the recorder's other settings do not pad the bound.
    keys = ("model", "system", "instructions", "tools", "messages", "input")
    size = len(jsontext.wire({key: value for key, value in recording.request.items() if key in keys}))
    framing = WIRE_TYPES[recording.wire].framing[bool(recording.request.get("tools"))]
    assert size + framing >= (BEYOND_THE_SDK.get(name) or sdk_reading(recording)).tokens[0]
