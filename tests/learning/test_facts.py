from datetime import UTC, datetime

import pytest

from rondel.core.calls.question import CutOff, Unanswered
from rondel.learning.facts import placed
from rondel.memory.adding.learning import Fact
from rondel.memory.items import Item

from helpers.small import OUTDATED, SAME, UNSUPPORTED, verdicts


def known(*texts, attribute=None):
    """Facts whose ids are their texts."""

    async def related(_):
        return [
            Item(id=one, kind="fact", text=one, at=datetime.now(UTC), attribute=attribute) for one in texts
        ]

    return related


def place(ask, message, facts, related, profile=None):
    facts = [Fact(*((one,) if isinstance(one, str) else one), sentence=range(len(message))) for one in facts]
    return placed(ask, message, facts, related, profile or {})


async def test_exact_text_is_a_duplicate_with_no_judging(script):
    facts = await place(script(), "I love hiking", ["I love hiking"], known("I ski", "i love  hiking."))
    assert facts == [Fact("I love hiking", same_as="i love  hiking.")]


async def test_a_whole_sentence_with_nothing_to_compare_needs_no_judging(script):
    assert await place(script(), "I ski.", ["I ski"], known()) == [Fact("I ski")]


async def test_a_symbol_makes_a_text_another(script):
    ask = script(verdicts(("I write C++", "I write C#", {})))
    assert await place(ask, "I write C++", ["I write C++"], known("I write C#")) == [Fact("I write C++")]


async def test_one_call_sees_every_new_fact_with_its_sentence_and_every_known_one(script):
    message = "I just joined Microsoft, I adore cats, and my sister is a vet"
    new = ["I just joined Microsoft", "I adore cats", "I am a vet"]
    old = ("I work at Google", "I sit in Google's London office", "I love cats", "I ski")
    ask = script(
        verdicts(
            (new[0], old[0], OUTDATED),
            (new[0], old[1], OUTDATED),
            (new[1], old[2], SAME),
            (new[2], "", UNSUPPORTED),
        )
    )
    assert await place(ask, message, new, known(*old)) == [
        Fact("I just joined Microsoft", replaces=old[:2]),
        Fact("I adore cats", same_as="I love cats"),
    ]
    assert all(part in ask.questions[0].text for part in (message, *old))


async def test_the_persons_whole_sentence_is_never_unsupported_though_its_attribute_may_be(script):
    said = "Ik woon niet in Utrecht"
    ask = script(verdicts((said, "", UNSUPPORTED)))
    assert await place(ask, said, [(said, "city", "Utrecht")], known()) == [Fact(said)]


async def test_what_the_message_repeats_is_not_replaced_by_it(script):
    ask = script(verdicts(("I play polo", "I play golf", OUTDATED)))
    facts = await place(
        ask, "I play golf and I play polo", ["I play golf", "I play polo"], known("I play golf")
    )
    assert facts == [Fact("I play golf", same_as="I play golf"), Fact("I play polo")]


async def test_the_card_settles_a_repeated_value_with_no_judging(script):
    text, near = "My home is in Austin", known("I live near Austin", attribute="city")
    facts = await place(script(), text, [(text, "city", "Austin")], near, {"city": "Austin"})
    assert facts == [Fact(text, "city", "Austin", same_as="I live near Austin")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I have 2 children", ("I have 3 children",)),
        ("I work at Siemens", ("I work at Bosch",)),
        ("i live in austin", ("i live in denver", "city", "denver")),
        ("Ich rauche nicht", ("Ich rauche",)),
    ],
)
async def test_the_model_cannot_drop_these_as_repeats(script, old, new):
    assert await place(script(verdicts((new[0], old, SAME))), new[0], [new], known(old)) == [Fact(*new)]


async def test_a_repeat_that_only_adds_words_takes_the_older_ones_place(script):
    ask = script(verdicts(("Ik rook niet", "Ik rook", SAME)))
    assert await place(ask, "Ik rook niet", ["Ik rook niet"], known("Ik rook")) == [
        Fact("Ik rook niet", replaces=("Ik rook",))
    ]


@pytest.mark.parametrize(
    "reply",
    [
        *("", "same?", "[]", {"verdicts": [None, {"new": "1"}]}, CutOff("Too long.")),
        *(
            verdicts(("I ski", "I swim", OUTDATED)),
            verdicts(("I dive", "I row", OUTDATED)),
            verdicts(("I ski", "I row", {"same_meaning": "yes"})),
            verdicts(("I ski", "I row", OUTDATED | {"known_subject": "boats", "new_subject": "snow"})),
        ),
    ],
)
async def test_a_malformed_or_muddled_verdict_keeps_both(script, reply):
    assert await place(script(reply), "I ski", ["I ski"], known("I row")) == [Fact("I ski")]


async def test_a_failure_is_the_callers_to_retry(script):
    with pytest.raises(Unanswered):
        await place(script(Unanswered("down")), "I ski", ["I ski"], known("I row"))
