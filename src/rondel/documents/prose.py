"""Markdown and plain text."""

import re
from collections.abc import Iterator

from rondel.documents.blocks import Block, heading

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(\w[\w -]*:.*\n(?:.*\n){0,200}?)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_TITLE = re.compile(r"^title:[ \t]*(\S.*)", re.MULTILINE)
_RULE = re.compile(r"[ |:-]*\|[ |:-]*")
# Converters escape signs and mark bold type and upright symbols, which would split words and numbers.
_NOISE = re.compile(r"\\([$<>\[\]*_#.&-])|\*\*|\\mathrm\{([^A-Za-z{}][^{}]*|)\}")


def read_text(text: str) -> Iterator[Block]:
    return (_block(paragraph.split("\n")) for paragraph in re.split(r"\n\s*\n", text))


def read_converted(text: str) -> Iterator[Block]:
    """Markdown that a library made of another format."""
    for block in read_markdown(f"\n{text}"):
        plain = block.text if block.text.startswith("```") else _NOISE.sub(r"\1\2", block.text)
        # A table whose header was an empty row now starts with its first real row.
        plain = re.sub(r"\A\|[ |]*\n(\|[ |-]*)\n(.*)", r"\2\n\1", plain)
        yield _block(plain.split("\n"))._replace(level=block.level)


def read_markdown(text: str) -> Iterator[Block]:
    """Blocks keep the words as they were written. The parser only says where each begins."""
    from markdown_it import MarkdownIt

    if matter := _FRONT_MATTER.match(text):
        # The parser would take the front matter's last line for a heading.
        if named := _TITLE.search(matter[1]):
            yield heading(named[1].strip("\"' "), 1)
        yield Block(matter[1].strip())
        text = text[matter.end() :]
    tokens = MarkdownIt("commonmark").disable(["inline", "text_join", "reference"]).parse(text)
    starts = {0: (0, "")}
    for at, token in enumerate(tokens):
        if token.level == 0 and token.map:
            title = tokens[at + 1].content if token.type == "heading_open" else ""
            starts[token.map[0]] = int(token.tag[1]) if title else 0, title
    lines = text.split("\n")
    for (first, (level, title)), last in zip(starts.items(), [*starts, len(lines)][1:], strict=True):
        yield heading(title, level) if level else _block(lines[first:last])


def _block(lines: list[str]) -> Block:
    is_table = len(lines) > 2 and len(lines[1]) < 2_000 and _RULE.fullmatch(lines[1].rstrip())
    lines = [line.rstrip() for line in lines]
    return Block("\n".join(lines).strip("\n"), head="\n".join(lines[:2]) if is_table else "")
