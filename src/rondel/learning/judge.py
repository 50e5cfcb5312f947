"""Write-back's second step: one call says which new facts are unsupported, repeats or replacements."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rondel.core.question import Ask, CutOff, Question
from rondel.memory.items import Item
from rondel.memory.learning import Fact
from rondel.turn.excerpts import line
from rondel.turn.replies import closed, field
from rondel.turn.words import plain, specifics, stems, words

_FACT_CHARS = 300
_SENTENCE_CHARS = 1000

BOTH, SAME, OUTDATED, UNSUPPORTED = "both true", "same meaning", "no longer true", "not said"

_INSTRUCTIONS = f"""\
Compare two lists of facts about one person. For each new fact, give its number, copy the closest known \
fact, or none if no known fact is on its subject, and give a verdict in JSON:
{BOTH}: it is another fact, and the known one may still hold. This is the usual case.
{SAME}: it says the same in other words.
{OUTDATED}: the two cannot both be true now. Give this once for each such known fact.
{UNSUPPORTED}: its sentence does not say the new fact, or the [value] after it, of this person as true now."""
_VERDICT = {"type": "string", "enum": [BOTH, SAME, OUTDATED, UNSUPPORTED]}
_ITEM = closed(new={"type": "integer"}, known={"type": "string"}, verdict=_VERDICT)
_SCHEMA = closed(verdicts={"type": "array", "items": _ITEM})


def _text(known: Sequence[str], new: Sequence[str]) -> str:
    numbered = (f"{number}. {text}" for number, text in enumerate(new, 1))
    return "\n".join(["Known:", *(f"- {text}" for text in known), "New:", *numbered])


def _example(known: Sequence[str], *new: tuple[str, str, str]) -> tuple[str, str]:
    verdicts = [{"new": n, "known": old, "verdict": verdict} for n, (_, old, verdict) in enumerate(new, 1)]
    return _text(known, [text for text, _, _ in new]), json.dumps({"verdicts": verdicts})


_EXAMPLES = (
    _example(["I play the cello"], ("I play the flute", "I play the cello", BOTH)),
    _example(["I grow roses", "I drive a van"], ("I sold my van", "I drive a van", OUTDATED)),
    _example(["I have two sons"], ("I'm the parent of two boys", "I have two sons", SAME)),
    _example([], ("I'm a baker (from: My niece is a baker.)", "", UNSUPPORTED)),
    _example(
        ["I like jazz", "I am left-handed"],
        ("I like opera (from: I like opera and I fence.)", "I like jazz", BOTH),
        ("I fence (from: I like opera and I fence.)", "", BOTH),
    ),
    _example(["I sail"], ("I got a new job", "", BOTH)),
    _example(["I study law"], ("I changed my course to history", "I study law", OUTDATED)),
    _example(["I have asthma"], ("I have eczema", "I have asthma", BOTH)),
    _example(["I get up early"], ("I'm an early riser", "I get up early", SAME)),
    _example(["My aunt is a vet"], ("My uncle is a judge", "My aunt is a vet", BOTH)),
)


async def judge(ask: Ask, message: str, facts: Sequence[Fact], known: Sequence[Item]) -> list[Fact]:
    """Those that their sentences support, marked with what they repeat or replace. Raises Unanswered.

    Without a clear verdict a fact is kept beside the known ones, which loses nothing.
    """
    shown = [_shown(fact, message) for fact in facts]
    if not known and shown == [line(fact.text, _FACT_CHARS) for fact in facts]:
        return list(facts)
    by_text = {plain(line(one.text, _FACT_CHARS)): one for one in known}
    text = _text([line(one.text, _FACT_CHARS) for one in by_text.values()], shown)
    try:
        reply = await ask(Question("judge", _INSTRUCTIONS, _EXAMPLES, text, 150 + 150 * len(facts), _SCHEMA))
    except CutOff:
        reply = ""
    verdicts = _read(field(reply, "verdicts"))
    judged = []
    for number, fact in enumerate(facts, 1):
        own = [(by_text.get(plain(old)), verdict) for new, old, verdict in verdicts if new == number]
        if any(verdict == UNSUPPORTED for _, verdict in own):
            if not _is_whole(fact, message):
                continue
            fact = replace(fact, attribute=None, value=None)  # The person's very words still stand.
        for old, verdict in own:
            fact = _placed(fact, old, verdict) if old else fact
        judged.append(fact)
    return judged


def _sentence(fact: Fact, message: str) -> str:
    return message[fact.sentence.start : fact.sentence.stop] if fact.sentence else fact.text


def _is_whole(fact: Fact, message: str) -> bool:
    return words(fact.text) == words(_sentence(fact, message))


def _shown(fact: Fact, message: str) -> str:
    text = line(fact.text, _FACT_CHARS)
    text += f" [{fact.attribute}: {fact.value}]" if fact.attribute else ""
    return (
        text
        if _is_whole(fact, message)
        else f"{text} (from: {line(_sentence(fact, message), _SENTENCE_CHARS)})"
    )


def _read(verdicts: Any) -> list[tuple[int, str, str]]:
    found = []
    for item in verdicts if isinstance(verdicts, list) else ():
        match item:
            case {"new": int(new), "verdict": str(verdict)}:
                found.append((new, old if isinstance(old := item.get("known"), str) else "", verdict))
    return found


def _placed(fact: Fact, old: Item, verdict: str) -> Fact:
    if fact.attribute and old.attribute:  # The card settles that: a value replaces its own key's only.
        return fact
    was, now = set(words(old.text)), set(words(fact.text))
    # The word that is added or missing may be a denial, so a fact is never dropped for its near twin.
    if verdict == OUTDATED or (verdict == SAME and was < now):
        return replace(fact, replaces=(*fact.replaces, old.id))
    adds_a_name = not specifics(fact.text) | stems(fact.value or "") <= stems(old.text)
    if verdict == SAME and not (now < was or adds_a_name):
        return replace(fact, same_as=fact.same_as or old.id)
    return fact
