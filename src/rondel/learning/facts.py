"""What a message teaches about its person: the part of stage 9 that asks the small model."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from rondel.core.question import Ask
from rondel.learning.extract import extract
from rondel.learning.judge import judge
from rondel.memory.items import Hit
from rondel.memory.learning import Fact
from rondel.turn.words import holds, plain

_CANDIDATES = 3


async def facts_in(
    ask: Ask, message: str, neighbours: Callable[[str], Awaitable[list[Hit]]], profile: Mapping[str, str]
) -> list[Fact]:
    """The facts in a message, each marked with those that it repeats or replaces. Raises Unanswered."""
    placed = []
    for fact in await extract(ask, message):
        near = await neighbours(fact.text)
        if same := next((known for known in near if _repeats(fact, known, profile)), None):
            placed.append(replace(fact, same_as=same.id))
        else:
            placed.append(await _judged(ask, fact, near))
    # "I still swim, and I run too": what the message itself repeats is not out of date.
    repeated = {fact.same_as for fact in placed}
    return [
        replace(fact, replaces=tuple(id for id in fact.replaces if id not in repeated)) for fact in placed
    ]


def _repeats(fact: Fact, known: Hit, profile: Mapping[str, str]) -> bool:
    """The same text, or the value that the card already has from that fact."""
    if plain(known.text) == plain(fact.text):
        return True
    if not (fact.attribute and fact.value) or known.attribute != fact.attribute:
        return False
    return plain(profile.get(fact.attribute, "")) == plain(fact.value) and holds(known.text, fact.value)


async def _judged(ask: Ask, fact: Fact, near: list[Hit]) -> Fact:
    # Between two attributes there is nothing to judge: storing one replaces its own earlier fact.
    candidates = [known for known in near if not (fact.attribute and known.attribute)]
    same, replaced = None, []
    for known in candidates[:_CANDIDATES]:
        verdict = await judge(ask, known.text, fact.text)
        if verdict == "replaces":
            replaced.append(known.id)
        elif verdict == "same" and (fact.value is None or holds(known.text, fact.value)):
            same = same or known.id
    return replace(fact, same_as=same, replaces=tuple(replaced))
