"""Reasoning between `<think>` tags, and replies that do not stop."""

import pytest

from rondel import Agent, Runtime
from rondel.models.failure import ModelFailure
from rondel.models.wires.chat import ChatReader

from helpers.provider import WIRES, Raw, Says, chunk, sse
from helpers.recordings import read
from helpers.running import run_once, shown_text

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a < b</think>\n\nYes. ", "Yes. "),
        ("\n <think></think><think>2</think> <b>Yes</b>", "<b>Yes</b>"),
        ("<think>a</think>Write </think> or <think>.", "Write </think> or <think>."),
        ("<think>a</think><thi", "<thi"),
        ("<think>It never ends</thi", ""),
        *((plain, plain) for plain in ("  Use <think>a</think>", "<thinker>", " <thin", "<", " \n")),
    ],
)
def test_what_is_shown_is_the_answer_however_the_stream_is_cut(text, answer):
    cuts = [(text[:a], text[a:b], text[b:]) for a in range(len(text)) for b in range(a, len(text))]
    for pieces in (*cuts, text):
        received, shown = read("chat", *(sse(chunk(content=one)) for one in pieces), sse("[DONE]"))
        assert (received.reply.text, "".join(shown)) == (answer, answer)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("They ask for a city.\n</think>\n\nLima.", "Lima."),
        ('So `n` is 1.</think>{"n": 1}', '{"n": 1}'),
        ("</think>Lima.", "Lima."),
        *(
            (plain, plain)
            for plain in (
                "It ends with </think>\nand no more.",
                "Write:\n```\n</think>\n```",
                "Write:\n<think>\na\n</think>\nb",
                "The tag is:\n</think>",
                '{"said": "Done.</think>"}',
            )
        ),
    ],
)
async def test_reasoning_may_have_only_its_closing_tag(provider, text, answer):
    agent = Agent("a", model=provider.play(text).model())
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Where?")]
    assert shown_text(events) == events[-1].run.output == answer


@pytest.mark.parametrize("wire", WIRES)
async def test_reasoning_is_no_part_of_a_typed_answer(provider, wire):
    provider.play('<think>Not {"n": 2}.</think>\n{"n": 1}')
    run, _ = await run_once(Agent("a", model=provider.model(wire), output=SCHEMA))
    assert (run.output, len(provider.requests)) == ({"n": 1}, 1)


@pytest.mark.parametrize("wire", WIRES)
async def test_reasoning_goes_back_to_its_model_within_the_run_and_nowhere_else(provider, wire):
    def clock() -> str:
        return "noon"

    provider.play(Says("<think>Ponder it.</think>", [("clock", {})]), "<think>Ponder.</think>Noon.", "Bye.")
    agent = Agent("a", model=provider.model(wire), tools=[clock])
    async with Runtime([agent], db=":memory:") as rondel:
        events = [event async for event in rondel.stream(agent, "Time?", thread="t")]
        await rondel.run(agent, "Thanks", thread="t")
    assert shown_text(events) == "Noon."
    assert b"<think>Ponder it.</think>" in provider.requests[1].raw
    assert b"Ponder" not in provider.requests[2].raw


ENDLESS = {
    "small pieces": sse(chunk(content="a")),
    "large pieces": sse(chunk(content="word " * 1000)),
    "reasoning": sse(chunk(reasoning="a")),
    "reasoning in blocks": sse(chunk(reasoning_details=[{"type": "reasoning.text", "text": "word " * 40}])),
    "arguments": sse(chunk(tool_calls=[{"index": 0, "function": {"arguments": "a"}}])),
    "comments": ": ping\n\n",
    "blank lines": ":" + "\r" * 100,
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_a_reply_that_does_not_stop_is_refused_by_its_output_limit(kind):
    reader, piece = ChatReader("m", lambda text: None), ENDLESS[kind].encode()
    reader.expect(16_384)
    with pytest.raises(ModelFailure, match="far past its output limit"):
        for _ in range(135):
            reader.feed(piece * 1000)


async def test_a_provider_that_does_not_stop_gives_way_to_the_fallback(provider, fallback):
    provider.answer = lambda request: Raw([ENDLESS["large pieces"]] * 300 + [600])
    fallback.play("Hi.")
    run, _ = await run_once(Agent("a", model=[provider.model(), fallback.model()]))
    assert (run.output, len(provider.requests)) == ("Hi.", 1)
