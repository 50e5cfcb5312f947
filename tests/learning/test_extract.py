import json

import jsonschema
import pytest

from rondel.core.calls.question import CutOff
from rondel.learning.extract import extract
from rondel.memory.adding.learning import Fact
from rondel.models.wires.strict import narrow

from helpers.small import found


async def texts(ask, message):
    return [fact.text for fact in await extract(ask, message)]


@pytest.mark.parametrize(
    ("message", "facts"),
    [
        (
            "I'm allergic to peanuts and can't eat shellfish",
            ["I'm allergic to peanuts", "I can't eat shellfish"],
        ),
        (
            "I don't eat meat, dairy products or raw fish",
            ["I don't eat meat", "I don't eat dairy products", "I don't eat raw fish"],
        ),
        ("I don't eat meat, dairy products or raw fish", ["I don't eat meat, dairy products or raw fish"]),
        ("I live at No. 5 Elm Road", ["I live at No. 5 Elm Road"]),
        ("I ski and row", ["I ski", "I row"]),
        ("I'm vegan, what should I cook?", ["I'm vegan"]),
        ("What should I cook, since I'm vegan?", ["I am vegan"]),
        ("I like tea but I don\u2019t like coffee", ["I like tea", "I don't like coffee"]),
        ("My wife and I keep bees", ["My wife and I keep bees"]),
        ("i keep bees any good books?", ["I keep bees"]),
        ("i dont drive", ["I don't drive"]),
        ("Soy alérgica al marisco, ¿qué puedo pedir?", ["Soy alérgica al marisco"]),
        ("Nie jem mięsa i mam kota", ["Nie jem mięsa", "Mam kota"]),
        ("我对花生过敏。", ["我对花生过敏"]),
        ("Я не ем мясо", ["Я не ем мясо"]),
        ("मुझे चाय पसंद है", ["मुझे चाय पसंद है"]),
    ],
)
async def test_a_faithful_fact_is_kept_with_its_sentence(script, message, facts):
    whole = f"Hello there. {message}\nBye."
    kept = await extract(script(found(*((message, text) for text in facts))), whole)
    assert [fact.text for fact in kept] == facts
    assert {whole[fact.sentence.start : fact.sentence.stop] for fact in kept} == {message}


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Ik woon niet in Utrecht", "Ik woon in Utrecht"),
        ("Ich rauche nicht mehr", "Ich rauche"),
        ("Je ne fume pas", "Je fume"),
        ("Não como carne", "Como carne"),
        ("I am not vegetarian", "I am vegetarian"),
        ("I no longer drive", "I drive"),
        ("En syö lihaa", "syö lihaa"),
        ("我不吃肉", "我吃肉"),
        ("I run long races every year", "I run 3 long races every year"),
        ("Я не ем мясо", "Eats meat"),
        ("I love hiking", "I collect old maps"),
    ],
)
async def test_where_the_model_drops_or_invents_words_the_persons_own_are_kept(script, message, text):
    assert await texts(script(found((message, text))), f"{message}.") in ([message], [f"{message}."])


async def test_a_span_is_widened_to_its_whole_sentence(script):
    message = "Hi. It would be quite wrong to say that I am vegetarian, sadly. Bye."
    [fact] = await extract(script(found(("I am vegetarian", "I am vegetarian"))), message)
    assert message[fact.sentence.start : fact.sentence.stop] == message[4:-5]


@pytest.mark.parametrize(
    ("message", "sentence"),
    [
        ("I love hiking", "I collect old maps"),
        ("Ik woon niet in Utrecht", "Ik woon in Utrecht"),
        ("Hello. Is skiing fun?", "Is skiing fun?"),
        ('Fix this: "I am a surgeon with ten years of practice"', "I am a surgeon"),
        ("Look at this\n> I am a surgeon", "I am a surgeon"),
        ("Run this\n```\nI am a surgeon\n```", "I am a surgeon"),
        ("My card is 4242 4242 4242 4242", "My card is 4242 4242 4242 4242"),
        ("My password is [secret]", "My password is [secret]"),
    ],
)
async def test_a_sentence_that_the_person_did_not_tell_or_that_is_private_gives_no_fact(
    script, message, sentence
):
    assert await extract(script(found((sentence, sentence))), message) == []


@pytest.mark.parametrize(
    ("message", "kind", "value", "kept"),
    [
        ("I moved from Austin to Denver", "city", "Denver", "Denver"),
        ("I live in Austin, Texas", "city", "Austin, Texas", "Austin"),
        ("I live in St. Louis", "city", "St. Louis", "St. Louis"),
        ("Agora moro no Porto", "city", "Porto", "Porto"),
        ("Я живу в Москве", "city", "Москва", "Москва"),
        ("Bydlím v Praze", "city", "Praha", "Praha"),
        ("Asun Helsingissä", "city", "Helsinki", "Helsinki"),
        ("أسكن بالقاهرة", "city", "القاهرة", "القاهرة"),
        ("저는 서울에 살아요", "city", "서울", "서울"),
        ("我住在北京", "city", "北京", "北京"),
        ("Can you call me Will?", "name", "Will", "Will"),
        ("I live in Oslo", "city", "Leeds", None),
        ("I live in Jerome", "city", "Rome", None),
        ("I live in Oslo", "city", "", None),
    ],
)
async def test_an_attributes_value_is_in_its_sentence_with_any_ending(script, message, kind, value, kept):
    facts = await extract(script(found((message, message, kind, value))), message)
    assert facts == [Fact(message, kept and kind, kept)]


async def test_wishes_are_marked_even_when_they_are_asked_politely(script):
    short, plain = "Could you keep your answers short?", "Use no emoji"
    reply = found((short, short, "answer_length", "short"), (plain, plain, "answer_style"))
    assert await extract(script(reply), f"{short} {plain}.") == [
        Fact(short, "answer_length", "short", preference=True),
        Fact(plain, preference=True),
    ]


@pytest.mark.parametrize("kind", ["segment", "request", "chat", "question"])
async def test_other_kinds_are_not_kept(script, kind):
    said = "My segment is gold"
    assert await extract(script(found((said, said, kind, "gold"))), said) == []


async def test_a_fact_that_only_joins_two_others_goes(script):
    said = "I ski and I have a son"
    reply = found((said, said), (said, "I ski"), (said, "I have a son"))
    assert await texts(script(reply), said) == ["I ski", "I have a son"]


async def test_a_value_alone_is_no_fact_so_its_sentence_serves(script):
    said = "We have now made our home in Leeds"
    assert await extract(script(found((said, "Leeds", "city", "Leeds"))), said) == [
        Fact(said, "city", "Leeds")
    ]


async def test_a_piece_of_another_fact_is_no_fact(script):
    said = "I took up rowing last year"
    assert await texts(script(found((said, said), (said, "last year"))), said) == [said]


async def test_a_question_within_a_sentence_is_no_fact(script):
    said = "I keep bees, so which hive is best?"
    assert await texts(script(found((said, "I keep bees"), (said, "Which hive is best?"))), said) == [
        "I keep bees"
    ]


async def test_a_text_counts_once(script):
    assert await texts(script(found(("I ski", "I ski"), ("I ski", "i ski."))), "I ski") == ["I ski"]


@pytest.mark.parametrize("message", ["", "👍", "```\nI am a surgeon\n```"])
async def test_a_message_with_no_words_of_the_persons_needs_no_call(script, message):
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


@pytest.mark.parametrize("most_chars", [2100, 700])
async def test_the_whole_of_a_long_message_is_read_and_a_reply_that_is_cut_off_is_asked_in_parts(most_chars):
    told = [f"I own boat{n}." for n in range(24)]

    async def ask(question):
        assert len(question.text.encode()) < 2100
        if len(question.text) > most_chars:
            raise CutOff("Too long.")
        return json.dumps(found(*((one, one) for one in told if one in question.text)))

    assert await texts(ask, "\0\ud800. " + (" Filler words." * 40 + " ").join(told)) == told


async def test_a_model_that_repeats_itself_until_it_is_cut_off_has_still_answered(script):
    reply = json.dumps(found(*[("I ski", "I ski")] * 9))[:-20]
    assert await texts(script(CutOff("Too long.", reply)), "I ski") == ["I ski"]


async def test_the_schema_is_strict_and_the_examples_pass_every_check(script):
    ask = script(found())
    await extract(ask, "I ski")
    schema = ask.questions[0].schema
    assert narrow(schema, require_all=True) == schema
    for message, answer in ask.questions[0].examples:
        jsonschema.validate(json.loads(answer), schema)
        lasting = [x for x in json.loads(answer)["facts"] if x["kind"] not in ("chat", "request", "question")]
        facts = await extract(script(answer), message.removeprefix("Message: "))
        assert [one.value or "" for one in facts] == [x["value"] for x in lasting]
        assert all(x["text"].lower() in one.text.lower() for one, x in zip(facts, lasting, strict=True))
