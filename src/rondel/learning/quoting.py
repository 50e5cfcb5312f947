"""Ties what the small model wrote to the message's own sentences. It knows punctuation, and no language."""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

from rondel.turn.words import Word, placed, words

# Code, quoted mail and long quotations are somebody else's words.
_QUOTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*|[\"“«][^\"“”«»\n]{25,}[\"”»]", re.DOTALL | re.MULTILINE
)
_SENTENCE_END = re.compile(r"[.!?\u061f\u0964](?=\s)|[\u3002\uff01\uff1f\n]")
_CLAUSE_END = re.compile(
    r"[.,;:!?\u061f\u060c\u0964](?=\s)|[\u3001\u3002\uff01\uff0c\uff1f\n()—]|\s[-\u2013]\s"
)
# A denial is this short in any language: "niet", "nicht mehr", "no longer".
_FEW_WORDS = 2


def own_words(message: str) -> str:
    """With line breaks in place of what it quotes, so that every other character keeps its position."""
    return _QUOTED.sub(lambda quoted: "\n" * len(quoted[0]), message)


def pieces(message: str, within: range, most_chars: int) -> Iterator[range]:
    """All of that part, in stretches that end with a sentence, or failing that with a word."""
    start = within.start
    while within.stop - start > most_chars:
        limit = start + most_chars
        ends = [end.end() for end in _SENTENCE_END.finditer(message, start + most_chars // 4, limit)]
        stop = ends[-1] if ends else message.rfind(" ", start + most_chars // 2, limit) + 1 or limit
        yield range(start, stop)
        start = stop
    yield range(start, within.stop)


def sentence_of(quote: str, message: str, within: range) -> range | None:
    """The whole sentence in which these words stand in a row, or None if they do not."""
    wanted, said = words(quote), placed(message[within.start : within.stop])
    bare = [word.bare for word in said]
    found = []
    for at in (at for at in range(len(said)) if wanted and bare[at : at + len(wanted)] == wanted):
        first, last = within.start + said[at].start, within.start + said[at + len(wanted) - 1].stop
        before = [end.end() for end in _SENTENCE_END.finditer(message, within.start, first)]
        after = _SENTENCE_END.search(message, last, within.stop)
        start, stop = before[-1] if before else within.start, after.end() if after else within.stop
        text = message[start:stop]
        found.append(range(stop - len(text.lstrip()), start + len(text.rstrip())))
    # The sentence that adds least to the quotation is the one that was meant.
    return min(found, key=len, default=None)


def restored(fact: str, sentence: str, taken: Collection[str]) -> str:
    """Puts back a word or two that the fact left out of its clause, since they may be a denial.

    Words that are `taken` belong to the sentence's other statements, and stay out.
    """
    said, wanted = placed(sentence), words(fact)
    matcher = SequenceMatcher(None, [word.bare for word in said], wanted, autojunk=False)
    kept = [block.a + step for block in matcher.get_matching_blocks() for step in range(block.size)]
    if not kept or len(kept) < len(wanted):  # It is reworded, which only the judge can weigh.
        return fact

    def is_slight(gap: list[Word]) -> bool:
        return len(gap) <= _FEW_WORDS and not any(word.bare in taken for word in gap)

    first, last = kept[0], kept[-1]
    if not is_slight([said[at] for at in range(first, last) if at not in kept]):
        return fact
    ends = [end.start() for end in _CLAUSE_END.finditer(sentence)]
    opens = max((end for end in ends if end < said[first].start), default=-1)
    closes = min((end for end in ends if end >= said[last].stop), default=len(sentence))
    before = [word for word in said[:first] if word.start > opens]
    after = [word for word in said[last + 1 :] if word.stop <= closes]
    whole = [*before * is_slight(before), *said[first : last + 1], *after * is_slight(after)]
    return fact if len(whole) == len(kept) else " ".join(sentence[whole[0].start : whole[-1].stop].split())


def names(sentence: str, value: str) -> bool:
    """Whether the value is in it, allowing for endings: "Москва" is in "Я живу в Москве"."""
    said, wanted = words(sentence), words(value)
    return bool(wanted) and all(any(_is_form_of(word, one) for one in said) for word in wanted)


def _is_form_of(word: str, said: str) -> bool:
    stem = word[: max(2, (len(word) + 1) // 2)]
    # Arabic and Hebrew join a preposition to the front of its word.
    return said.startswith(stem) or (not word.isascii() and word in said)
