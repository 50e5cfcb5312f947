"""Write-back's second step: is a new fact the same as a known one, its replacement, or different?"""

import json
from typing import Literal

from rondel.core.question import Ask, Question
from rondel.learning.extract import FACT_CHARS
from rondel.learning.grounding import others_in
from rondel.turn.excerpts import line
from rondel.turn.replies import closed, field
from rondel.turn.words import affirmed, content, listed, negated, specifics, words

Verdict = Literal["same", "replaces", "different"]

_INSTRUCTIONS = (
    "Compare two things that one person said. Reply in JSON with a verdict:\n"
    "same: the new one says nothing that the old one does not.\n"
    "replaces: the new one makes the old one untrue.\n"
    "different: both can be true, or you are not sure."
)
_SCHEMA = closed(verdict={"type": "string", "enum": ["same", "replaces", "different"]})


def _text(old: str, new: str) -> str:
    return f"Old: {line(old, FACT_CHARS)}\nNew: {line(new, FACT_CHARS)}"


_EXAMPLES = tuple(
    (_text(old, new), json.dumps({"verdict": verdict}))
    for old, new, verdict in (
        ("I play the cello", "I play chess", "different"),
        ("I drive a van", "I sold my van", "replaces"),
        ("I have two sons", "I'm a parent of two boys", "same"),
        ("I like jazz", "I like opera", "different"),
        ("I work nights", "I work days now", "replaces"),
    )
)


# Two facts that share only these are not on one subject.
_LIKING = content("like love enjoy prefer want favourite favorite")
_TURNED = listed("quit stopped gave sold lost left former used hate dislike avoid")


async def judge(ask: Ask, old: str, new: str) -> Verdict:
    """When in doubt it is "different", which loses nothing. Raises Unanswered."""
    if negated(old) != negated(new) and affirmed(old) == affirmed(new):
        return "replaces"
    verdict = await _verdict(ask, old, new)
    related = bool(content(old) & content(new) - _LIKING)
    if verdict == "same" and related and _may_repeat(old, new):
        return "same"
    # A contradiction holds both ways round. With no word in common, one opinion is too little to act on.
    if verdict == "replaces" and (related or await _verdict(ask, new, old) == "replaces"):
        return "replaces"
    return "different"


async def _verdict(ask: Ask, old: str, new: str) -> object:
    reply = await ask(Question("judge", _INSTRUCTIONS, _EXAMPLES, _text(old, new), 50, _SCHEMA))
    return field(reply, "verdict")


def _may_repeat(old: str, new: str) -> bool:
    return (
        _leaning(old) == _leaning(new) and specifics(new) <= content(old) and others_in(new) <= others_in(old)
    )


def _leaning(text: str) -> tuple[bool, bool]:
    return negated(text), not _TURNED.isdisjoint(words(text))
