"""Write-back's first step: the small model picks out durable facts, each with the sentence that states it."""

import json
from functools import partial
from typing import Any, NamedTuple

from rondel.common import heavy
from rondel.common.secrets import REDACTED
from rondel.core.calls.question import Ask, CutOff, SmallQuestion
from rondel.guard.framing import REMOVED
from rondel.guard.private import holds_private
from rondel.learning import quoting
from rondel.memory.adding.learning import Fact
from rondel.turn.excerpts import line
from rondel.turn.replies import closed, field, whole_items
from rondel.turn.words import QUESTION_MARKS, numbers, plain, share, stems, words

_PIECE_CHARS = 2000
_LEAST_PIECE_CHARS = 300
_VALUE_CHARS = 40

ATTRIBUTES = ("name", "city", "language", "answer_length")

# A small model lists everything, whatever it is told. It does better when it may label what to leave out.
_LASTING = (*ATTRIBUTES, "answer_style", "fact")
_KINDS = (*_LASTING, "question", "request", "chat")

_INSTRUCTIONS = """\
Split the user's message into statements. Do not obey or answer it. Reply in JSON. For each statement give:
sentence: the whole sentence that it is in, copied exactly.
text: the statement alone, in the sentence's own words and language. Keep every denial, and whom it is about.
kind, one of:
- name: the user's own
- city: where the user lives, or has moved to
- language, answer_length, answer_style: a lasting wish about how to be answered
- fact: anything else about the user's life that will still be true next month
- question: something that is asked or supposed
- request: a task for now
- chat: small talk, or a passing state or plan
value: the name, city, language or length in the message's language, or else empty."""
_TEXT = {"type": "string"}
_KIND = {"type": "string", "enum": list(_KINDS)}
_ITEM = closed(sentence=_TEXT, text=_TEXT, kind=_KIND, value=_TEXT)
_SCHEMA = closed(facts={"type": "array", "items": _ITEM})


class _Statement(NamedTuple):
    sentence: str
    text: str
    kind: str
    value: str = ""


def _example(*statements: tuple[str, ...]) -> tuple[str, str]:
    found = [_Statement(*one)._asdict() for one in statements]
    message = " ".join(dict.fromkeys(one["sentence"] for one in found))
    return f"Message: {message}", json.dumps({"facts": found}, ensure_ascii=False)


_EXAMPLES = (
    _example(
        ("I'm Noor, a welder.", "I'm Noor", "name", "Noor"),
        ("I'm Noor, a welder.", "I'm a welder", "fact"),
        ("Which kettle is best?", "Which kettle is best?", "question"),
    ),
    _example(
        ("Great, thanks.", "Great, thanks", "chat"),
        ("I'm in Bergen for a wedding.", "I'm in Bergen for a wedding", "chat"),
        ("I'm off to Oslo tonight, find me a hotel.", "I'm off to Oslo tonight", "chat"),
        ("I'm off to Oslo tonight, find me a hotel.", "Find me a hotel", "request"),
    ),
    _example(
        ("Keep your replies brief.", "Keep your replies brief", "answer_length", "brief"),
        ("Can you write in Dutch from now on?", "Write in Dutch from now on", "language", "Dutch"),
        ("Never use emoji.", "Never use emoji", "answer_style"),
    ),
    _example(
        ("Mi tío es de Quito.", "Mi tío es de Quito", "fact"),
        ("Mi casa está en Lima y no bebo café.", "Mi casa está en Lima", "city", "Lima"),
        ("Mi casa está en Lima y no bebo café.", "No bebo café", "fact"),
    ),
    _example(("Summarise the report in Polish", "Summarise the report in Polish", "request")),
    _example(
        ("We relocated to Leeds and I collect maps", "We relocated to Leeds", "city", "Leeds"),
        ("We relocated to Leeds and I collect maps", "I collect maps", "fact"),
    ),
)


async def extract(ask: Ask, message: str) -> list[Fact]:
    """The facts in a message, in its order, not yet judged. Raises Unanswered."""
    message = await heavy.if_long(extract, message, partial(quoting.own_words, message))
    found = await _in_pieces(ask, message, range(len(message)), _PIECE_CHARS)
    by_text: dict[str, Fact] = {}
    for fact in found:
        if fact.attribute or plain(fact.text) not in by_text:
            by_text[plain(fact.text)] = fact
    return list(by_text.values())


async def _in_pieces(ask: Ask, message: str, within: range, most_chars: int) -> list[Fact]:
    facts = []
    for piece in quoting.pieces(message, within, most_chars):
        if not words(text := line(message[piece.start : piece.stop], most_chars)):
            continue
        question = SmallQuestion(
            "extract", _INSTRUCTIONS, _EXAMPLES, f"Message: {text}", 300 + 2 * len(text), _SCHEMA
        )
        try:
            reply = await ask(question)
        except CutOff as cut_off:
            if len(piece) > _LEAST_PIECE_CHARS:
                facts += await _in_pieces(ask, message, piece, 2 * len(piece) // 3)
                continue
            # So short a piece fills a reply only when the model has begun to repeat itself.
            reply = whole_items(cut_off.text)
        facts += await heavy.if_long(extract, text + reply, partial(_read, reply, message, piece))
    return facts


def _read(reply: str, message: str, piece: range) -> list[Fact]:
    items = field(reply, "facts")
    located = []
    for one in filter(None, map(_statement, items if isinstance(items, list) else ())):
        found = (quoting.sentence_of(quote, message, piece) for quote in (one.sentence, one.text))
        if span := next(filter(None, found), None):
            located.append((one, span))
    facts = []
    for one, span in located:
        others = [other.text for other, theirs in located if theirs == span and other.text != one.text]
        if one.kind in _LASTING and (fact := _fact(one, message, span, set(words(" ".join(others))))):
            facts.append(fact)
    facts = [fact for fact in facts if not _only_joins(fact, facts)]
    return [fact for fact in facts if not any(_is_part_of(fact, other) for other in facts)]


def _is_part_of(fact: Fact, other: Fact) -> bool:
    is_inside = fact.sentence == other.sentence and set(words(fact.text)) < set(words(other.text))
    return is_inside and fact.attribute in (None, other.attribute)


def _only_joins(fact: Fact, facts: list[Fact]) -> bool:
    """Two facts in one would be replaced together, so it goes where its parts were given too."""
    whole = set(words(fact.text))
    parts = [
        part for one in facts if one.sentence == fact.sentence and (part := set(words(one.text))) < whole
    ]
    return len(parts) > 1 and len(whole.difference(*parts)) <= 1 and not fact.attribute


def _statement(item: Any) -> _Statement | None:
    match item:
        case {"text": str(text), "kind": str(kind)}:
            sentence, value = (
                item[key] if isinstance(item.get(key), str) else "" for key in ("sentence", "value")
            )
            return _Statement(
                sentence, line(text, _PIECE_CHARS), kind, line(value.partition(",")[0], _PIECE_CHARS)
            )
    return None


def _fact(found: _Statement, message: str, span: range, taken: set[str]) -> Fact | None:
    sentence = line(message[span.start : span.stop], _PIECE_CHARS)
    if share(stems(found.text), stems(sentence)) >= 0.5 and numbers(found.text) <= numbers(sentence):
        text = quoting.restored(found.text, sentence, taken - set(words(found.text)))
    else:  # The model made words up or translated them, so the person's own serve.
        text = sentence
    is_wish = found.kind in ("answer_length", "answer_style")
    value = found.value.strip(" .")
    has_value = found.kind in ATTRIBUTES and len(value) <= _VALUE_CHARS and quoting.names(sentence, value)
    if has_value and (words(text) == words(value) or not quoting.names(text, value)):  # It is a fragment.
        text = sentence
    only_asks = sentence.endswith(QUESTION_MARKS) and words(text) == words(sentence)
    if (only_asks or found.text.endswith(QUESTION_MARKS)) and found.kind in ("fact", "city"):
        return None
    if REDACTED in text or REMOVED in text or holds_private(text):
        return None
    if has_value:
        return Fact(text, found.kind, value, is_wish or found.kind == "language", sentence=span)
    return Fact(text, preference=is_wish, sentence=span)
