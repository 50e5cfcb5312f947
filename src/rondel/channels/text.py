"""Turns a model's Markdown into plain text with marks, and cuts it into messages.

No service is ever asked to parse the text, so nothing in it can be a mention, a hidden link or markup.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token

from rondel.channels.protocol import Mark, Post
from rondel.common import jsontext

ADDRESS = re.compile(r"https?://[^\s<>|\"]*[^\s<>|\".,;:!?)\]']")
_MOST_MARKS = 90  # Telegram drops those past 100.
_STYLES: dict[str, Any] = {"strong": "bold", "em": "italic", "s": "strike"}
# Telegram finds mentions even in plain text, except in code. A slash comes before one only in an address.
_MENTION = re.compile(r"(?<![^\W_]|/)@[A-Za-z0-9_]+")


class PostWriter:
    """Builds a post. What it is given is taken literally, except by `markdown`."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._marks: list[Mark] = []
        self._size = 0
        self._inert: list[tuple[int, int]] = []

    def add(self, text: str, kind: Any = None, language: str = "") -> None:
        self._pieces.append(text := jsontext.well_formed(text).replace("\0", "\ufffd"))
        start, self._size = self._size, self._size + len(text)
        self._mark(kind, start, language)

    def paragraph(self, text: str = "", kind: Any = None, language: str = "") -> None:
        self.add("\n\n" if self._size else "")
        self.add(text, kind, language)

    def markdown(self, source: str) -> None:
        """Adds Markdown as text and marks.

        Lists and quotations read well as they are written, and stay so.
        """
        source = source.replace("\r\n", "\n").replace("\r", "\n")
        first = self._size
        lines, tokens = source.split("\n"), _parser().parse(source)
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.type == "fence":
                self.paragraph(
                    token.content.removesuffix("\n"), "block", "".join(token.info.split()[:1])[:40]
                )
            elif token.type == "table_open" and token.map:
                self.paragraph("\n".join(lines[slice(*token.map)]), "block")
            elif token.type == "inline" and before and before.type in ("paragraph_open", "heading_open"):
                self.paragraph()
                start = self._size
                self._inline(token.children or ())
                self._mark("bold" if before.type == "heading_open" else None, start)
        # The guard has not seen an address that comes together only once its Markdown is gone.
        self._inert += (
            one.span() for one in ADDRESS.finditer("".join(self._pieces), first) if one[0] not in source
        )

    def _inline(self, tokens: Sequence[Token]) -> None:
        opened: list[tuple[Token, int, int]] = []
        for token in tokens:
            if token.markup in ("_", "__"):  # More often part of a name or an address than emphasis.
                self.add(token.markup)
            elif token.nesting > 0:
                opened.append((token, self._size, len(self._pieces)))
            elif token.nesting < 0:
                opener, start, piece = opened.pop()
                if opener.type != "link_open":
                    self._mark(_STYLES[opener.tag], start)
                elif (address := str(opener.attrs["href"])) != "".join(self._pieces[piece:]):
                    self.add(f" ({address})")
            else:
                self.add(token.content, "code" if token.type == "code_inline" else None)

    def _mark(self, kind: Any, start: int, language: str = "") -> None:
        if kind and start < self._size:
            self._marks.append(Mark(kind, start, self._size, language))

    def posts(self, limit: int) -> list[Post]:
        text = "".join(self._pieces)
        return list(_split(text, _without_overlaps(text, self._marks, self._inert), limit))


@functools.cache
def _parser() -> MarkdownIt:
    rules = ["fence", "table", "heading", "backticks", "emphasis", "strikethrough", "link", "escape"]
    parser = MarkdownIt("zero").enable(rules)
    parser.normalizeLink = str  # type: ignore[method-assign, assignment]
    return parser


def _without_overlaps(text: str, marks: Sequence[Mark], inert: Sequence[tuple[int, int]]) -> list[Mark]:
    """The marks in order, with each mention and each `inert` span made code, and no style across code."""
    is_code = bytearray(len(text))
    found = [mark for mark in marks if mark.kind in ("code", "block")]
    for mark in found:
        is_code[mark.start : mark.end] = b"\1" * (mark.end - mark.start)
    plain = re.compile(b"\0+")
    for span in (*inert, *(mention.span() for mention in _MENTION.finditer(text))):
        for start, end in [one.span() for one in plain.finditer(is_code, *span)]:
            found.append(Mark("code", start, end))
            is_code[start:end] = b"\1" * (end - start)
    for mark in marks:
        found += (Mark(mark.kind, *one.span()) for one in plain.finditer(is_code, mark.start, mark.end))
    return sorted(set(found), key=lambda mark: (mark.start, mark))


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _split(text: str, marks: list[Mark], limit: int) -> Iterator[Post]:
    start = 0
    while start < len(text):
        marks = [mark for mark in marks if mark.end > start]
        end = _cut(text, marks, start, limit)
        # A service trims a message, and would move its marks. Only a line of code keeps its indent.
        piece, in_block = text[start:end], marks and marks[0].kind == "block" and marks[0].start <= start
        first = end - len(piece.lstrip("\n" if in_block else None))
        if piece := text[first:end].rstrip():
            last = first + len(piece)
            inside = [
                mark._replace(start=max(mark.start, first) - first, end=min(mark.end, last) - first)
                for mark in marks[:_MOST_MARKS]
                if mark.start < last and mark.end > first
            ]
            yield Post(piece, inside)
        start = end


def _cut(text: str, marks: Sequence[Mark], start: int, limit: int) -> int:
    """Where the next message ends: before a code block that does not fit, or else at the best break."""
    fitting = text[start : start + limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
    end = start + max(len(fitting), 1)
    if len(marks) > _MOST_MARKS:
        end = max(start + 1, min(end, marks[_MOST_MARKS].start))
    if end == len(text):
        return end
    for mark in islice(marks, _MOST_MARKS):
        if mark.kind == "block" and mark.start < end < mark.end:
            if mark.start > start and units(text[mark.start : mark.end][: limit + 1]) <= limit:
                return mark.start
    for sign in ("\n\n", "\n", " "):
        at = text.rfind(sign, (start + end) // 2, end + len(sign))
        for mark in islice(marks, _MOST_MARKS):
            if mark.kind == "block" and mark.start < at < mark.end <= end:
                return mark.end
        if at > start:
            return at
    # Between two whole characters, however many code points make one, and never making a mention.
    breaks = [start + one.start() for one in regex.finditer(r"\X", text[start : end + 1])]
    return next((at for at in reversed(breaks) if at > start and text[at] != "@"), end)
