from datetime import UTC, datetime

import pytest

from rondel.core.question import Unanswered
from rondel.learning.facts import facts_in
from rondel.learning.judge import judge
from rondel.memory.items import Hit
from rondel.memory.learning import Fact

SAME, REPLACES, DIFFERENT = ({"verdict": verdict} for verdict in ("same", "replaces", "different"))


def found(*texts, kind="fact", value=""):
    return {"facts": [{"text": text, "kind": kind, "value": value} for text in texts]}


def known(*texts, attribute=None):
    """Neighbours whose ids are their texts."""

    async def neighbours(text):
        at = datetime.now(UTC)
        return [Hit(id=one, kind="fact", text=one, at=at, attribute=attribute, score=1) for one in texts]

    return neighbours


async def test_exact_text_is_a_duplicate_with_no_judging(script):
    near = known("I ski", "I row", "I swim", "i love  hiking.")
    facts = await facts_in(script(found("I love hiking")), "I love hiking", near, {})
    assert facts == [Fact("I love hiking", same_as="i love  hiking.")]


async def test_a_symbol_makes_a_text_another(script):
    ask = script(found("I write C++"), DIFFERENT)
    assert await facts_in(ask, "I write C++", known("I write C#"), {}) == [Fact("I write C++")]


async def test_only_the_nearest_three_are_judged(script):
    ask = script(found("I drink green tea"), DIFFERENT, REPLACES, SAME)
    near = known("I drink milk", "I only drink coffee", "Green tea is my drink", "I drink water")
    assert await facts_in(ask, "I drink green tea", near, {}) == [
        Fact("I drink green tea", same_as="Green tea is my drink", replaces=("I only drink coffee",))
    ]


async def test_what_the_message_repeats_is_not_replaced_by_it(script):
    ask = script(found("I play golf", "I play polo"), REPLACES)
    facts = await facts_in(ask, "I play golf and I play polo", known("I play golf"), {})
    assert facts == [Fact("I play golf", same_as="I play golf"), Fact("I play polo")]


@pytest.mark.parametrize(("city", "same_as"), [("Austin", "I live near Austin"), ("Denver", None)])
async def test_the_card_settles_an_attribute_with_no_judging(script, city, same_as):
    text, near = f"My home is in {city}", known("I live near Austin", attribute="city")
    facts = await facts_in(script(found(text, kind="city", value=city)), text, near, {"city": "Austin"})
    assert facts == [Fact(text, "city", city, same_as=same_as)]


async def test_a_new_value_is_never_the_same_as_a_fact_that_lacks_it(script):
    ask = script(found("i live in denver", kind="city", value="denver"), SAME)
    assert (await facts_in(ask, "i live in denver", known("i live in austin"), {}))[0].same_as is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I'm allergic to peanuts", "I am not allergic to peanuts"),
        ("I don't smoke", "I smoke"),
        ("I live in Oslo", "I no longer live in Oslo"),
        ("Ich rauche", "Ich rauche nicht mehr"),
    ],
)
async def test_a_plain_denial_replaces_with_no_call(script, old, new):
    assert await judge(script(), old, new) == "replaces"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I have a peanut allergy", "I'm not allergic to peanuts"),
        ("I smoke", "I quit smoking"),
        ("My aunt is a vet", "My uncle is a vet"),
        ("I have 2 children", "I have 3 children"),
        ("I work at Siemens", "I work at Bosch"),
        ("I love hiking", "I love cooking"),
    ],
)
async def test_the_model_cannot_call_these_the_same(script, old, new):
    assert await judge(script(SAME), old, new) == "different"


@pytest.mark.parametrize(("second", "verdict"), [(REPLACES, "replaces"), (DIFFERENT, "different")])
async def test_with_no_word_in_common_a_replacement_must_hold_both_ways(script, second, verdict):
    ask = script(REPLACES, second)
    assert await judge(ask, "I eat meat", "I'm vegan") == verdict
    assert ask.questions[1].text == "Old: I'm vegan\nNew: I eat meat"


@pytest.mark.parametrize("reply", ["", "same?", {"verdict": "maybe"}, {"verdict": ["same"]}, "[]"])
async def test_a_malformed_verdict_keeps_both(script, reply):
    ask = script(reply)
    assert await judge(ask, "I ski " * 10_000, "I ski a lot") == "different"
    assert len(ask.questions[0].text) < 700


@pytest.mark.parametrize("before", [[], [found("I ski")]])
async def test_a_failure_is_the_callers_to_retry(script, before):
    with pytest.raises(Unanswered):
        await facts_in(script(*before, Unanswered("down")), "I ski", known("I row"), {})
