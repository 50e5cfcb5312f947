"""What every reader makes of a file: its blocks, in reading order."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rondel.common import limits
from rondel.reading import Unreadable

# Readers put these round raised and lowered text, for `with_scripts`. Unicode keeps them for such uses.
RAISED, LOWERED, LEVEL = "\ufdd0", "\ufdd1", "\ufdd2"
NUMBER = re.compile(r"[-+\u2212($€£¥ ]*\d[\d.,:/ \u00a0-]*[%)$€£]?")
AMOUNT = re.compile(rf"(?!(.*[-/. ])?(19|20)\d\d\b){NUMBER.pattern}")  # Years and dates head columns.
_SCRIPT = re.compile(rf"([{RAISED}{LOWERED}])([^{LEVEL}]*(?:{LEVEL}\1[^{LEVEL}]*)*){LEVEL}(?=(\d?))")
_MOST_BLOCKS = 200_000


class Block(NamedTuple):
    """A heading, a paragraph, a list, a table or a record, written as Markdown."""

    text: str
    level: int = 0  # Above 0 for a heading.
    place: str = ""  # The page, slide or record, in a file that has those instead of headings.
    head: str = ""  # A table's first lines, which each piece of it needs.
    unread: bool = False  # The part was passed over, and the text says why.
    image: bytes = b""  # What such a part looks like.


def bounded(blocks: Iterable[Block]) -> Iterator[Block]:
    """Stops a reader as soon as it has made too much, since a small file can unfold into a vast text."""
    left = limits.DOCUMENT_CHARS
    for count, block in enumerate(blocks, 1):
        if count > _MOST_BLOCKS:
            raise Unreadable(f"has more than {_MOST_BLOCKS:,} paragraphs, rows or records. Split it up.")
        if (left := left - len(block.text)) < 0:
            raise Unreadable(f"holds more than {limits.DOCUMENT_CHARS:,} characters of text. Split it up.")
        if block.text.strip():
            yield block._replace(text=block.text.replace("\x00", ""))


def check_unpacked(sizes: Iterable[int]) -> None:
    if any(size > limits.DOCUMENT_BYTES for size in itertools.accumulate(sizes)):
        raise Unreadable(f"unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Split it up.")


def shifted(text: str, shift: str) -> str:
    """Marks text that a format calls "sup...", "sub..." or so much above or below the line."""
    sign = RAISED if re.match("sup|[1-9]", shift) else LOWERED if re.match("sub|-", shift) else ""
    return f"{sign}{text}{LEVEL}" if sign else text


def with_scripts(text: str) -> str:
    """Keeps raised and lowered text apart from the digits beside it, or 10 squared would read as 102."""

    def written(found: re.Match[str]) -> str:
        script = found[2].replace(LEVEL + found[1], "")
        sign = "^" if found[1] == RAISED else "_" * text[found.start() - 1 : found.start()].isdigit()
        return sign * bool(script.strip()) + script + " " * bool(found[3])

    return re.sub(f"[{RAISED}{LOWERED}{LEVEL}]", "", _SCRIPT.sub(written, text))


def spread(cells: Sequence[tuple[Sequence[int], Sequence[int], str]]) -> list[list[str]]:
    """A table's rows, from each cell's rows, columns and text. A merged cell is repeated in each of its
    places, so that any row can be read alone. A title across the table, or an amount, is not."""
    width = 1 + max((max(columns, default=0) for _, columns, _ in cells), default=0)
    table = [[""] * width for _ in range(1 + max((max(rows, default=0) for rows, _, _ in cells), default=0))]
    for rows, columns, text in cells:
        once = len(columns) == width or (0 not in rows and NUMBER.fullmatch(text))
        for row, column in itertools.product(rows, columns[:1] if once else columns):
            table[row][column] = text
    return table


def heading(title: str, level: int) -> Block:
    return Block(f"{'#' * level} {' '.join(title.split())}", level)
