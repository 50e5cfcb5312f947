"""Cuts a document into passages along its structure, each small enough for the embedder to see all of it."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rondel.documents.blocks import Block

# MiniLM sees 256 tokens. The rest is for the headings above a passage, and for what the estimate misses.
TOKENS = 180
_HEADING_TOKENS = 30
_TITLE_CHARS = 120

# An estimate that needs no tokenizer, so that passages and their ids are the same under every embedder.
_TOKEN = re.compile(r"[A-Za-z]{1,7}(?!\d)|[A-Za-z]|\d{1,2}(?![A-Za-z])|\S|\s{16}")
# Where to cut, the best place first.
_CUTS = [
    re.compile(pattern)
    for pattern in (
        r"\n\n",
        r"(?<=[.!?|])\n|\n(?=[-*] |\d+\. )",
        r"[.!?][\"')]?\s|[\u3002\uff01\uff1f]",
        r"\n",
        r"\s",
    )
]
_LINK = re.compile(r"\[([^\[\]]*)\]\([^()\s]*\)")
_MARKUP = re.compile(r"\*\*|`|\{#[\w-]+\}")


class Chunk(NamedTuple):
    text: str
    place: str
    meaning: str  # What is embedded: the text under its headings, without the addresses of its links.


def chunks(blocks: Iterable[Block]) -> Iterator[Chunk]:
    for titles, place, section in _sections(blocks):
        for number, text in enumerate(_pack(section)):
            # The first passage starts with its own headings.
            own = 0 if number else sum(1 for block in section if block.level)
            above = " > ".join(titles[: len(titles) - own])
            meaning = _LINK.sub(r"\1", text)
            yield Chunk(text, place or " > ".join(titles), f"{_end_of(above)}\n{meaning}".strip())


def _sections(blocks: Iterable[Block]) -> Iterator[tuple[list[str], str, list[Block]]]:
    """A passage never spans two headings, pages or records."""
    path: list[tuple[int, str]] = []
    section: list[Block] = []
    for block in blocks:
        if section:
            last = section[-1]
            if block.place != last.place or (block.level and not 0 < last.level < block.level):
                yield [title for _, title in path], last.place, section
                section = []
        if block.level:
            path = [*(above for above in path if above[0] < block.level), (block.level, _title(block))]
        section.append(block)
    if section:
        yield [title for _, title in path], section[-1].place, section


def _title(block: Block) -> str:
    written = block.text[block.level + 1 : 2_000]
    return _MARKUP.sub("", _LINK.sub(r"\1", written)).strip()[:_TITLE_CHARS]


def _pack(section: list[Block]) -> Iterator[str]:
    """Whole blocks while they fit. A heading stays with the start of what follows it."""
    held, size, only_headings = "", 0, True
    for block in section:
        tokens = _size(block.text)
        if held and size + tokens > TOKENS and (not only_headings or size > TOKENS // 2):
            yield held
            held, size = "", 0
        text = f"{held}\n\n{block.text}" if held else block.text
        size, only_headings = size + tokens, only_headings and bool(block.level)
        if size > TOKENS:
            for number, piece in enumerate(_cut(text, block.head)):
                if number:
                    yield held
                held = piece
            size = _size(held)
        else:
            held = text
    yield held


def _cut(text: str, head: str) -> Iterator[str]:
    # The rows of a table mean little without its header.
    head = head.partition("\n")[0] if _size(head) > TOKENS // 2 else head
    head = f"{head}\n" if head and _size(head) <= TOKENS // 2 else ""
    start, before = 0, ""
    while start < len(text):
        end = _after(text, start, TOKENS - _size(before))
        if end < len(text):
            # Halving what is left avoids a last piece of a few words.
            rest = _after(text, end, TOKENS // 4) == len(text)
            end = _best_cut(text, start, start + (end - start) * 3 // 4 + 1 if rest else end)
        if piece := text[start:end].strip("\n").rstrip():
            yield before + piece
            before = head
        start = end


def _best_cut(text: str, start: int, end: int) -> int:
    for pattern in _CUTS:
        if found := list(pattern.finditer(text, start + (end - start) // 3, end)):
            return found[-1].end()
    return end


def _after(text: str, start: int, tokens: int) -> int:
    """Where the token after so many begins."""
    beyond = next(itertools.islice(_TOKEN.finditer(text, start), tokens, None), None)
    return beyond.start() if beyond else len(text)


def _size(text: str) -> int:
    """In tokens, counted no further than it matters."""
    return sum(1 for _ in itertools.islice(_TOKEN.finditer(text), TOKENS + 1))


def _end_of(path: str) -> str:
    """The nearest headings say the most."""
    starts = [token.start() for token in _TOKEN.finditer(path)]
    return path[starts[-_HEADING_TOKENS] :] if len(starts) > _HEADING_TOKENS else path
