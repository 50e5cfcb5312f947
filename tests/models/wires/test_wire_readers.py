"""The event stream, the call accumulator and the three readers, under generated input."""

import copy
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Model
from rondel.common import jsontext
from rondel.core.calls.messages import Exchange, Preamble, Reply, Result, parts_from_json, parts_to_json
from rondel.models import failure
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.wires.calls import CallAccumulator
from rondel.models.wires.sse import EventStream

from helpers.properties import at_least
from helpers.provider import PREFIXES, WIRES, chunk, sse
from helpers.recordings import (
    CHAT_USAGE,
    LIMA,
    OSLO,
    REASONING,
    THINKING,
    USAGE,
    anthropic_events,
    cut,
    ending,
    fragment,
    function_call,
    item_event,
    output_message,
    read,
    tool_use,
)

TEXT_BLOCK = {"type": "text", "text": "Hi é"}
ITEMS = [REASONING, output_message("Hi é", phase="commentary"), function_call()]
CALL = {"id": "c1", "function": {"name": "weather", "arguments": LIMA}, "extra_content": {"google": {}}}
MESSAGE = {
    "content": "Hi é",
    "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}],
    "tool_calls": [CALL],
}
STREAMS = {
    "chat": [chunk(**MESSAGE), fragment("", index=0), chunk("tool_calls"), CHAT_USAGE],
    "responses": [
        item_event("added", REASONING),
        {"type": "response.output_text.delta", "delta": "Hi é"},
        *(item_event("done", item, index) for index, item in enumerate(ITEMS)),
        ending(output=ITEMS),
    ],
    "anthropic": anthropic_events(THINKING, TEXT_BLOCK, tool_use()),
}
BODIES = {
    "chat": CHAT_USAGE | {"choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}]},
    "responses": {"status": "completed", "output": ITEMS, "usage": USAGE},
    "anthropic": {"content": [THINKING, TEXT_BLOCK, tool_use()], "stop_reason": "tool_use", "usage": USAGE},
}
DEEP = json.loads("[" * 300 + "]" * 300)
GONE = object()
FREE = {"input": 0, "output": 0}
WRONG = [
    GONE,
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    float("nan"),
    "",
    "x",
    "\ud83d",
    [],
    [None],
    [{}],
    {},
    {"x": 1},
    DEEP,
]

offsets = st.lists(st.integers(0, 400), max_size=12)
lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=12)


@at_least(120)
@given(
    st.lists(
        st.tuples(st.sampled_from(["", "ping", "error"]), st.lists(lines, min_size=1, max_size=3)), max_size=5
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([[], [": data: no"], ["id: 1", "retry: 5"], ["event: nothing", ""]]),
    st.booleans(),
    offsets,
)
def test_events_are_the_same_for_any_line_ending_noise_and_cut(events, newline, noise, closed, offsets):
    written = []
    for name, data in events:
        written += [*noise, *[f"event: {name}"] * bool(name), *(f"data: {line}" for line in data), ""]
    body = (newline.join(written) + newline if closed else newline.join(written[:-1])).encode()

    stream = EventStream()
    found = [event for piece in cut(body, offsets) for event in stream.feed(piece)]
    found += [] if closed else stream.close()
    assert found == [(name.encode(), "\n".join(data).encode()) for name, data in events]


@st.composite
def calls_in_fragments(draw):
    """Calls, and their fragments in a dialect that leaves some way to tell them apart."""
    values = st.dictionaries(st.sampled_from("ab"), st.text('{}" x', max_size=4) | st.just({"c": {}}))
    calls = draw(st.lists(st.tuples(st.sampled_from("fg"), values.map(json.dumps)), min_size=1, max_size=4))
    indexes = draw(st.sampled_from(["counted", "zero", "absent"]))
    ids = draw(st.sampled_from(["first", "every", "blank"]))
    names = draw(st.sampled_from(["first", "every", "then blank"]))
    queues = []
    for number, (name, arguments) in enumerate(calls):
        queue = []
        for place, piece in enumerate(cut(arguments, draw(st.lists(st.integers(0, 20), max_size=4)))):
            one = {"function": {"arguments": piece}}
            if place == 0 or names != "first":
                one["function"]["name"] = "" if place and names == "then blank" else name
            if place == 0 or ids == "every":
                one["id"] = "" if ids == "blank" else f"id{number}"
            if indexes != "absent":
                one["index"] = number if indexes == "counted" else 0
            queue.append(one)
        queues.append(queue)
    order = [number for number, queue in enumerate(queues) for _ in queue]
    if indexes == "counted" or ids == "every":
        order = draw(st.permutations(order))
    return [calls[number] for number in dict.fromkeys(order)], [queues[number].pop(0) for number in order]


@pytest.mark.slow
@at_least(300)
@given(calls_in_fragments())
def test_calls_are_put_together_in_every_dialect(case):
    calls, fragments = case
    accumulator = CallAccumulator()
    for one in fragments:
        accumulator.add(one)
    assert [(call.name, call.arguments) for call in accumulator.calls()] == calls


FRAGMENTS = st.builds(
    lambda id, index, name, arguments: {
        "id": id,
        "index": index,
        "function": {"name": name, "arguments": arguments},
    },
    st.sampled_from([None, "", "a", "b"]),
    st.sampled_from([None, 0, 1, 2]),
    st.sampled_from([None, "", "f", "g"]),
    st.sampled_from([None, "", "{", '"x":1', "}", '{"y":2}', " "]),
)


@given(st.lists(FRAGMENTS, max_size=8))
def test_any_fragments_lose_no_arguments_and_invent_none(fragments):
    accumulator = CallAccumulator()
    try:
        for one in fragments:
            accumulator.add(one)
    except ValueError as error:
        assert "several calls" in str(error)
        return
    sent = "".join(one["function"]["arguments"] or "" for one in fragments)
    kept = "".join(call.arguments for call in accumulator.calls())
    # Only a whole call that is sent again under its id may be dropped.
    assert not Counter(kept) - Counter(sent) and set(kept) == set(sent)
    assert Counter(kept) == Counter(sent) or any(one["id"] for one in fragments)


@given(st.lists(st.sampled_from([b"data:", b"event:", b"\r", b"\n", b" ", b"x", b"\xff", b":"])), offsets)
def test_any_bytes_give_the_same_events_for_any_cut(pieces, offsets):
    def events(chunks):
        stream = EventStream()
        return [event for chunk in chunks for event in stream.feed(chunk)] + stream.close()

    assert events(cut(b"".join(pieces), offsets)) == events([b"".join(pieces)])


@pytest.mark.parametrize("opening", ["", "\ufeff", "\n" * 5000], ids=["plain", "bom", "keep-alive"])
@pytest.mark.parametrize("wire", WIRES)
def test_a_stream_and_one_json_value_give_the_same_reply_and_show_the_same_text(wire, opening):
    bodies = [(opening + body).encode() for body in (sse(*STREAMS[wire]), json.dumps(BODIES[wire]))]
    (streamed, shown), (whole, shown_at_once) = (read(wire, *cut(one, range(len(one)))) for one in bodies)

    assert streamed.reply.parts[:2] == whole.reply.parts[:2]
    assert [call.parse() for call in streamed.reply.calls + whole.reply.calls] == [{"city": "Lima"}] * 2
    assert "".join(shown) == "".join(shown_at_once) == "Hi é"
    assert streamed.tokens == whole.tokens == (20, 5, 0, 0, 0)


def test_a_character_that_is_cut_between_two_events_is_joined():
    halves = chunk(content="Hi \ud83d"), chunk(content="\ude00 \udc00"), fragment('{"a": "\ud83d', "f")
    (reply, _, _), shown = read("chat", sse(*halves, fragment('\ude00"}'), "[DONE]"))
    assert reply.text == "".join(shown) == "Hi 😀 \udc00"
    assert reply.calls[0].parse() == {"a": "😀"}


def test_content_as_a_list_of_parts_gives_its_text_and_not_its_thinking():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    (reply, _, _), _ = read("chat", sse(chunk(content=[thinking, TEXT_BLOCK]), chunk("stop", content="!")))
    assert reply.text == "Hi é!"


_TWO = [function_call("c1", LIMA), function_call("c2", OSLO)]


@pytest.mark.parametrize(
    ("finished", "listed"),
    [((1, 0), _TWO), ((1,), _TWO), ((), _TWO), ((0, 1), []), ((0, 1), [REASONING, *_TWO])],
)
def test_each_responses_call_comes_once_and_in_order_however_its_items_finish(finished, listed):
    done = [item_event("done", _TWO[index], index) for index in finished]
    (reply, _, _), _ = read("responses", sse(*done, ending(output=listed)))
    assert [call.id for call in reply.calls] == ["c1", "c2"]


def test_a_responses_call_that_was_cut_off_before_it_finished_is_kept_as_cut_off():
    begun = item_event("added", function_call(arguments=""))
    (reply, _, _), _ = read("responses", sse(begun, ending("incomplete", output=[])))
    assert (reply.stop, [call.name for call in reply.calls]) == ("cut_off", ["weather"])


def test_anthropics_cache_writes_are_split_by_how_long_they_are_kept():
    usage = USAGE | {"cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 10}}
    received, _ = read("anthropic", sse(*anthropic_events(TEXT_BLOCK, usage=usage)))
    assert (received.tokens, received.usage) == ((50, 5, 0, 30, 10), usage)


def test_a_reply_without_end_is_given_up(monkeypatch):
    monkeypatch.setattr("rondel.common.limits.REPLY_BYTES", 1000)
    with pytest.raises(ModelFailure, match="past 1,000 bytes"):
        read("chat", *[sse(chunk(content="more"))] * 100)


def spoiled(value):
    """Each way to replace or remove one part of a JSON value."""
    yield from (wrong for wrong in WRONG if wrong is not GONE)
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for inner in (GONE, *spoiled(value[key])):
                changed = copy.copy(value)
                if inner is GONE:
                    del changed[key]
                else:
                    changed[key] = inner
                yield changed


def is_usable(wire, endpoint, body):
    """False for a ModelFailure. Anything else must be fit to journal, show and send back."""
    try:
        (reply, tokens, usage), shown = read(wire, body)
    except ModelFailure as error:
        assert isinstance(error.message, str)
        return False
    stored = jsontext.parse(json.dumps({"parts": parts_to_json(reply.parts), "usage": usage}))
    reply = Reply(endpoint.name, parts_from_json(stored["parts"]), reply.stop)
    draft = endpoint.draft(Preamble("", [], None))
    draft.extend([Exchange(reply, (Result("c00000001", "ok", False),) * len(reply.calls))])
    assert jsontext.parse(draft.body(1).decode())
    assert all(isinstance(text, str) for text in (reply.answer, *shown))
    assert tokens is None or all(type(count) is int and count >= 0 for count in tokens)
    return True


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("wire", WIRES)
def test_a_misshapen_reply_is_a_model_failure_or_is_usable(wire, streamed):
    endpoint = Endpoint(Model(f"{PREFIXES[wire]}:m", api_key="k"), {})
    if streamed:
        bodies = (sse(*map(json.dumps, one)) for one in spoiled(STREAMS[wire]) if isinstance(one, list))
    else:
        bodies = map(json.dumps, spoiled(BODIES[wire]))
    assert {is_usable(wire, endpoint, body) for body in bodies} == {True, False}


@given(st.sampled_from(WIRES), st.integers(0, 2000), st.integers(0, 30), st.binary(max_size=8))
def test_a_stream_with_damaged_bytes_is_a_model_failure_or_is_usable(wire, start, length, noise):
    endpoint = Endpoint(
        Model(f"{PREFIXES[wire]}:m", api_key="k", base_url="http://127.0.0.1:1", price=FREE), {}
    )
    body = sse(*STREAMS[wire]).encode()
    start %= len(body)
    usable = is_usable(wire, endpoint, body[:start] + noise + body[start + length :])
    assert usable or noise or length


def test_a_misshapen_error_is_still_classified():
    fields = {"message": "No", "code": "x", "type": "y", "status_code": 400, "metadata": {"raw": "z"}}
    for body in spoiled({"error": fields}):
        assert failure.from_response(503, {}, json.dumps(body).encode()).fault == "transient"
        assert failure.from_stream(body).fault in ("transient", "rejected")
