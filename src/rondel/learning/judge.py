"""Write-back's second step: one call says which new facts are unsupported, repeats or replacements."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rondel.core.calls.question import Ask, CutOff, SmallQuestion
from rondel.memory.adding.learning import Fact
from rondel.memory.items import Item
from rondel.turn.excerpts import line
from rondel.turn.replies import closed, field, whole_items
from rondel.turn.words import plain, specifics, stems, words

_FACT_CHARS = 300
_SENTENCE_CHARS = 1000

_HOLDS, _OUTDATED = "still true", "no longer true"

# Asked for a verdict outright, a small model finds that any two facts conflict. Led through these steps, in
# this order, it seldom does.
_INSTRUCTIONS = f"""\
Compare two lists of facts about one person. Reply in JSON with an entry for each new fact, and one more for \
each further known fact that it makes untrue.
known: the closest known fact, copied, or empty if there is none.
new: the new fact, copied.
same_meaning: whether the new fact only repeats the known one.
known_subject, new_subject: one word each, the same word if they are on one subject.
why: why both can or cannot be true at once.
known_is: "{_OUTDATED}" only if the two cannot both be true now.
new_is_said: false if the new fact's sentence does not say it, and its profile entry, of this person now."""
_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_ITEM = closed(
    known=_TEXT,
    new=_TEXT,
    same_meaning=_FLAG,
    known_subject=_TEXT,
    new_subject=_TEXT,
    why=_TEXT,
    known_is={"type": "string", "enum": [_HOLDS, _OUTDATED]},
    new_is_said=_FLAG,
)
_SCHEMA = closed(verdicts={"type": "array", "items": _ITEM})


class _Verdict(NamedTuple):
    known: str = ""
    new: str = ""
    same_meaning: bool = False
    known_subject: str = ""
    new_subject: str = ""
    why: str = ""
    known_is: str = _HOLDS
    new_is_said: bool = True

    @property
    def is_on_one_subject(self) -> bool:
        known, new = stems(self.known_subject), stems(self.new_subject)
        return known == new or bool(known & new)


def _text(known: Sequence[str], new: Sequence[str]) -> str:
    return "\n".join(["Known:", *(f"- {text}" for text in known), "New:", *(f"- {text}" for text in new)])


def _example(*verdicts: _Verdict, also: Sequence[str] = (), sentence: str = "") -> tuple[str, str]:
    known = [*also, *dict.fromkeys(one.known for one in verdicts if one.known)]
    new = [one.new + f"\n  Sentence: {sentence}" * bool(sentence) for one in verdicts]
    return _text(known, new), json.dumps({"verdicts": [one._asdict() for one in verdicts]})


_EXAMPLES = (
    _example(
        _Verdict("I play the cello", "I play the flute", False, "instruments", "instruments",
                 "A person can play both the cello and the flute."),
    ),
    _example(
        _Verdict("I drive a van", "I sold my van", False, "vehicle", "vehicle",
                 "After selling the van, they no longer drive it.", _OUTDATED),
        also=["I grow roses"],
    ),
    _example(
        _Verdict("I have two sons", "I'm the parent of two boys", True, "children", "children",
                 "Two boys means two sons."),
    ),
    _example(
        _Verdict("", "I'm a baker", False, "", "job", "It is the niece who is a baker.", new_is_said=False),
        sentence="My niece, who lives far away, is a baker.",
    ),
    _example(
        _Verdict("I sail", "I changed my job", False, "hobby", "job",
                 "A person can both sail and change jobs."),
        _Verdict("", "I fence", False, "", "sport", "It is a new fact."),
        sentence="I changed my job and I fence.",
    ),
    _example(
        _Verdict("I'm in the first year", "I'm in the third year", False, "studies", "studies",
                 "In the third year, they are no longer in the first.", _OUTDATED),
    ),
    _example(
        _Verdict("I have asthma", "I have eczema", False, "health", "health",
                 "A person can have both asthma and eczema."),
    ),
    _example(
        _Verdict("I get up early", "I'm an early riser", True, "sleep", "sleep",
                 "An early riser gets up early."),
    ),
)  # fmt: skip


async def judge(ask: Ask, message: str, facts: Sequence[Fact], known: Sequence[Item]) -> list[Fact]:
    """Those that their sentences support, marked with what they repeat or replace. Raises Unanswered.

    Without a clear verdict a fact is kept beside the known ones, which loses nothing.
    """
    if not known and all(_is_whole(fact, message) and not fact.attribute for fact in facts):
        return list(facts)
    by_text = {_key(one.text): one for one in known}
    text = _text(
        [line(one.text, _FACT_CHARS) for one in by_text.values()], [_shown(one, message) for one in facts]
    )
    try:
        reply = await ask(
            SmallQuestion("judge", _INSTRUCTIONS, _EXAMPLES, text, 200 + 300 * len(facts), _SCHEMA)
        )
    except CutOff as cut_off:
        reply = whole_items(cut_off.text)
    verdicts = _read(field(reply, "verdicts"))
    judged = []
    for fact in facts:
        own = [one for one in verdicts if _key(one.new) == _key(fact.text)]
        if not all(one.new_is_said for one in own):
            if not _is_whole(fact, message):
                continue
            fact = replace(fact, attribute=None, value=None)  # The person's very words still stand.
        for verdict in own:
            if (old := by_text.get(_key(verdict.known))) and verdict.is_on_one_subject:
                fact = _placed(fact, old, verdict)
        judged.append(fact)
    return judged


def _key(text: str) -> str:
    return plain(line(text, _FACT_CHARS))


def _sentence(fact: Fact, message: str) -> str:
    return message[fact.sentence.start : fact.sentence.stop] if fact.sentence else fact.text


def _is_whole(fact: Fact, message: str) -> bool:
    return words(fact.text) == words(_sentence(fact, message))


def _shown(fact: Fact, message: str) -> str:
    lines = [line(fact.text, _FACT_CHARS)]
    if not _is_whole(fact, message):
        lines.append(f"Sentence: {line(_sentence(fact, message), _SENTENCE_CHARS)}")
    if fact.attribute:
        lines.append(f"Profile entry: {fact.attribute} = {fact.value}")
    return "\n  ".join(lines)


def _read(verdicts: Any) -> list[_Verdict]:
    """A field that is missing or of the wrong type takes the value that changes nothing."""
    usual = _Verdict._field_defaults
    return [
        _Verdict(**{name: one[name] for name in usual if type(one.get(name)) is type(usual[name])})
        for one in (verdicts if isinstance(verdicts, list) else ())
        if isinstance(one, dict)
    ]


def _placed(fact: Fact, old: Item, verdict: _Verdict) -> Fact:
    if fact.attribute and old.attribute:  # The card settles that: a value replaces its own key's only.
        return fact
    was, now = set(words(old.text)), set(words(fact.text))
    # The word that is added or missing may be a denial, so a fact is never dropped for its near twin.
    if verdict.known_is == _OUTDATED or (verdict.same_meaning and was < now):
        return replace(fact, replaces=(*fact.replaces, old.id))
    adds_a_name = not specifics(fact.text) | stems(fact.value or "") <= stems(old.text)
    if verdict.same_meaning and not (now < was or adds_a_name):
        return replace(fact, same_as=fact.same_as or old.id)
    return fact
