"""Ways in which real servers have broken agent loops, each from a run's start to its end."""

import json
import re
from decimal import Decimal
from itertools import pairwise

import pytest

from rondel import Agent, Budget, Model, Runtime

from helpers.provider import WIRES, Raw, Says, calls, chunk, error, sse
from helpers.recordings import (
    CHAT_USAGE,
    LIMA,
    OSLO,
    REASONING,
    THINKING,
    anthropic_events,
    anthropic_reply,
    chat_reply,
    drive,
    ending,
    fragment,
    function_call,
    item_event,
    output_message,
    reasoned_call,
    responses_reply,
    tool_use,
)
from helpers.running import of_type, outcomes, run_once, shown_text, stored_bytes

pytestmark = pytest.mark.usefixtures("no_backoff")

A_CALL = fragment(LIMA, "weather", id="c1", index=0)


async def cities_run_for(provider, *chunks, **ending):
    provider.play(chat_reply(*chunks, **ending), "Done.")
    run, _, ran = await drive(provider.model())
    assert run.output == "Done."
    return ran


def sent_calls(request):
    return [call for message in request.messages for call in message.get("tool_calls", ())]


def result_ids(request):
    return [message["tool_call_id"] for message in request.messages if message["role"] == "tool"]


@pytest.mark.parametrize("ids", [("a", "b"), ("", ""), ("a", "a")])
@pytest.mark.parametrize("name_first", [False, True])
async def test_fault_01_calls_that_share_an_index_stay_apart(provider, ids, name_first):
    """A server numbers every parallel call 0."""
    chunks = []
    for id, arguments in zip(ids, (LIMA, OSLO), strict=True):
        chunks.append(fragment("" if name_first else arguments, "weather", id=id, index=0))
        chunks += [fragment(arguments, index=0)] if name_first else []
    assert await cities_run_for(provider, *chunks) == ["Lima", "Oslo"]


async def test_fault_01_a_call_that_is_sent_again_in_full_runs_once(provider):
    """A server closes a streamed call by repeating all of it, which looks like a second call."""
    pieces = fragment(LIMA[:5], "weather", id="c1", index=0), fragment(LIMA[5:], index=0)
    assert await cities_run_for(provider, *pieces, A_CALL) == ["Lima"]


async def test_fault_01_anthropic_blocks_that_share_an_index_stay_apart(provider):
    """A gateway numbers every content block 0."""
    events = [event | {"index": 0} for event in anthropic_events(tool_use(), tool_use("t2", "Oslo"))]
    provider.play(Raw(sse(*events)), "Done.")
    _, _, ran = await drive(provider.model("anthropic"))
    assert ran == ["Lima", "Oslo"]


async def test_fault_02_a_fragment_without_an_index_continues_the_last_call(provider):
    """A server gives its fragments no index and no type."""
    first = fragment(LIMA[:4], "weather", id="a"), fragment(LIMA[4:])
    second = fragment(OSLO[:9], "weather", id="b"), fragment(OSLO[9:])
    assert await cities_run_for(provider, *first, *second) == ["Lima", "Oslo"]


async def test_fault_03_interleaved_fragments_find_their_calls(provider):
    """A server takes turns between two calls, and blanks their names as it goes on."""
    starts = fragment(LIMA[:11], "weather", id="a", index=0), fragment(OSLO[:11], "weather", id="b", index=1)
    ends = fragment(LIMA[11:], "", index=0), fragment(OSLO[11:], "", id="b", index=0)
    assert await cities_run_for(provider, *starts, *ends) == ["Lima", "Oslo"]


async def test_fault_03_a_drifting_index_joins_the_only_open_call(provider):
    """A server changes a call's index halfway through it."""
    second = fragment(OSLO[:5], "weather", id="b", index=1), fragment(OSLO[5:], index=7)
    assert await cities_run_for(provider, A_CALL, *second) == ["Lima", "Oslo"]


async def test_fault_03_a_fragment_that_fits_two_calls_runs_neither(provider):
    """An index drifts while two calls are open, so any guess could run the wrong arguments."""
    starts = [fragment(LIMA[:10], "weather", id=str(index), index=index) for index in (0, 1)]
    assert await cities_run_for(provider, *starts, fragment(LIMA[10:], index=7)) == []
    assert provider.requests[0].raw == provider.requests[1].raw


@pytest.mark.parametrize("id", ["", "weather:0"])
async def test_fault_04_blank_and_repeated_ids_are_replaced(provider, id):
    """A model gives every call the same id, or none."""
    lima, oslo, rome = (json.dumps({"city": city}) for city in ("Lima", "Oslo", "Rome"))
    provider.play(
        chat_reply(fragment(lima, "weather", id=id, index=0), fragment(oslo, "weather", id=id, index=1)),
        chat_reply(fragment(rome, "weather", id=id, index=0)),
        "Done.",
    )
    _, events, ran = await drive(provider.model())

    ids = [call["id"] for call in sent_calls(provider.requests[2])]
    assert ran == ["Lima", "Oslo", "Rome"]
    assert [leg["leg"] for leg in of_type(events, "leg.started")] == ["1.1", "1.2", "2.1"]
    assert len(set(ids) - {""}) == 3
    assert result_ids(provider.requests[2]) == ids
    assert provider.requests[2].messages[:4] == provider.requests[1].messages


async def test_fault_05_another_models_ids_are_mapped_to_a_form_that_all_accept(provider, fallback):
    """A provider refuses a history whose call ids are not nine letters or digits."""
    provider.play(anthropic_reply(tool_use("toolu_01-long"), tool_use("toolu_02-long", "Oslo")), error(400))
    fallback.play(error(503), "Done.")
    await drive([provider.model("anthropic"), fallback.model()])

    ids = [call["id"] for call in sent_calls(fallback.requests[0])]
    assert len({id for id in ids if re.fullmatch("[A-Za-z0-9]{9}", id)}) == 2
    assert result_ids(fallback.requests[0]) == ids
    assert fallback.requests[0].raw == fallback.requests[1].raw


async def test_fault_06_arguments_as_an_object_run_and_go_back_as_a_string(provider):
    """A server sends parsed JSON in place of the string of arguments."""
    assert await cities_run_for(provider, fragment({"city": "Lima"}, "weather", id="a", index=0)) == ["Lima"]
    assert json.loads(sent_calls(provider.requests[1])[0]["function"]["arguments"]) == {"city": "Lima"}


@pytest.mark.parametrize("arguments", ["", " ", "null"])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_07_empty_arguments_run_and_go_back_as_an_empty_object(provider, wire, arguments):
    """A call of a tool without parameters has no JSON at all, which servers then refuse in a history."""
    provider.play(Says(calls=[("clock", arguments)]), "Noon.")
    _, _, ran = await drive(provider.model(wire))
    assert ran == ["clock"]
    assert (b'"input":{}' if wire == "anthropic" else b'"arguments":"{}"') in provider.requests[1].raw


@pytest.mark.parametrize(
    ("reasons", "ran"),
    [
        (["stop"], ["Lima"]),
        (["tool_calls", "stop"], ["Lima"]),
        ([None], ["Lima"]),
        (["length", "stop"], []),
        (["MAX_TOKENS"], []),
    ],
)
async def test_fault_08_calls_run_whatever_the_finish_reason_unless_it_vetoes(provider, reasons, ran):
    """A reply with calls is labelled as a final answer, or is given two labels."""
    assert await cities_run_for(provider, A_CALL, *map(chunk, reasons[:-1]), reason=reasons[-1]) == ran


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("chat", chat_reply(A_CALL, reason="content_filter: PROHIBITED_CONTENT")),
        ("chat", chat_reply(A_CALL, chunk("content_filter"), reason="length")),
        ("chat", chat_reply(A_CALL, chunk(refusal="No."), reason="stop")),
        (
            "responses",
            responses_reply(
                function_call(), status="incomplete", incomplete_details={"reason": "content_filter"}
            ),
        ),
        (
            "responses",
            responses_reply(
                function_call(), output_message("", content=[{"type": "refusal", "refusal": "No."}])
            ),
        ),
        ("anthropic", anthropic_reply(tool_use(), reason="refusal")),
    ],
)
async def test_fault_08_a_refusal_vetoes_however_it_is_spelled(provider, wire, reply):
    """A filter stops a reply that already holds a whole call."""
    provider.play(reply)
    run, _, ran = await drive(provider.model(wire))
    assert (run.status, ran) == ("refused", [])


@pytest.mark.parametrize("preamble", ["Let me look.", "\n\n"])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_09_text_beside_calls_is_not_the_answer(provider, wire, preamble):
    """A reply starts with words or white space, and then asks for a tool."""
    provider.play(Says(preamble, [("weather", LIMA)]), "Sunny.")
    run, _, ran = await drive(provider.model(wire))
    assert (run.output, ran) == ("Sunny.", ["Lima"])
    assert (json.dumps(preamble).encode() in provider.requests[1].raw) == bool(preamble.strip())


@pytest.mark.parametrize("choices", [[], None, [{"index": 0, "delta": {}}]])
async def test_fault_10_usage_is_taken_from_any_chunk_and_never_added_up(provider, choices):
    """Counts come early, late and twice, with or without a choice beside them."""
    early = chunk(content="Hi.") | {"usage": {"prompt_tokens": 20, "completion_tokens": 1}}
    late = CHAT_USAGE | {"choices": choices}
    provider.play(
        Raw([sse(early, chunk("stop")), 0.01, sse(late, late, chunk() | {"usage": None}, "[DONE]")])
    )
    run, _, _ = await drive(provider.model())
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.estimated) == (20, 5, False)


_HALF = sse(chunk(content="Half"), A_CALL)
_HALF_RESPONSE = sse(
    {"type": "response.output_text.delta", "delta": "Half"}, item_event("done", function_call())
)
_HALF_MESSAGE = anthropic_events(
    {"type": "text", "text": "Half"}, tool_use(), reason="schema_enforcement_failed"
)


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("chat", _HALF + sse({"error": {"code": 502, "message": "Down"}}, "[DONE]")),
        ("chat", _HALF + sse(chunk("stop"), {"error": "Down"}, "[DONE]")),
        ("chat", _HALF + sse({"choices": [{"delta": {}, "error": {"message": "Down"}}]}, "[DONE]")),
        ("chat", _HALF + sse({"type": "error", "message": "Down"}, "[DONE]")),
        ("chat", _HALF + sse(chunk("error"), "[DONE]")),
        ("chat", _HALF + sse(chunk("abort"), "[DONE]")),
        ("chat", _HALF + "event: error\n" + sse({"message": "Down"}, "[DONE]")),
        ("chat", _HALF + 'error: {"code": 500, "message": "Down"}\n\n' + sse("[DONE]")),
        ("responses", _HALF_RESPONSE + sse({"type": "error", "code": "server_error", "message": "Down"})),
        ("responses", _HALF_RESPONSE + sse(ending("failed", error={"code": "rate_limit_exceeded"}))),
        ("anthropic", sse(*_HALF_MESSAGE[:-2], {"type": "error", "error": {"type": "overloaded_error"}})),
        ("anthropic", sse(*_HALF_MESSAGE)),
    ],
    ids=lambda value: value if value in WIRES else "",
)
async def test_fault_11_an_error_inside_a_stream_discards_the_reply_and_is_retried(provider, wire, body):
    """The status is 200 and half a reply has come when the server reports an error."""
    provider.play(Raw(body), "Whole.")
    agent = Agent("a", model=provider.model(wire))
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Hello")]

    assert "".join(event.text for event in events) == "HalfWhole."
    assert shown_text(events) == events[-1].run.output == "Whole."
    assert provider.requests[0].raw == provider.requests[1].raw
    assert of_type(events, "model.failed")[0]["usd"] != "0"
    assert not outcomes(events)


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("chat", _HALF),
        ("responses", _HALF_RESPONSE),
        ("responses", _HALF_RESPONSE + sse("[DONE]")),
        ("responses", json.dumps({"status": "in_progress", "output": [function_call()]})),
        ("responses", sse(item_event("added", function_call(arguments="")), ending(output=[]))),
        ("anthropic", sse(*anthropic_events(tool_use())[:-2])),
    ],
    ids=lambda value: value if value in WIRES else "",
)
async def test_fault_12_a_reply_that_just_stops_runs_nothing(provider, wire, body, drop):
    """The reply ends with no mark that it is whole, after a call that happens to parse."""
    provider.play(Raw(body, drop=drop), "Done.")
    run, events, ran = await drive(provider.model(wire))
    assert (run.output, ran) == ("Done.", [])
    assert [one["fault"] for one in of_type(events, "model.failed")] == ["transient"]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("call", [("weather", '{"city": "Li'), ("clock", "")])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_13_a_call_cut_at_the_limit_never_runs_and_is_not_retried_for_ever(
    provider, wire, call, labelled
):
    """The output limit cuts a call's arguments short, and the server may still call the reply finished."""
    provider.play(*[Says(calls=[call], cut_off=labelled, usage=(20, 64))] * 2, "I cannot.")
    run, _, ran = await drive(provider.model(wire, max_output_tokens=64))

    assert (run.output, run.reason, ran) == ("I cannot.", "repeated_failure", [])
    assert b"cut off" in provider.requests[1].raw
    assert (b'"input":{}' if wire == "anthropic" else b'"arguments":"{}"') in provider.requests[1].raw


async def test_fault_13_the_journal_keeps_the_cut_arguments(provider, db):
    """A call was cut short, and whoever looks into it needs the text as it came."""
    provider.play(Says(calls=[("weather", '{"city": "Llanfairpwll')], cut_off=True), "I cannot.")
    await run_once(Agent("a", model=provider.model()), db=db)
    assert b"Llanfairpwll" in stored_bytes(db)


async def test_fault_13_a_whole_call_that_ends_at_the_limit_runs(provider):
    """A reply uses its last token to finish a call, which must not be taken for a cut."""
    provider.play(Says(calls=[("weather", LIMA)], usage=(20, 64)), "Done.")
    _, _, ran = await drive(provider.model(max_output_tokens=64))
    assert ran == ["Lima"]


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


@pytest.mark.parametrize(
    ("field", "pieces", "whole"),
    [
        ("reasoning_content", ["Let me ", "look."], "Let me look."),
        ("reasoning", ["Let me ", "look."], "Let me look."),
        (
            "reasoning_details",
            [
                [detail(text="Let me ")],
                [detail(text="look.")],
                [detail(signature="s")],
                [detail(index=1, text="So.")],
            ],
            [detail(text="Let me look.", signature="s"), detail(index=1, text="So.")],
        ),
    ],
)
async def test_fault_14_reasoning_goes_back_under_the_name_it_came_in(provider, field, pieces, whole):
    """Servers name their reasoning field differently, and some refuse the next pass without it."""
    await cities_run_for(provider, *(chunk(**{field: piece}) for piece in pieces), A_CALL)
    sent = provider.requests[1].messages[1]
    assert (sent.keys(), sent[field]) == ({"role", "content", "tool_calls", field}, whole)


async def test_fault_15_thought_signatures_go_back_on_messages_and_on_calls(provider):
    """Gemini refuses a call that has lost the signature in its non-standard field."""
    one, two = ({"google": {"thought_signature": signature}} for signature in ("one", "two"))
    await cities_run_for(
        provider, chunk(extra_content=one), fragment(LIMA, "weather", id="a", extra_content=two)
    )
    sent = provider.requests[1].messages[1]
    assert (sent["extra_content"], sent["tool_calls"][0]["extra_content"]) == (one, two)


async def test_fault_15_another_models_call_gets_geminis_placeholder(provider, fallback):
    """Gemini takes over from a model whose calls never had a signature."""
    provider.play(calls("clock"), error(400))
    fallback.play("Noon.")
    await drive([provider.model(), Model("gemini:g", base_url=fallback.url)])
    [call] = sent_calls(fallback.requests[0])
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


async def test_fault_16_finished_reasoning_items_go_back_whole_before_what_followed_them(provider):
    """With storage off, a reasoning item is useless without its final encrypted content."""
    early = item_event("added", REASONING | {"encrypted_content": "partial"})
    provider.play(Raw(sse(early) + reasoned_call("responses").body), "Done.")
    await drive(provider.model("responses"))

    _, reasoning, said, call, result = provider.requests[1].messages
    assert (reasoning, call, said["id"], said["phase"]) == (REASONING, function_call(), "msg_1", "commentary")
    assert (result["call_id"], provider.requests[1].json["store"]) == ("c1", False)


@pytest.mark.parametrize(
    "items",
    [({"type": "reasoning", "id": "rs_1", "summary": []}, function_call()), (function_call(), REASONING)],
)
async def test_fault_16_reasoning_that_is_only_an_id_or_leads_to_nothing_is_left_out(provider, items):
    """A reasoning item has no content to send back, or no item after it."""
    provider.play(responses_reply(*items), "Done.")
    await drive(provider.model("responses"))
    assert [item["type"] for item in provider.requests[1].messages[1:]] == [
        "function_call",
        "function_call_output",
    ]


async def test_fault_17_openai_is_spoken_to_through_responses(provider):
    """OpenAI's current models refuse tools on Chat Completions."""
    script = iter([calls("clock"), "Noon."])
    provider.answer = lambda request: next(script) if request.path == "/v1/responses" else error(400)
    run, _, ran = await drive(Model("openai:gpt-6-astra", base_url=provider.url))
    assert (run.output, ran) == ("Noon.", ["clock"])


@pytest.mark.parametrize(("counted", "warned"), [(2048, True), (6100, False)])
async def test_fault_18_a_prompt_that_was_silently_shortened_is_warned_of(provider, caplog, counted, warned):
    """A server reads only as much of the prompt as its window holds, and answers 200."""
    provider.play(Says("Hi.", usage=(counted, 2)))
    run, _ = await run_once(Agent("a", model=Model("ollama:small", base_url=provider.url)), "seven " * 6000)
    assert ("context_window" in caplog.text) == (run.flags == ["context_dropped"]) == warned


async def test_fault_18_a_set_window_keeps_old_turns_out(provider):
    """A thread outgrows a window that the server never reports."""
    provider.answer = lambda request: Says("Noted.", usage=(len(request.raw) // 3, 2))
    agent = Agent("a", model=Model("ollama:small", base_url=provider.url, context_window=2048))
    async with Runtime([agent], db=":memory:") as rondel:
        for _ in range(8):
            assert (await rondel.run(agent, "seven " * 200, thread="t")).output == "Noted."
    assert max(len(one.raw) // 3 + one.json["max_tokens"] for one in provider.requests) <= 2048


async def test_fault_19_all_results_come_in_the_next_message(provider):
    """Anthropic refuses a call whose result is not in the very next message."""
    provider.play(
        anthropic_reply(tool_use(), tool_use("t2", "Atlantis"), tool_use("t3") | {"name": "nope"}), "Done."
    )
    await drive(provider.model("anthropic"))

    _, reply, results = provider.requests[1].messages
    assert (reply["role"], results["role"]) == ("assistant", "user")
    blocks = [(block["tool_use_id"], block["is_error"]) for block in results["content"]]
    assert blocks == [("t1", False), ("t2", True), ("t3", True)]


async def test_fault_20_thinking_goes_back_untouched_and_in_order(provider):
    """Anthropic refuses thinking blocks that were dropped, merged, moved or blanked."""
    hidden = {"type": "thinking", "thinking": "", "signature": "sig-2"}
    redacted = {"type": "redacted_thinking", "data": "sealed"}
    blocks = [THINKING, hidden, {"type": "text", "text": "Looking."}, redacted, tool_use()]
    provider.play(anthropic_reply(*blocks), "Done.")
    await drive(provider.model("anthropic"))
    assert provider.requests[1].messages[1]["content"] == blocks


@pytest.mark.parametrize("cured", [True, False])
async def test_fault_20_a_refused_signature_is_retried_once_without_thinking(provider, cured):
    """The provider no longer accepts a thinking block that it signed."""
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    provider.play(reasoned_call("anthropic"), refusal, "Done." if cured else refusal)
    run, events, ran = await drive(provider.model("anthropic"))

    assert (run.status, ran) == ("done" if cured else "failed", ["Lima"])
    assert [b"sig-1" in request.raw for request in provider.requests] == [False, True, False]
    assert [one["why"] for one in of_type(events, "context.shed")] == ["reasoning"]


@pytest.mark.parametrize("wire", WIRES)
async def test_fault_21_each_request_is_the_last_one_and_a_tail(provider, wire):
    """Reasoning is signed over all that came before it, so no earlier byte may change."""
    provider.play(reasoned_call(wire), reasoned_call(wire), calls("clock"), "Done.")
    await drive(provider.model(wire), instructions="Be brief.")

    assert len(provider.requests) == 4
    for earlier, later in pairwise(provider.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}") + b",")


async def test_fault_21_thinking_is_dropped_when_what_came_before_it_changes(provider):
    """A compaction rewrites the prefix that the thinking was signed over."""
    too_long = error(400, "prompt is too long")
    provider.play(reasoned_call("anthropic"), reasoned_call("anthropic"), too_long, "Notes.", "Done.")
    run, events, _ = await drive(provider.model("anthropic"))

    assert [request.raw.count(b"sig-1") for request in provider.requests] == [0, 1, 2, 0, 0]
    assert (run.output, len(of_type(events, "context.compacted"))) == ("Done.", 1)


async def test_fault_21_an_earlier_turns_thinking_is_not_sent_after_a_deploy(provider, db):
    """New instructions come before thinking that was signed under the old ones."""
    provider.play(reasoned_call("anthropic"), "Sunny.", "Yes.")

    def weather(city: str) -> str:
        return "Sunny"

    for instructions in ("Old.", "New."):
        agent = Agent("a", model=provider.model("anthropic"), tools=[weather], instructions=instructions)
        await run_once(agent, db=db, thread="t")

    assert [b"sig-1" in request.raw for request in provider.requests] == [False, True, False]
    assert b"Lima" in provider.requests[2].raw


async def test_fault_22_structured_output_never_forces_a_tool(provider):
    """Some models refuse a forced tool choice, which many runtimes use to get a typed answer."""
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    provider.play(calls("clock"), "Lima", LIMA)
    run, _, _ = await drive(provider.model("anthropic"), output=schema, budget=Budget(passes=5))

    assert run.output == {"city": "Lima"}
    assert [one.json.get("tool_choice") for one in provider.requests] == [None, None, {"type": "none"}]
    assert all(len(one.json["tools"]) == 2 and "output_config" in one.json for one in provider.requests)


@pytest.mark.parametrize("nothing", ["", "\n"])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_23_an_empty_reply_is_not_sent_back_and_has_a_defined_end(provider, wire, nothing):
    """A model says nothing after a result, and the provider refuses that empty turn as input."""
    provider.play(calls("clock"), Says(nothing), Says(nothing))
    run, _, _ = await drive(provider.model(wire))

    before, after = provider.requests[1].messages, provider.requests[2].messages
    # Some servers of this wire refuse a user's message straight after a tool's.
    between = [{"role": "assistant", "content": "Go on."}] * (wire == "chat")
    assert after == [*before, *between, {"role": "user", "content": "The answer was empty. Answer again."}]
    assert (run.status, run.output) == ("failed", None)
    assert "empty" in run.error


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("wire", WIRES)
async def test_fault_53_cached_tokens_cost_the_same_on_every_wire(provider, wire, streamed):
    """One provider counts cached tokens as part of the input, and another beside it."""
    details = {"cached_tokens": 700, "cache_write_tokens": 200}
    if wire == "chat":
        usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
        whole = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}], "usage": usage}
        stream = Raw(sse(chunk("stop", content="Hi."), {"usage": usage}, "[DONE]"))
    elif wire == "responses":
        usage = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": details}
        whole = {"status": "completed", "output": [output_message("Hi.")], "usage": usage}
        stream = responses_reply(output_message("Hi."), usage=usage)
    else:
        cache = {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
        usage = {"input_tokens": 100, "output_tokens": 50, **cache}
        whole = {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage}
        stream = anthropic_reply(*whole["content"], reason="end_turn", usage=usage)
    provider.play(stream if streamed else Raw(json.dumps(whole)))
    price = {"input": 2, "output": 10, "cache_read": "0.2", "cache_write": "2.5"}
    run, _, _ = await drive(provider.model(wire, price=price))

    # 100 at $2, 700 at $0.20, 200 at $2.50 and 50 at $10, per million.
    assert (run.usage.input_tokens, run.usage.cached_tokens, run.usage.usd) == (1000, 700, Decimal("0.00134"))
