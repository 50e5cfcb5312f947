"""A web page as the text that a reader sees."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urljoin

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError
from rondel.documents.blocks import Block, check_tags, heading, joined, table, too_long
from rondel.reading import Unreadable

_UNSEEN = {"script", "style", "template", "svg", "iframe", "noembed", "noframes", "datalist", "xml"}
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LISTS = {"ul", "ol", "menu"}
_BREAKS = {
    *("p", "div", "section", "article", "main", "header", "footer", "aside", "nav", "blockquote", "hr"),
    *("dl", "dt", "dd", "figure", "figcaption", "caption", "details", "summary", "form", "fieldset"),
    *("legend", "address", "center", "body", "li", "tr", "td", "th", *_LISTS),
}
_APART = {"option", "select", "button", "label", "textarea", "input"}
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SPACES = re.compile(r"\s+")
_MOST_DEPTH = 2_000
_MOST_SPAN = 20


def readable(html: str, base_url: str | None = None) -> str:
    """Markdown-like text, with its links made absolute. Blocks while it works."""
    try:
        return joined(read(html, base_url=base_url, menus=True))
    except Unreadable as problem:
        raise ConfigError(f"The page {problem}") from None


def read(html: str, *, base_url: str | None = None, menus: bool = False) -> list[Block]:
    from lxml import etree  # type: ignore[import-untyped, unused-ignore]

    check_tags(html.count("<"))
    # The parser mends the tags and reports them one by one. With no tree, time and memory stay linear.
    page = _Page(base_url or "", _UNSEEN if menus else _UNSEEN | {"nav"})
    parser = etree.HTMLParser(target=page, encoding="utf-8", huge_tree=True, no_network=True)
    data = jsontext.well_formed(html).replace("\x00", "").encode()
    for start in range(0, len(data), 65_536):
        parser.feed(data[start : start + 65_536])
    if data.strip():
        parser.close()
    return page.blocks


@dataclass
class _Table:
    rows: list[list[str]] = field(default_factory=list)
    span: int = 0  # Above 0 inside a cell.
    layout: bool = False  # A table for layout has its cells read as paragraphs.


class _Page:
    def __init__(self, base_url: str, unseen: set[str]) -> None:
        self.blocks: list[Block] = []
        self._base_url, self._unseen = base_url, unseen
        self._chars_left = limits.DOCUMENT_CHARS
        self._depth = self._hidden = self._pre = self._level = 0
        self._title: str | None = None
        self._words: list[str] = []
        self._link: tuple[int, str] | None = None  # The open link's first word, and its address.
        self._lists: list[int | None] = []  # The next number of each open list.
        self._bullet = ""
        self._items: list[str] = []
        self._tables: list[_Table] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise Unreadable(f"has tags nested more than {_MOST_DEPTH:,} deep.")
        if self._hidden or tag in self._unseen or _is_hidden(tag, attributes):
            self._hidden += 1
        elif tag == "br":
            self._words.append("\n")
        elif self._pre:
            self._pre += 1
        elif tag in _HEADINGS or tag in ("table", "pre", "title"):
            self._leave_table()
            self._flush()
            self._level, self._pre = _HEADINGS.get(tag, 0), int(tag == "pre")
            if tag == "table":
                self._tables.append(_Table(layout=attributes.get("role") == "presentation"))
        elif tag in ("tr", "td", "th") and (grid := self._grid()):
            self._end_cell(grid)
            if tag == "tr" or not grid.rows:
                grid.rows.append([])
            grid.span = 0 if tag == "tr" else max(1, min(_MOST_SPAN, _number(attributes.get("colspan"))))
        elif tag in _BREAKS:
            self._break()
            self._start_list(tag, attributes)
        else:
            self._start_inline(tag, attributes)

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self._hidden:
            self._hidden -= 1
        elif tag == "br":
            pass
        elif self._pre:
            self._pre -= 1
            if not self._pre:
                self._end_code()
        elif tag == "title":
            self._title = self._title or self._take()
        elif tag in _HEADINGS:
            self._flush()
            self._level = 0
        elif tag == "table" and self._tables:
            self._end_table()
        elif tag in ("td", "th") and (grid := self._grid()):
            self._end_cell(grid)
        elif tag in _BREAKS:
            self._break()
            if tag in _LISTS and self._lists:
                self._lists.pop()
        elif tag == "a":
            self._end_link()
            self._link = None
        elif tag == "code":
            self._words.append("`")

    def data(self, text: str) -> None:
        if not self._hidden:
            self._spend(len(text))
            self._words.append(text if self._pre else _SPACES.sub(" ", text))

    def close(self) -> None:
        self._flush()
        self._end_items()
        # Many pages repeat their title as the first heading.
        if self._title and not any(block.level == 1 and self._title in block.text for block in self.blocks):
            self.blocks.insert(0, heading(self._title, 1))

    def _start_inline(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "a" and (address := self._address(attributes.get("href", ""))):
            self._link = len(self._words), address
        elif tag == "base":
            self._base_url = self._address(attributes.get("href", "")) or self._base_url
        elif tag == "img" and attributes.get("alt"):
            self.data(f" {attributes['alt']} ")
        elif tag in _APART:
            self._words.append(" ")
        elif tag == "code":
            self._words.append("`")
        elif tag == "sup":
            self._words.append("^")  # Or 10 squared would read as 102.

    def _start_list(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag in _LISTS:
            self._lists.append(_number(attributes.get("start")) if tag == "ol" else None)
        elif tag == "li" and self._lists:
            number = self._lists[-1]
            self._bullet = "- " if number is None else f"{number}. "
            self._lists[-1] = None if number is None else number + 1

    def _address(self, href: str) -> str:
        href = "".join(href.strip().replace(" ", "%20").split())
        if not href or href.lower().startswith(("#", "javascript:", "data:", "vbscript:")):
            return ""
        self._spend(len(self._base_url) + len(href))
        try:
            return urljoin(self._base_url, href).replace("(", "%28").replace(")", "%29")
        except ValueError:
            return ""

    def _end_link(self) -> None:
        if self._link:
            start, address = self._link
            text = "".join(self._words[start:])
            del self._words[start:]
            if label := " ".join(text.split()):
                text = f"{' ' * text[0].isspace()}[{label}]({address}){' ' * text[-1].isspace()}"
            self._words.append(text)
            # A link round several blocks goes with the first that has any text.
            self._link = None if label else (0, address)

    def _grid(self) -> _Table | None:
        return self._tables[-1] if self._tables and not self._tables[-1].layout else None

    def _end_cell(self, grid: _Table) -> None:
        if grid.span:
            grid.rows[-1] += [self._take(), *[""] * (grid.span - 1)]
            self._spend(3 * grid.span)
            grid.span = 0
        else:
            self._flush()

    def _end_table(self) -> None:
        self._flush()
        rows = [row for row in self._tables.pop().rows if any(row)]
        if len(rows) > 1 and max(map(len, rows)) > 1:
            self._add(table(rows))
        else:
            for row in rows:
                self._add(Block(" | ".join(filter(None, row))))

    def _leave_table(self) -> None:
        """A table that holds a heading, code or another table is no table of data."""
        if grid := self._grid():
            for row in filter(any, grid.rows):
                self._add(Block(" | ".join(filter(None, row))))
            grid.layout, grid.rows = True, []

    def _end_code(self) -> None:
        if code := "".join(self._words).strip("\n").rstrip():
            fence = "~~~~" if "```" in code else "```"
            self._add(Block(f"{fence}\n{code}\n{fence}"))
        self._words, self._link = [], None

    def _break(self) -> None:
        if self._level or ((grid := self._grid()) and grid.span):
            self._words.append(" ")
        else:
            self._flush()

    def _take(self) -> str:
        self._end_link()
        lines = "".join(self._words).split("\n")
        self._words = []
        return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))

    def _flush(self) -> None:
        if not self._lists:
            self._end_items()
        if not (text := self._take()):
            return
        if self._level:
            self._add(heading(text.removesuffix("¶"), self._level))
        elif self._lists:
            self._items.append("  " * min(len(self._lists) - 1, 8) + (self._bullet or "  ") + text)
        else:
            self._add(Block(text))
        self._bullet = ""

    def _end_items(self) -> None:
        if self._items:
            self.blocks.append(Block("\n".join(self._items)))
            self._items = []

    def _add(self, block: Block) -> None:
        self._end_items()
        self.blocks.append(block)

    def _spend(self, characters: int) -> None:
        self._chars_left -= characters
        if self._chars_left < 0:
            raise too_long()


def _is_hidden(tag: str, attributes: Mapping[str, str]) -> bool:
    # A page that hides its whole body shows it again by script.
    if not attributes or tag in ("html", "body"):
        return False
    return attributes.get("hidden", "until-found") != "until-found" or bool(
        _HIDING.search(attributes.get("style", ""))
    )


def _number(text: str | None) -> int:
    return int(text) if text and len(text) < 10 and text.isdecimal() else 1
