"""The compatible endpoint, driven by the official client."""

import base64
import json
import threading

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import Agent, Event
from rondel.server.fronts.notices import PAUSED
from rondel.server.openai.append_only import WITHDRAWN, AppendOnlyText
from rondel.testing import ScriptedModel

from helpers.provider import Raw, Says, chunk, error, sse

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()


@pytest.fixture
async def chat(start):
    shaped = Agent("shaped", model=ScriptedModel([{"n": 1}] * 2), output={"type": "object"})
    live = await start(shaped)
    key = (await live.client()).key
    async with openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=key, http_client=live.using()) as client:
        client.live = live
        yield client


def user(content):
    return {"role": "user", "content": content}


async def answer(chat, content, stream, model="a"):
    if not stream:
        done = await chat.chat.completions.create(model=model, messages=[user(content)])
        return done.choices[0].message.content
    async with chat.chat.completions.stream(model=model, messages=[user(content)]) as parts:
        return (await parts.get_final_completion()).choices[0].message.content


async def test_a_stream_says_that_its_agent_is_paused_and_the_chat_keeps_its_thread(chat):
    rondel, text = chat.live.runtime, ""
    await rondel.pause("a")
    async for part in await chat.chat.completions.create(model="a", messages=[user("One")], stream=True):
        text += part.choices[0].delta.content or ""
        if text == PAUSED:
            await rondel.resume("a")
    assert text == f"{PAUSED}\n\nEcho One"
    messages = [user("One"), {"role": "assistant", "content": text}, user("Two")]
    await chat.chat.completions.create(model="a", messages=messages)
    assert len({run.thread for run in await rondel.runs()}) == 1


@pytest.mark.parametrize(
    ("then", "between"), [([], "\n\n"), (["leg.finished"], "\n\n"), (["text.reset"], WITHDRAWN)]
)
def test_the_answer_after_a_pause_is_whole(then, between):
    told, said = AppendOnlyText(), Event("text.delta", 1, "run", text="It is")
    events = [said, *(Event(type, 1, "run") for type in [*then, "run.paused"]), said]
    text = "".join(map(told.tell, events)) + told.finish("It is here.")
    assert text == f"It is{between}{PAUSED}\n\nIt is here."


async def test_earlier_messages_are_history_and_system_messages_follow_the_instructions(chat, provider):
    assert [model.id async for model in chat.models.list()] == ["a", "shaped"]
    messages = [
        {"role": "system", "content": "You are a pirate."},
        user("One"),
        {"role": "assistant", "content": "Uno"},
        {"role": "developer", "content": "Talk like a pirate."},
        user([{"type": "text", "text": "Two"}]),
    ]
    done = await chat.chat.completions.create(model="a", messages=messages, user="ana", temperature=2)
    assert (done.choices[0].message.content, done.choices[0].finish_reason) == ("Echo Two", "stop")
    assert (done.usage.total_tokens, (await chat.live.runtime.get(done.id)).user) == (25, "ana")
    system, *rest = provider.requests[0].messages
    assert system["content"].startswith("Help.") and system["content"].endswith(
        "pirate.\n\nTalk like a pirate."
    )
    assert [one["content"] for one in rest] == ["One", "Uno", "Two"]


async def test_text_is_streamed_as_it_comes_with_the_usage_last(chat, provider):
    go = threading.Event()
    provider.play(Raw([sse(chunk(content="One, two, ")), go, sse(chunk(content="three."), chunk("stop"))]))
    parts, text = [], ""
    async for part in await chat.chat.completions.create(
        model="a", messages=[user("Count")], stream=True, stream_options={"include_usage": True}
    ):
        parts.append(part)
        if text := text + "".join(choice.delta.content or "" for choice in part.choices):
            go.set()
    assert (text, parts[-2].choices[0].finish_reason, parts[-1].choices) == ("One, two, three.", "stop", [])
    assert parts[-1].usage.prompt_tokens > 0


async def test_an_image_reaches_the_model_and_no_address_is_fetched(chat, provider):
    def image(url):
        return [{"type": "image_url", "image_url": {"url": url}}]

    await answer(chat, image(f"data:image/png;base64,{PNG}"), False)
    assert f"data:image/png;base64,{PNG}".encode() in provider.requests[0].raw
    with pytest.raises(openai.BadRequestError, match="No address is fetched"):
        await answer(chat, image(f"{provider.url}/dot.png"), False)


@pytest.mark.parametrize("stream", [False, True])
async def test_waiting_structured_and_failed_runs(chat, provider, stream):
    assert "waiting for a person's approval of refund" in await answer(chat, "call refund", stream)
    assert json.loads(await answer(chat, "Go", stream, "shaped")) == {"n": 1}
    provider.answer = lambda request: error(400, "No such model.")
    with pytest.raises(openai.APIError, match="No such model"):
        await answer(chat, "Hi", stream)
    assert len(await chat.live.runtime.runs(status="failed")) == 1  # The client did not try again.


def broken(text):
    return Raw([sse(chunk(content=text))], drop=True)


@pytest.mark.parametrize(
    ("first", "streamed"),
    [
        (Says("Let me look.", [("look_up", {"item": "x"})]), "Let me look.\n\nIt is in stock."),
        (broken("It is "), "It is in stock."),
        (broken("Sold out. "), f"Sold out. {WITHDRAWN}It is in stock."),
    ],
)
async def test_a_stream_that_cannot_take_text_back(chat, provider, no_backoff, first, streamed):
    provider.play(first, "It is in stock.")
    assert (await answer(chat, "Stock?", True)).split() == streamed.split()


@given(st.lists(st.sampled_from(["a", "b", "ab", "text.reset", "leg.started"])), st.text("ab", min_size=1))
def test_whatever_came_before_the_stream_ends_with_the_whole_answer(steps, final):
    stream = AppendOnlyText()
    told = [Event(step, 1, "r") if "." in step else Event("text.delta", 1, "r", step) for step in steps]
    text = "".join(map(stream.tell, told)) + stream.finish(final)
    assert text.rpartition("\n\n")[2] == final


async def test_errors_have_openais_form(chat):
    with pytest.raises(openai.NotFoundError, match="Did you mean 'shaped'") as missing:
        await answer(chat, "Hi", False, "shape")
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="last message"):
        await chat.chat.completions.create(model="a", messages=[{"role": "system", "content": "Hi"}])
    with pytest.raises(openai.AuthenticationError):
        await chat.with_options(api_key="rk_wrong").models.list()
