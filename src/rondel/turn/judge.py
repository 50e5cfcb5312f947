"""Write-back's second step: is a new fact the same as a known one, its replacement, or different?"""

import json
from typing import Literal

from rondel.core.question import Ask, Question
from rondel.turn.excerpts import line
from rondel.turn.extract import FACT_CHARS
from rondel.turn.replies import closed, field
from rondel.turn.words import negated, specifics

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


async def judge(ask: Ask, old: str, new: str) -> Verdict:
    """When in doubt it is "different", which loses nothing. Raises Unanswered."""
    reply = await ask(Question("judge", _INSTRUCTIONS, _EXAMPLES, _text(old, new), 50, _SCHEMA))
    verdict = field(reply, "verdict")
    if verdict == "same" and negated(old) == negated(new) and specifics(new) <= specifics(old):
        return "same"
    return "replaces" if verdict == "replaces" else "different"
