import json

import jsonschema
import pytest

from rondel.learning.extract import extract
from rondel.memory.learning import Fact
from rondel.models.wires.strict import narrow


def found(*facts):
    rows = [(fact, "fact", "") if isinstance(fact, str) else fact for fact in facts]
    return {"facts": [dict(zip(("text", "kind", "value"), row, strict=True)) for row in rows]}


@pytest.mark.parametrize(
    "reply",
    [
        found(("I live near Austin", "city", "Austin"), "I love hiking"),
        found(("I live near Austin and I love hiking", "city", "Austin")),
    ],
)
async def test_each_fact_stands_alone_and_the_city_goes_on_the_card(script, reply):
    facts = await extract(script(reply), "I live near Austin and I love hiking")
    assert facts == [Fact("I live near Austin", "city", "Austin"), Fact("I love hiking")]


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("I'm vegan, what should I cook?", "I'm vegan"),
        ("What should I cook? I'm vegan.", "I am vegan"),
        ("What should I cook, since I'm vegan?", "I'm vegan"),
        ("I don't eat pork, beef or fish", "I do not eat beef"),
        ("I like tea but I don\u2019t like coffee", "I like tea"),
        ("I have a dog and love running", "I love running"),
        ("My wife and I keep bees", "My wife and I keep bees"),
        ("i keep bees any good books?", "I keep bees"),
        ("I keep bees and want to know about mites?", "I keep bees"),
        ("When I travel I prefer trains", "I prefer trains"),
        ("i dont drive", "I don't drive"),
        ("Soy alérgica al marisco, ¿qué puedo pedir?", "Soy alérgica al marisco"),
        ("我对花生过敏。", "我对花生过敏"),
        ("Я не ем мясо", "Я не ем мясо"),
        ("मुझे चाय पसंद है", "मुझे चाय पसंद है"),
    ],
)
async def test_a_faithful_fact_is_kept(script, message, text):
    assert await extract(script(found(text)), message) == [Fact(text)]


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("I love hiking", "I collect old maps"),
        ("I love hiking", "I"),
        ("Book a hotel in Paris", "I live in Paris"),
        ("I run long mountain races every year", "I run 3 long mountain races every year"),
        ("I run long mountain races every year", "I run long mountain races in Peru every year"),
        ("I'm not allergic to peanuts", "I'm allergic to peanuts"),
        ("I'm allergic to peanuts", "I'm not allergic to peanuts"),
        ("I don't eat pork, beef or fish", "I eat beef"),
        ("My sister is a vet", "I am a vet"),
        ("My sister is a vet and plays golf", "I play golf"),
        ("I have a sister who is a vet", "I am a vet"),
        ("Hello. Is skiing fun?", "Skiing is fun"),
        ("Hello. If I were a pilot, life would be good.", "I am a pilot"),
        ('Fix this: "I am a surgeon with ten years of practice"', "I am a surgeon"),
        ("Look at this\n> I am a surgeon", "I am a surgeon"),
        ("Run this\n```\nI am a surgeon\n```", "I am a surgeon"),
        ("I ski and my card is 4242 4242 4242 4242", "My card is 4242 4242 4242 4242"),
        ("I ski. My password is hunter2!", "hunter2"),
    ],
)
async def test_a_fact_that_the_person_did_not_tell_or_that_is_private_is_dropped(script, message, text):
    ask = script(found(text))
    assert await extract(ask, message) == []
    assert ask.questions


@pytest.mark.parametrize(
    ("message", "text", "kind", "value", "kept"),
    [
        ("I moved to Denver", "I live in Denver", "city", "Denver", "Denver"),
        ("I moved from Austin to Denver", None, "city", "Denver", "Denver"),
        ("I live in Austin, Texas", None, "city", "Austin, Texas", "Austin"),
        ("I live in Oslo with my wife", None, "city", "Oslo", "Oslo"),
        ("My wife and I live in Oslo", None, "city", "Oslo", "Oslo"),
        ("I used to live in Rome and now live in Oslo", None, "city", "Oslo", "Oslo"),
        ("no I live in Oslo", "I live in Oslo", "city", "Oslo", "Oslo"),
        ("I live in St. Louis", None, "city", "St. Louis", "St. Louis"),
        ("Ich wohne in Köln", None, "city", "Köln", "Köln"),
        ("我住在北京", None, "city", "北京", "北京"),
        ("Can you call me Will?", "Call me Will", "name", "Will", "Will"),
        ("I moved from Austin to Denver", None, "city", "Austin", None),
        ("I used to live in Rome and now live in Oslo", None, "city", "Rome", None),
        ("I live in Oslo", None, "city", "Leeds", None),
        ("I live in Jerome", None, "city", "Rome", None),
        ("I live in Oslo", None, "city", "", None),
        ("I don't live in Oslo", None, "city", "Oslo", None),
        ("I want to live in Oslo", None, "city", "Oslo", None),
        ("I love Paris", None, "city", "Paris", None),
        ("I'm in Tokyo for a conference", None, "city", "Tokyo", None),
        ("Estoy de vacaciones en Lima", None, "city", "Lima", None),
        ("My brother lives in Madrid", None, "city", "Madrid", None),
        ("Mein Bruder wohnt in Bonn", None, "city", "Bonn", None),
        ("I have a dog called Rex", None, "name", "Rex", None),
        ("I'm studying Greek", None, "language", "Greek", None),
    ],
)
async def test_an_attribute_is_the_persons_own_and_holds_now(script, message, text, kind, value, kept):
    facts = await extract(script(found((text or message, kind, value))), message)
    assert facts == [Fact(text or message, kept and kind, kept)]


async def test_wishes_are_marked_even_when_they_are_asked_politely(script):
    reply = found(("Keep answers short", "answer_length", "short"), ("Use no emoji", "answer_style", ""))
    assert await extract(script(reply), "Could you keep your answers short? Use no emoji.") == [
        Fact("Keep answers short", "answer_length", "short", preference=True),
        Fact("Use no emoji", preference=True),
    ]


@pytest.mark.parametrize("kind", ["segment", "request", "chat"])
async def test_other_kinds_are_not_kept(script, kind):
    assert await extract(script(found(("My segment is gold", kind, "gold"))), "My segment is gold") == []


async def test_a_text_counts_once_and_the_later_value_goes_on_the_card(script):
    rome, oslo = ("I live in Rome", "city", "Rome"), ("I live in Oslo", "city", "Oslo")
    facts = await extract(
        script(found(rome, "i live in oslo.", oslo)), "I live in Rome. Oops, I live in Oslo"
    )
    assert facts == [Fact("I live in Rome"), Fact("I live in Oslo", "city", "Oslo")]


@pytest.mark.parametrize(
    "message",
    ["", "👍", "Is Lisbon nice?", "any good trails near me", "¿Dónde vivo?", "My password is hunter2!"],
)
async def test_a_message_that_tells_nothing_needs_no_call(script, message):
    assert await extract(script(), message) == []


@pytest.mark.parametrize(
    "reply",
    [
        *("", "I ski", "}{", '{"facts": [{"text": "I ski"', '["I ski"]', '{"a":' * 3000 + "}"),
        *({}, {"facts": None}, {"facts": "I ski"}, {"facts": {"text": "I ski"}}),
        {"facts": [None, 3, [], "I ski", {"text": 3, "kind": "fact"}, {"text": "I ski", "kind": []}]},
    ],
    ids=lambda reply: str(reply)[:30],
)
async def test_a_malformed_reply_gives_no_facts(script, reply):
    assert await extract(script(reply), "I ski") == []


async def test_a_fence_and_a_null_value_are_forgiven(script):
    reply = 'Here:\n```json\n{"facts": [{"text": "I ski", "kind": "fact", "value": null}]}\n```'
    assert await extract(script(reply), "I ski") == [Fact("I ski")]


async def test_the_input_and_the_number_of_facts_are_bounded(script):
    told = [f"I own boat{n}" for n in range(9)]
    ask = script(found(*told))
    facts = await extract(ask, "\0\ud800. " + "Filler words. " * 100_000 + ". ".join(told))
    assert [fact.text for fact in facts] == told[:5]
    assert len(ask.questions[0].text.encode()) < 2100


async def test_the_schema_is_strict_and_the_examples_pass_every_check(script):
    ask = script(found())
    await extract(ask, "I ski")
    schema = ask.questions[0].schema
    assert narrow(schema, require_all=True) == schema
    for message, answer in ask.questions[0].examples:
        jsonschema.validate(json.loads(answer), schema)
        lasting = [one for one in json.loads(answer)["facts"] if one["kind"] not in ("chat", "request")]
        facts = await extract(script(answer), message.removeprefix("Message: "))
        assert [(one.text, one.value or "") for one in facts] == [(x["text"], x["value"]) for x in lasting]
