"""What is forgotten or corrected reaches no model again, and the rest of a person's past still does."""

import json
import threading

import pytest

from rondel import Agent, Runtime, tool
from rondel.common.errors import Conflict
from rondel.replay.forking import fork
from rondel.replay.replaying import replay

from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.running import until
from helpers.small import Small, extracted, last


@pytest.fixture
def small(provider):
    return Small(provider)


@pytest.fixture
async def rondel(provider, db):
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    agent = Agent("a", model=provider.model(), tools=[pay], memory=True, memory_wait=30)
    async with Runtime([agent], db=db) as rondel:
        yield rondel


async def say(rondel, message, thread="t"):
    run = await rondel.run("a", message, user="ana", thread=thread)
    await rondel.idle()
    return run


async def id_of(rondel, word):
    [id] = [one.id for one in await rondel.memory.list(user="ana", kind="fact") if word in one.text]
    return id


def sent(provider, since):
    return json.dumps([request.messages for request in provider.requests[since:]], ensure_ascii=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fact", "question", "word"),
    [
        ("I have diabetes", "Which desserts are safe with my diabetes?", "diabet"),
        ("Sono celiaca", "Che pizza può mangiare una celiaca?", "celiac"),
        ("我有糖尿病", "哪些甜点适合糖尿病人", "糖尿"),
    ],
)
async def test_no_request_holds_a_forgotten_fact(rondel, small, provider, fact, question, word):
    found = {"text": fact, "kind": "fact", "value": ""}
    small.extract = lambda request: json.dumps({"facts": [found] * (fact in last(request))})
    small.ring = "At nine."
    await say(rondel, "When does the ferry leave?")
    small.ring = f"So: {fact}."
    stated = await say(rondel, fact)
    await say(rondel, "What do you know of me?")
    small.ring = "Noted."
    await say(rondel, question, "other")
    await rondel.memory.add([{"text": "Plays the cello."}], user="ana")
    await rondel.memory.forget(await id_of(rondel, word), user="ana")

    since = len(provider.requests)
    small.ring = lambda request: (
        "Noted." if request.results else calls("recall", query="desserts, pizza, 甜点")
    )
    for thread in ("new", "other", "t"):
        after = await say(rondel, "And for dessert?", thread)
    assert word not in sent(provider, since) and small.asked("rewrite")
    assert all(kept in sent(provider, since) for kept in ("ferry leave?", "At nine.", "know of me?"))
    assert [(await replay(rondel, run.id)).identical for run in (stated, after)] == [True, True]
    with pytest.raises(Conflict, match="forgotten or corrected"):
        await fork(rondel, stated.id, at=1)
    assert (await rondel.wait((await fork(rondel, after.id, at=1)).id)).status == "done"
    assert word not in sent(provider, since)


async def test_no_request_holds_what_was_corrected(rondel, small, provider):
    await say(rondel, "I live in Austin.")
    await say(rondel, "Is Austin hot in May?", "other")
    await rondel.memory.correct(await id_of(rondel, "Austin"), "I live in Denver", user="ana")
    since = len(provider.requests)
    for thread in ("t", "other", "new"):
        await say(rondel, "Is it hot in May?", thread)
    assert "Austin" not in sent(provider, since) and "city: Denver" in small.prompt


@pytest.mark.slow
async def test_only_the_summary_that_held_it_is_written_anew(rondel, small, provider, monkeypatch):
    monkeypatch.setattr("rondel.turn.session._MOST_TURNS", 3)
    small.summary = lambda request: Says(last(request))
    for thread, first in (("boat", "The ferry is K82."), ("t", "I have diabetes.")):
        for message in (first, f"Is the {thread}-room free?", "Two?", "Three?", "Four?"):
            await say(rondel, message, thread)
    assert "diabetes" in small.asked()[-1].messages[0]["content"]
    await rondel.memory.forget(await id_of(rondel, "diabetes"), user="ana")
    since = len(provider.requests)
    for thread, kept in (("boat", "K82"), ("t", ""), ("t", "t-room")):
        await say(rondel, "Five?", thread)
        assert kept in small.asked()[-1].messages[0]["content"]
    assert "diabetes" not in sent(provider, since)


@pytest.mark.parametrize("message", ["I love hiking.", "I am diabetic. I love hiking."])
async def test_what_else_was_being_learned_is_still_learned(rondel, small, message):
    [id] = await rondel.memory.add([{"text": "I have diabetes"}], user="ana")
    gate = threading.Event()
    small.extract = lambda request: Raw([gate, sse(chunk("stop", content=extracted(request)), "[DONE]")])
    await rondel.run("a", message, user="ana")
    await until(lambda: small.asked("extract"))
    await rondel.memory.forget(id, user="ana")
    gate.set()
    await rondel.idle()
    assert {one.text.rstrip(".") for one in await rondel.memory.list(user="ana")} == {"I love hiking"}


async def test_a_run_that_waited_goes_on_without_it_and_replays(rondel, small, provider):
    await say(rondel, "I live in Austin.")
    small.ring = lambda request: "Done." if request.results else calls("pay")
    run = await rondel.run("a", "Pay the rent?", user="ana", thread="t")
    assert "Austin" in small.prompt
    await rondel.memory.forget(await id_of(rondel, "Austin"), user="ana")
    since = len(provider.requests)
    await rondel.approve(run.approvals[0].id)
    assert (await rondel.wait(run.id)).output == "Done."
    assert "Austin" not in sent(provider, since)
    assert (await replay(rondel, run.id)).identical


async def test_a_run_that_holds_it_is_not_tried_again(rondel, small):
    [id] = await rondel.memory.add([{"text": "I have diabetes"}], user="ana")
    small.ring = error(400)
    holding, other = await say(rondel, "Is cake bad for my diabetes?"), await say(rondel, "Hello?")
    await rondel.memory.forget(id, user="ana")
    small.ring = "Hello."
    with pytest.raises(Conflict, match="forgotten or corrected"):
        await rondel.retry(holding.id)
    assert (await rondel.wait((await rondel.retry(other.id)).id)).output == "Hello."


async def test_the_turn_that_asks_to_forget_is_shown_only_what_it_removed(rondel, small, provider):
    await say(rondel, "I live in Austin. I love hiking.")
    steps = [calls("recall", query="Austin"), calls("forget", what="Austin"), "Austin is forgotten."]
    small.ring = lambda request: steps[len(request.results)]
    run = await say(rondel, "Drop my home town?")
    *earlier, told = small.asked()[-1].messages
    assert "Austin" in told["content"] and not any("Austin" in (one.get("content") or "") for one in earlier)
    assert (await replay(rondel, run.id)).identical
    small.ring, since = "Noted.", len(provider.requests)
    await say(rondel, "Any hiking tips?")
    assert "Austin" not in sent(provider, since) and "I love hiking" in small.prompt
