"""Stage 3: the small model makes a follow-up stand alone, so that it can be searched on."""

import re
from collections.abc import Sequence

from rondel.core.calls.question import Ask, SmallQuestion
from rondel.turn.excerpts import exchange, line
from rondel.turn.words import QUESTION_MARKS, content, share, specifics, stems, words

_TURNS = 2
_TURN_CHARS = 300
# A longer message says enough to be searched on as it is.
_MESSAGE_CHARS = 500
_ADDED_CHARS = 200

_INSTRUCTIONS = (
    "Rewrite the user's follow-up so that it can be understood without the conversation. Replace words such "
    'as "it", "there" and "that" with what they stand for, and name the topic. With a place, say where it '
    "is. Keep its language. If it already stands alone, repeat it. Never answer it. Reply with the rewritten "
    "follow-up only."
)
_LABEL = re.compile(r"^[\w -]{1,30}:\s+")
_BREAK = re.compile(r"\w{4}[.!?]\s+\w")  # Between sentences, and not after "St." or "Mrs.".


def _text(turns: Sequence[tuple[str, str]], message: str) -> str:
    earlier = "\n".join(exchange(person, answer, _TURN_CHARS) for person, answer in turns[-_TURNS:])
    return f"{earlier}\nFollow-up to rewrite: {line(message, _MESSAGE_CHARS)}"


_EXAMPLES = tuple(
    (_text([(person, answer)], follow_up), query)
    for person, answer, follow_up, query in (
        ("Which laptop is best for students?", "The Aero 13 is light and cheap.",
         "is it loud?", "Is the Aero 13 laptop loud?"),
        ("How do I reset my router?", "Hold the red button.",
         "Who painted Guernica?", "Who painted Guernica?"),
        ("When is the ferry to Capri?", "At 9:10 from Naples.",
         "and in winter?", "When is the ferry from Naples to Capri in winter?"),
        ("any cafes around here?", "Brew Lab is a good choice for a quiet coffee near Leith today.",
         "what about there at night?", "Is a coffee near Leith, at Brew Lab, good at night?"),
        ("Is Porto expensive?", "Not very.",
         "what about Braga?", "Is Braga expensive?"),
    )
)  # fmt: skip


async def rewrite(ask: Ask, turns: Sequence[tuple[str, str]], message: str) -> str:
    """A query for `message`, given the recent (person, answer) turns. Raises Unanswered."""
    if not turns or len(message) > _MESSAGE_CHARS or not words(message):
        return message
    text = _text(turns, message)
    reply = await ask(SmallQuestion("rewrite", _INSTRUCTIONS, _EXAMPLES, text, most_output=200))
    query = line(reply, 2 * _MESSAGE_CHARS)
    query = (query if ":" in message else _LABEL.sub("", query)).strip('"“”` ')
    return query if _is_query(query, message, text) else message


def _is_query(query: str, message: str, conversation: str) -> bool:
    """Not an answer, a remark, a copied example or an earlier question."""
    if len(query) > len(message) + _ADDED_CHARS or len(_BREAK.findall(query)) > len(_BREAK.findall(message)):
        return False
    if message.rstrip().endswith(QUESTION_MARKS) and not any(mark in query for mark in QUESTION_MARKS):
        return False
    return specifics(message) <= stems(query) and share(content(query), content(conversation)) >= 0.5
