"""A Word document: its headings, paragraphs, lists, tables and notes, with tracked changes accepted."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from rondel.common import limits
from rondel.documents.blocks import Block, check_tags, heading, table, too_long
from rondel.reading import Unreadable

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MATH_TEXT = "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"
# A Fallback element repeats its sibling's content, for older versions of Word.
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_GONE = {f"{_W}del", f"{_W}moveFrom", f"{_W}pPr", _FALLBACK}
_SIGNS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-", f"{_W}p": "\n"}
_NOTE_PARTS = ("/footnotes", "/endnotes", "/header", "/footer")
_OTHERS = {
    "xl/": "is an Excel workbook. Save it as CSV.",
    "ppt/": "is a PowerPoint file. Save it as PDF.",
    "content.xml": "is an OpenDocument file. Save it as DOCX, PDF or CSV.",
}
_TAG = re.compile(rb"<[^>]*>?")


def read(data: bytes) -> list[Block]:
    import docx

    try:
        _measure(data)
        document = docx.Document(io.BytesIO(data))
        levels = {style.style_id: _style_level(style) for style in document.styles}
        return [*_blocks(document.element.body, levels), *_notes(document)]
    except Unreadable:
        raise
    except Exception as error:  # A damaged file can make the parser raise anything.
        raise Unreadable(f"is a corrupt DOCX file ({str(error)[:100]}). Save it again.") from None


def _measure(data: bytes) -> None:
    """Unpacks the file piece by piece first, because the parser holds everything in memory at once."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if not any(name.startswith("word/") for name in names):
            known = (problem for start, problem in _OTHERS.items() if any(n.startswith(start) for n in names))
            raise Unreadable(next(known, "is a ZIP archive. Unpack it."))
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise Unreadable("is encrypted. Save a copy without its password.")
        if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT_BYTES:
            raise Unreadable(f"unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Split it up.")
        tags = characters = 0
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("Word does not compress that way")
            # A member that is larger than it says fails its checksum here.
            with archive.open(member) as file:
                while piece := file.read(1 << 20):
                    tags += piece.count(b"<")
                    check_tags(tags)
                    if member.filename.endswith(".xml"):
                        characters += len(_TAG.sub(b"", piece).decode("utf-8", "ignore"))
                    if characters > limits.DOCUMENT_CHARS:
                        raise too_long()


def _style_level(style: Any) -> int:
    """0 for body text, and -1 for an item of a list."""
    for _ in range(10):  # Styles can be based on each other in a circle.
        if style is None:
            break
        if level := int(style.name == "Title") or _level(style.element):
            return level
        if named := re.fullmatch(r"heading ([1-9])", style.name or "", re.IGNORECASE):
            return int(named[1]) + 1
        style = getattr(style, "base_style", None)
    return 0


def _level(element: Any) -> int:
    outline = element.find(f"{_W}pPr/{_W}outlineLvl")
    # The title is level 1, so Word's first level comes second. Its tenth means body text.
    if outline is not None and (value := outline.get(f"{_W}val")) in tuple("012345678"):
        return int(value) + 2
    return -1 if element.find(f"{_W}pPr/{_W}numPr") is not None else 0


def _blocks(body: Any, levels: dict[str, int]) -> Iterator[Block]:
    for element in _within(body, "p", "tbl"):
        if element.tag == f"{_W}tbl":
            rows = [[_text(cell) for cell in _cells(row)] for row in _within(element, "tr")]
            if rows := [row for row in rows if any(row)]:
                yield table(rows)
        elif text := _text(element):
            style = element.find(f"{_W}pPr/{_W}pStyle")
            styled = 0 if style is None else levels.get(style.get(f"{_W}val"), 0)
            level = styled if styled > 0 else _level(element) or styled
            yield heading(text, min(level, 6)) if level > 0 else Block(f"- {text}" if level else text)


def _cells(row: Any) -> Iterator[Any]:
    for cell in _within(row, "tc"):
        yield cell
        # Blanks keep the cells after a merged one under their headers.
        span = cell.find(f"{_W}tcPr/{_W}gridSpan")
        yield from [()] * (0 if span is None else min(int(span.get(f"{_W}val", 1)), 20) - 1)


def _within(parent: Any, *names: str) -> Iterator[Any]:
    """Looks inside content controls and insertions, which python-docx passes over."""
    for child in parent:
        if str(child.tag).removeprefix(_W) in names:
            yield child
        elif child.tag not in _GONE:
            yield from _within(child, *names)


def _text(element: Any) -> str:
    return "".join(_pieces(element)).strip()


def _pieces(element: Any) -> Iterator[str]:
    for child in element:
        if child.tag in (f"{_W}t", _MATH_TEXT):
            yield child.text or ""
        elif child.tag not in _GONE:
            yield _SIGNS.get(child.tag, "")
            yield from _pieces(child)


def _notes(document: Any) -> Iterator[Block]:
    from docx.oxml.parser import parse_xml

    parts = {
        link.target_part: None
        for link in document.part.rels.values()
        if link.reltype.endswith(_NOTE_PARTS) and not link.is_external
    }
    texts = (_text(paragraph) for part in parts for paragraph in _within(parse_xml(part.blob), "p"))
    # A bare number is a page number.
    if notes := [Block(text) for text in dict.fromkeys(texts) if text and not text.isdigit()]:
        yield from [heading("Notes, headers and footers", 2), *notes]
