"""Markdown and plain text."""

import re
from collections.abc import Iterator

from rondel.documents.blocks import Block, heading

_GAP = re.compile(r"\n\s*\n")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(\w[\w -]*:.*\n(?:.*\n){0,200}?)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_TITLE = re.compile(r"^title:[ \t]*(\S.*)", re.MULTILINE)
_RULE = re.compile(r"[ |:-]*\|[ |:-]*")
_WINDOW = 100_000


def read_text(text: str) -> Iterator[Block]:
    start = 0
    for gap in _GAP.finditer(text):
        yield _block(text[start : gap.start()].split("\n"))
        start = gap.end()
    yield _block(text[start:].split("\n"))


def read_markdown(text: str) -> Iterator[Block]:
    """Blocks keep the words as they were written. The parser only says where each begins."""
    if matter := _FRONT_MATTER.match(text):
        # The parser would take the front matter's last line for a heading.
        if named := _TITLE.search(matter[1]):
            yield heading(named[1].strip("\"' "), 1)
        yield Block(matter[1].strip())
        text = text[matter.end() :]
    # The parser needs many times a text's size in memory, so it sees a window at a time.
    start, fence = 0, ""
    while start < len(text):
        end = text.find("\n", start + _WINDOW) + 1 or len(text)
        lines = text[start:end].split("\n")
        starts, fence_after = _starts(lines, fence)
        if end < len(text) and len(starts) > 1:
            # The last block may go on, so the next window begins with it.
            cut = starts.pop()[0]
            lines, fence_after = lines[:cut], ""
            end = start + sum(map(len, lines)) + cut
        for (first, level, title), (last, _, _) in zip(
            starts, [*starts[1:], (len(lines), 0, "")], strict=True
        ):
            yield heading(title, level) if level else _block(lines[first:last])
        start, fence = end, fence_after


def _starts(lines: list[str], fence: str) -> tuple[list[tuple[int, int, str]], str]:
    """Each block's first line, level and title, and the fence that is open at the end, if any."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").disable(["inline", "text_join", "reference"])
    # A fence that takes in the extra last line is still open.
    tokens = parser.parse("\n".join([fence, *lines, "end"]))
    starts = {0: (0, "")}
    fence = ""
    for index, token in enumerate(tokens):
        if token.level == 0 and token.map and token.map[0] <= len(lines):
            title = tokens[index + 1].content if token.type == "heading_open" else ""
            starts[max(token.map[0] - 1, 0)] = (int(token.tag[1]) if title else 0, title)
            fence = token.markup if token.type == "fence" and token.map[1] > len(lines) + 1 else ""
    return [(line, *found) for line, found in starts.items()], fence


def _block(lines: list[str]) -> Block:
    is_table = len(lines) > 2 and len(lines[1]) < 2_000 and _RULE.fullmatch(lines[1].rstrip())
    lines = [line.rstrip() for line in lines]
    return Block("\n".join(lines).strip("\n"), head="\n".join(lines[:2]) if is_table else "")
