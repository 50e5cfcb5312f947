"""What every reader makes of a file: its blocks, in reading order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rondel.common import limits
from rondel.reading import Unreadable

_MOST_BLOCKS = 200_000
_MOST_TAGS = 3_000_000


class Block(NamedTuple):
    """A heading, a paragraph, a list, a table, a page or a record, written as Markdown."""

    text: str
    level: int = 0  # Above 0 for a heading.
    place: str = ""  # The page or the record, in a file that has those instead of headings.
    head: str = ""  # A table's first lines, which each piece of it needs.


def too_long() -> Unreadable:
    return Unreadable(f"holds more than {limits.DOCUMENT_CHARS:,} characters of text. Split it up.")


def check_tags(count: int) -> None:
    if count > _MOST_TAGS:
        raise Unreadable(f"has more than {_MOST_TAGS:,} tags. Split it up.")


def bounded(blocks: Iterable[Block]) -> Iterator[Block]:
    """Stops a reader as soon as it has made too much, since a small file can unfold into a vast text."""
    left = limits.DOCUMENT_CHARS
    for count, block in enumerate(blocks, 1):
        if count > _MOST_BLOCKS:
            raise Unreadable(f"has more than {_MOST_BLOCKS:,} paragraphs, rows or records. Split it up.")
        if (left := left - len(block.text)) < 0:
            raise too_long()
        if block.text.strip():
            yield block


def heading(title: str, level: int) -> Block:
    return Block(f"{'#' * level} {' '.join(title.split())}", level)


def table(rows: Sequence[Sequence[str]]) -> Block:
    """The first row is taken for the header."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows
    ]
    head = f"{lines[0]}\n|{' --- |' * len(rows[0])}"
    return Block("\n".join([head, *lines[1:]]), head=head)


def joined(blocks: Iterable[Block]) -> str:
    return "\n\n".join(block.text for block in blocks)
