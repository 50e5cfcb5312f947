"""A turn never waits for a write-back, and a write-back waits for nothing but its model."""

import json
import re
import threading
import time

import pytest

from rondel import Agent, Runtime
from rondel.learning import write_back
from rondel.replay.replaying import replay

from helpers.people import contents, query
from helpers.provider import Raw, calls, chunk, error, sse
from helpers.running import of_type, until
from helpers.small import OUTDATED, Small, extracted, found, last, verdicts


@pytest.fixture
def small(provider):
    return Small(provider)


@pytest.fixture
async def rondel(provider, small, db):
    async with Runtime(
        [Agent("a", model=provider.model(), memory=True)], db=db, secrets=["sesame-77"]
    ) as rondel:
        yield rondel


@pytest.fixture
def gate(small, rondel):
    """Holds every extraction open."""
    gate = threading.Event()
    small.extract = lambda request: held(gate, extracted(request))
    yield gate
    gate.set()


def held(gate, reply):
    return Raw([gate, sse(chunk("stop", content=reply), "[DONE]")])


def say(rondel, message, **more):
    return rondel.run("a", message, user="ana", **more)


async def facts(rondel):
    await rondel.idle()
    return sorted(item.text for item in await rondel.memory.list(user="ana", kind="fact"))


def jobs_conflict(request):
    known, new = (re.findall("- (.*(?:Google|Microsoft))", part) for part in last(request).split("New:"))
    return json.dumps(verdicts(*((one, old, OUTDATED) for one in new for old in known)))


async def test_a_turn_is_given_what_is_not_yet_learned_redacted_and_nobody_else_is(rondel, small, gate):
    await say(rondel, "I moved to Denver. I pay with 4111 1111 1111 1111 and sesame-77.")
    run = await say(rondel, "Where do I live?")
    assert (run.status, run.flags) == ("done", []) and "I moved to Denver" in small.prompt
    assert "4111" not in small.prompt and "sesame" not in small.prompt
    assert (await replay(rondel, run.id)).identical
    for other in ({"user": "ben"}, {"user": "ana", "tenant": "acme"}):
        await rondel.run("a", "Where do I live?", **other)
        assert "Denver" not in small.prompt


async def test_what_the_thread_shows_is_not_given_twice(rondel, small, gate):
    for message in ("I moved to Denver.", "Where do I live?"):
        await say(rondel, message, thread="t")
    assert small.asked()[-1].raw.count(b"Denver") == 1


async def test_what_is_forgotten_is_not_given(rondel, small, gate):
    [id] = await rondel.memory.add([{"text": "I have diabetes"}], user="ana")
    await say(rondel, "I am diabetic. I love hiking.")
    await rondel.memory.forget(id, user="ana")
    await say(rondel, "What shall I do?")
    assert "I love hiking" in small.prompt and "diabet" not in small.prompt


async def test_a_deleted_threads_words_leave_the_turns_that_were_given_them(rondel, small, gate):
    await say(rondel, "The zebracode is on the shelf.", thread="gone")
    await say(rondel, "Where is it?", thread="kept")
    assert "zebracode" in small.prompt
    await rondel.records.delete_thread("gone", user="ana", agent="a")
    assert "zebracode" not in str(await contents(rondel))


@pytest.mark.parametrize("messages", [["Some words. " * 1000], [f"Note {n}." for n in range(9)]])
async def test_a_turn_that_cannot_be_given_all_of_it_is_flagged(rondel, gate, messages):
    for message in messages:
        await say(rondel, message)
    assert "stale_memory" in (await say(rondel, "Well?")).flags


@pytest.mark.parametrize(
    ("older", "newer"),
    [("I live in Austin", "I moved to Denver"), ("I work at Google", "I just joined Microsoft")],
)
async def test_a_slow_extraction_holds_up_no_later_one_and_the_newer_fact_wins(rondel, small, older, newer):
    gate, small.judge = threading.Event(), jobs_conflict
    small.extract = lambda request: (
        held(gate, extracted(request)) if older in last(request) else extracted(request)
    )
    for message in (older, newer):
        await say(rondel, message)
    while not await rondel.memory.list(user="ana", kind="fact"):
        await until(lambda: len(small.asked("extract")) == 2)
    gate.set()
    assert await facts(rondel) == [newer]
    assert [one.text for one in await rondel.memory.list(user="ana", kind="episode")] == [newer]


async def test_facts_are_judged_again_if_another_was_stored_meanwhile(rondel, small):
    gate = threading.Event()
    small.judge = lambda request: held(gate, jobs_conflict(request))
    await rondel.memory.add([{"text": "I ski"}], user="ana")
    await say(rondel, "I just joined Microsoft")
    await until(lambda: small.asked("judge"))
    await rondel.memory.add([{"text": "I work at Google", "at": "2022-01-01"}], user="ana")
    gate.set()
    assert await facts(rondel) == ["I just joined Microsoft", "I ski"]
    assert len(small.asked("extract")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("others", [3, 60])
async def test_a_new_job_is_compared_with_the_old_one_among_few_facts_or_many(rondel, small, others):
    small.judge = jobs_conflict
    await say(rondel, "I work at Google")
    await rondel.idle()
    await rondel.memory.add([{"text": f"I own stamp number {n}"} for n in range(others)], user="ana")
    await say(rondel, "I just joined Microsoft")
    await rondel.idle()
    await say(rondel, "Where do I work?")
    assert "Microsoft" in small.prompt and "Google" not in small.prompt
    small.ring = lambda request: "Done." if request.results else calls("forget", what="Google")
    await say(rondel, "Drop my old job?")
    assert "I just joined Microsoft" in await facts(rondel)


@pytest.mark.slow
async def test_the_card_follows_a_move_in_any_language(rondel, small):
    for message, city in (
        ("Eu moro em Lisboa", "Lisboa"),
        ("Agora moro no Porto", "Porto"),
        ("Я живу в Москве", "Москва"),
    ):
        small.extract = json.dumps(found((message, message, "city", city)))
        await say(rondel, message)
        assert (await facts(rondel), await rondel.memory.profile(user="ana")) == ([message], {"city": city})


async def test_a_fact_is_shown_with_its_sentence_until_part_of_that_is_forgotten(rondel, small):
    said = "I have diabetes and I love long hikes."
    small.extract = json.dumps(found((said, "I have diabetes"), (said, "I love long hikes")))
    await say(rondel, f"Hello. {said} Bye.")
    await rondel.idle()
    hikes, illness = await rondel.memory.list(user="ana", kind="fact")
    assert hikes.sentence == illness.sentence == said
    await say(rondel, "Any good hikes?")
    assert f"I love long hikes (They said: {said})" in small.prompt
    await rondel.idle()
    await rondel.memory.forget(illness.id, user="ana")
    await say(rondel, "Any good hikes?")
    assert "I love long hikes" in small.prompt and "diabetes" not in small.prompt


@pytest.mark.parametrize("status", [503, 401])
async def test_facts_are_extracted_when_the_small_model_is_back(rondel, small, status):
    small.extract = error(status)
    run = await say(rondel, "I love hiking.")
    assert await facts(rondel) == []
    assert [item.kind for item in await rondel.memory.list(user="ana")] == ["episode"]
    # It has been down for a day, so the next try is an hour away.
    await rondel._db.write(lambda tx: tx.execute("UPDATE jobs SET created_at = created_at - 86400"))
    tried = len(small.asked("extract"))
    await until(lambda: len(small.asked("extract")) > tried)
    assert await facts(rondel) == []

    small.extract = extracted
    await say(rondel, "Any hiking tips?")
    assert small.prompt.count("I love hiking") == 1
    assert await facts(rondel) == ["I love hiking"]
    assert len(await rondel.memory.list(user="ana", kind="episode")) == 2
    assert len(of_type(await rondel.journal(run.id), "write_back.applied")) == 1


async def test_a_message_that_the_small_model_refuses_is_kept_as_an_episode(rondel, small):
    small.extract = error(400, "No.")
    run = await say(rondel, "I love hiking.")
    assert await facts(rondel) == []
    [applied] = of_type(await rondel.journal(run.id), "write_back.applied")
    assert applied["episode"] and "400" in applied["error"]


def sent_since(provider, count):
    return json.dumps([request.messages for request in provider.requests[count:]], ensure_ascii=False)


@pytest.mark.store
async def test_what_is_forgotten_during_extraction_is_not_judged(rondel, small, provider, gate):
    id, _ = await rondel.memory.add([{"text": "I have diabetes"}, {"text": "I ski"}], user="ana")
    await say(rondel, "I am diabetic. I love hiking.")
    await until(lambda: small.asked("extract"))
    await rondel.memory.forget(id, user="ana")
    count = len(provider.requests)
    gate.set()
    assert await facts(rondel) == ["I love hiking", "I ski"]
    assert small.asked("judge") and "diabet" not in sent_since(provider, count)


async def test_an_answer_goes_with_the_unlearned_words_that_it_was_given(rondel, small, gate):
    await say(rondel, "I have diabetes.")
    small.ring = "Mind your blood sugar."
    await say(rondel, "Any cake?", thread="t")
    gate.set()
    await rondel.idle()
    [fact] = await rondel.memory.list(user="ana", kind="fact")
    await rondel.memory.forget(fact.id, user="ana")
    await say(rondel, "Any pie?", thread="t")
    assert b"Any cake?" in small.asked()[-1].raw and b"blood sugar" not in small.asked()[-1].raw


@pytest.mark.parametrize("is_down", [False, True])
async def test_the_tool_forgets_what_was_only_just_said(rondel, small, provider, gate, is_down):
    if is_down:
        small.extract = error(503)
    await say(rondel, "I have diabetes. I love hiking.", thread="t")
    await (rondel.idle() if is_down else until(lambda: small.asked("extract")))
    small.ring = lambda request: "Done." if request.results else calls("forget", what="diabetes diagnosis")
    await say(rondel, "Forget my diabetes?", thread="t")
    assert "Forgotten" in small.prompt
    small.ring, small.extract, count = "Noted.", extracted, len(provider.requests)
    gate.set()
    for thread in ("t", "new"):
        await say(rondel, "Any hiking tips?", thread=thread)
    assert await facts(rondel) == ["I love hiking"]
    assert "diabet" not in sent_since(provider, count)


@pytest.mark.store
async def test_a_message_from_before_a_forget_of_the_first_release_is_shown_to_no_model(
    rondel, small, provider
):
    small.extract = error(503)
    await say(rondel, "I have diabetes.")
    await rondel.idle()
    # As the upgrade leaves it: the job is queued, the memory is gone, and no run is marked.
    await query(rondel, "DELETE FROM memories")
    await query(rondel, f"UPDATE people SET forgot_at = {time.time()}, unmarked_until = {time.time()}")
    [id] = await rondel.memory.add([{"text": "I ski"}], user="ana")
    await rondel.memory.forget(id, user="ana")
    small.extract, count = extracted, len(provider.requests)
    await say(rondel, "I love hiking.")
    assert await facts(rondel) == ["I love hiking"]
    assert "diabet" not in sent_since(provider, count)


async def shown_a_sentence(rondel, small):
    """Turn "kept" is given the second fact of a sentence, and so the sentence."""
    said = "I have diabetes and I love long hikes."
    small.extract = json.dumps(found((said, "I have diabetes"), (said, "I love long hikes")))
    await say(rondel, said, thread="gone")
    await rondel.idle()
    small.ring = "Watch your blood sugar [M1]."
    run = await say(rondel, "Any good trails?", thread="kept")
    assert said in small.prompt and small.prompt.count("diabetes") == 1
    await rondel.idle()
    return run


async def test_an_answer_goes_with_the_sentence_that_it_was_given(rondel, small):
    await shown_a_sentence(rondel, small)
    _, illness = await rondel.memory.list(user="ana", kind="fact")
    await rondel.memory.forget(illness.id, user="ana")
    await say(rondel, "Any pie?", thread="kept")
    assert b"blood sugar" not in small.asked()[-1].raw


async def test_a_deleted_threads_sentences_leave_the_turns_that_were_given_them(rondel, small):
    await rondel.memory.add([{"text": "I love long hikes"}], user="ana")  # So it outlasts the thread.
    run = await shown_a_sentence(rondel, small)
    await rondel.records.delete_thread("gone", user="ana", agent="a")
    assert "diabetes and" not in str(await contents(rondel))
    assert "I love long hikes" in str(await rondel.journal(run.id))


@pytest.mark.store
@pytest.mark.parametrize("step", ["extract", "judge"])
@pytest.mark.parametrize("whole_person", [False, True])
async def test_a_write_back_under_way_stores_nothing_after_an_erasure(
    rondel, small, monkeypatch, step, whole_person
):
    ended, work = [], write_back.write_back

    async def watched(*arguments):
        try:
            await work(*arguments)
        finally:
            ended.append(True)

    monkeypatch.setattr(write_back, "write_back", watched)
    gate, reply = threading.Event(), {"extract": extracted, "judge": jobs_conflict}[step]
    setattr(small, step, lambda request: held(gate, reply(request)))
    await rondel.memory.add([{"text": "I ski"}], user="ana")
    await say(rondel, "I keep a zebracode.", thread="t")
    await until(lambda: small.asked(step))
    await (
        rondel.records.erase(user="ana") if whole_person else rondel.records.delete_thread("t", user="ana")
    )
    count = len(small.provider.requests)
    gate.set()
    await until(lambda: ended)
    assert len(small.provider.requests) == count
    assert "zebracode" not in str(await contents(rondel))


# What was said, the facts of a model that makes no mistakes, and those of one that drops a word.
TABLE = [
    (
        "I'm allergic to peanuts and can't eat shellfish",
        ["I'm allergic to peanuts", "I can't eat shellfish"],
        None,
    ),
    (
        "I don't eat meat, dairy products or raw fish",
        ["I don't eat meat", "I don't eat dairy products", "I don't eat raw fish"],
        None,
    ),
    ("I live at No. 5 Elm Road", ["I live at No. 5 Elm Road"], ["I live at 5 Elm Road"]),
    ("Ik woon niet in Utrecht", ["Ik woon niet in Utrecht"], ["Ik woon in Utrecht"]),
    ("Ich rauche nicht mehr", ["Ich rauche nicht mehr"], ["Ich rauche"]),
    ("Nie jem mięsa", ["Nie jem mięsa"], ["Jem mięsa"]),
    ("我不吃牛肉", ["我不吃牛肉"], ["我吃牛肉"]),
    ("I can't eat gluten", ["I can't eat gluten"], ["I can eat gluten"]),
]


@pytest.mark.slow
async def test_facts_are_stored_as_they_were_said_though_the_model_drops_a_word(rondel, small):
    for n, (said, right, wrong) in enumerate(TABLE):
        for m, given in enumerate(filter(None, (right, wrong))):
            small.extract = json.dumps(found(*((said, text) for text in given)))
            await rondel.run("a", said, user=(user := f"{n}-{m}"))
            await rondel.idle()
            assert {one.text for one in await rondel.memory.list(user=user, kind="fact")} == set(right)
