"""What a message teaches about its person: the part of stage 9 that asks the small model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from rondel.core.question import Ask
from rondel.turn.extract import extract
from rondel.turn.interim import Fact
from rondel.turn.judge import judge
from rondel.turn.words import words

_CANDIDATES = 3


class Known(Protocol):
    """A current fact."""

    @property
    def id(self) -> str: ...
    @property
    def text(self) -> str: ...


async def facts_in(
    ask: Ask,
    message: str,
    neighbours: Callable[[str], Awaitable[Sequence[Known]]],
    profile: Mapping[str, str],
) -> list[Fact]:
    """The facts in a message, each marked with those that it repeats or replaces. Raises Unanswered."""
    return [await _placed(ask, fact, await neighbours(fact.text)) for fact in await extract(ask, message)]


async def _placed(ask: Ask, fact: Fact, near: Sequence[Known]) -> Fact:
    for known in near:
        if words(known.text) == words(fact.text):
            return replace(fact, same_as=known.id)
    replaced = []
    for known in near[:_CANDIDATES]:
        verdict = await judge(ask, known.text, fact.text)
        if verdict == "same" and not replaced:
            return replace(fact, same_as=known.id)
        if verdict == "replaces":
            replaced.append(known.id)
    return replace(fact, replaces=tuple(replaced))
