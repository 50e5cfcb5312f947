"""A web page as the text that a reader sees. lxml takes out what is hidden, and a library writes the rest."""

import copy
import itertools
import re
from typing import Any

import html_to_markdown as markdown
from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from rondel.documents import prose
from rondel.documents.blocks import LEVEL, LOWERED, NUMBER, RAISED, Block, heading, with_scripts
from rondel.reading import Unreadable

_UNSEEN = ("script", "style", "template", "svg", "iframe", "noembed", "noframes", "datalist", "xml", "title")
_ONLY_LOOKS = ("font", "span", "b", "strong", "i", "em", "u", "mark", "small", "noscript")
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_NOT_DATA = ".//table|.//pre|.//h1|.//h2|.//h3|self::*[@role='presentation' or count(.//tr) < 2]"
_NO_LINK = re.compile(r"\s*($|#|javascript:|data:|vbscript:)", re.IGNORECASE)
_STYLE: dict[str, Any] = {"compact_tables": True, "bullets": "-", "extract_metadata": False}
_MOST_DEPTH = 250


def read(html: str, url: str | None = None) -> list[Block]:
    """A page that was fetched from `url` keeps its menus, and has its links made absolute."""
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, no_network=True)
    # The parser would drop what follows these end tags, which a browser shows.
    page = etree.fromstring(re.sub(r"(?i)</(html|body)\s*>|\x00", "", f"{html}<p>").encode(), parser)
    title = " ".join(page.xpath("string(//title[not(ancestor::svg)])").split())
    # A page that hides its whole body shows it again by script.
    for element in page.xpath("//*[@hidden or @style][not(self::html or self::body)]"):
        if element.get("hidden", "until-found") != "until-found" or _HIDING.search(element.get("style", "")):
            element.tag = "template"
        elif "line-through" in element.get("style", "") and element.tag in _ONLY_LOOKS:
            element.tag = "s"
    etree.strip_elements(page, *_UNSEEN, *() if url else ("nav",), with_tail=False)
    for element in page.xpath("//sup|//sub"):
        element.text = (RAISED if element.tag == "sup" else LOWERED) + (element.text or "")
        element.tag, element.tail = "span", LEVEL + (element.tail or "")
    for image in page.xpath("//img"):
        image.tag, image.text = "span", f" {image.get('alt', '')} "
    for link in page.xpath("//a"):
        link.tag = "span" if _NO_LINK.match(link.get("href", "")) else "a"
    for table in page.xpath("//table"):
        if table.xpath(_NOT_DATA) and not table.xpath("(tr|*/tr)/th"):  # It only lays the page out.
            for part in table.xpath(".|tbody|thead|tfoot|tr|*/tr|(tr|*/tr)/td"):
                part.tag = "div"
        else:
            _unmerge(table.xpath("tr|*/tr"))
    etree.strip_tags(page, *_ONLY_LOOKS)
    if any("depth" in error.message for error in parser.error_log) or page.xpath("/*" * _MOST_DEPTH):
        raise Unreadable(f"has tags nested more than {_MOST_DEPTH} deep.")
    whole = markdown.PreprocessingOptions(enabled=False)  # Or it guesses at what is worth reading.
    options = markdown.ConversionOptions(base_url=url, preprocessing=whole, max_depth=500, **_STYLE)
    text = markdown.convert(etree.tostring(page, method="html", encoding="unicode"), options).content
    blocks = list(prose.read_converted(with_scripts(text or "")))
    # Many pages repeat their title as the first heading.
    repeated = any(block.level == 1 and title in block.text for block in blocks)
    return blocks if repeated or not title else [heading(title, 1), *blocks]


def _unmerge(rows: list[Any]) -> None:
    """Copies a merged cell to each place that it covers, so that any row can be read alone."""
    covered: list[dict[int, Any]] = [{} for _ in rows]
    for number, (row, cells) in enumerate(zip(rows, covered, strict=True)):
        at = 0
        for cell in row.xpath("td|th"):
            at = next(free for free in itertools.count(at) if free not in cells)
            across, down = (cell.attrib.pop(key, "").strip() for key in ("colspan", "rowspan"))
            once = len(row) == 1 or (number and NUMBER.fullmatch("".join(cell.itertext()).strip()))
            for below in covered[number : number + ((int(down) or len(rows)) if down.isdecimal() else 1)]:
                span = range(at, at + min(int(across) or 1, 100) if across.isdecimal() else at + 1)
                below |= {column: None if once and column > at else cell for column in span}
        places = map(cells.get, range(max(cells, default=-1) + 1))
        row[:] = [etree.Element("td") if cell is None else copy.deepcopy(cell) for cell in places]
