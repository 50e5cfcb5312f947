"""Word, Excel, PowerPoint, OpenDocument and RTF files, with tracked changes accepted.

anydoc reads them. It drops what only looks different, such as a raised digit, so that is marked first.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import anydoc
from lxml import etree  # type: ignore[import-untyped, unused-ignore]
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from rondel.documents import prose, records
from rondel.documents.blocks import Block, check_unpacked, heading, shifted, spread, with_scripts
from rondel.reading import Unreadable

_SLIDE = "\ufdd3"
_SLIDE_SHAPE = f"""<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main">
<nvSpPr><nvPr><ph type="title"/></nvPr></nvSpPr><txBody>
<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><r><t>{_SLIDE}%s</t></r></p></txBody></sp>"""
_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)
_MARGINS = "//*[contains(' hdr ftr header footer ', concat(' ', local-name(), ' '))]//*[local-name() = 'p']"
_WORDS = ".//text()[not(parent::*[local-name() = 'instrText' or local-name() = 'delText'])]"
_OFF = ("0", "false", "off")
_FIRST = ("mimetype", "styles.xml", "word/styles.xml")  # Styles must be known before the text that has them.


def read(data: bytes, _images: int) -> Iterable[Block]:
    margins: list[str] = []
    if data.startswith(b"PK"):
        data = _marked(data, margins)
    elif data.startswith(b"{"):
        data = re.sub(rb"(?<!\\)\\(super|up[1-9]\d*)(?![a-z]) ?(?!\\chftn)", rb"\\super ^", data)
        data = re.sub(rb"(?s)(?<!\\)\\v\b(?:(?!\\v0|\\plain)(?:\\.|[^{}]))*", b"", data)  # Hidden text.
    elif "EncryptedPackage".encode("utf-16-le") in data:
        raise Unreadable("is encrypted. Save a copy without its password.")
    if (kind := anydoc.format_from_bytes(data)) in (None, "epub", "doc", "ppt"):  # These cannot be marked.
        form = "an archive" if data.startswith(b"PK") else "in an old Office format"
        raise Unreadable(f"is {form}, which Rondel does not read. Save what it holds as DOCX, PPTX or PDF.")
    if kind in ("xlsx", "ods"):
        return _sheets(data)
    rest, *slides = re.split(f"#* ?{_SLIDE}", with_scripts(anydoc.to_markdown_bytes(data)))
    blocks = [block for block in prose.read_converted(rest) if block.text]
    if b'pStyle w:val="Title"' in data:  # The title comes out at the level of the headings under it.
        blocks[1:] = [b._replace(text=f"#{b.text}", level=b.level + 1) if b.level else b for b in blocks[1:]]
    for number, text in enumerate(slides, 1):
        shown = prose.read_converted(text) if not text.startswith("hidden") else ()
        blocks += (block._replace(place=f"slide {number}") for block in shown)
    notes = [Block(text) for text in dict.fromkeys(margins) if text and not text.isdigit()]  # No page number.
    return [*blocks, heading("Notes, headers and footers", 2), *notes] if notes else blocks


def _marked(data: bytes, margins: list[str]) -> bytes:
    """The archive again, with its XML marked. The text of its headers and footers is added to `margins`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(file := io.BytesIO(), "w") as marked:
        check_unpacked(member.file_size for member in archive.infolist())
        styles: dict[str, dict[str, str]] = {}
        for name in sorted(archive.namelist(), key=lambda name: name not in _FIRST):
            content = archive.read(name)
            # A large sheet's tree takes much memory, so it is built only if there is something to mark.
            if name.endswith(".xml") and re.search(rb"<(\w+:)?(r|p|sld|style)[ >]| hidden=", content):
                _mark(root := etree.fromstring(content, _PARSER), styles)
                content = etree.tostring(root, encoding="utf-8")
                lines = root.xpath(_MARGINS) if re.match("word/(head|foot)er|styles", name) else ()
                margins += (with_scripts(" ".join("".join(one.xpath(_WORDS)).split())) for one in lines)
            marked.writestr(name, content, zipfile.ZIP_STORED)
    return file.getvalue()


def _mark(root: Any, styles: dict[str, dict[str, str]]) -> None:
    for style in root.iter("{*}style"):
        said = _said(style, *style.iterchildren("{*}rPr", "{*}text-properties"))
        inherited = styles.get(said.get("basedOn") or said.get("parent-style-name", ""), {})
        styles[said.get("styleId") or said.get("name", "")] = inherited | said
    for text in root.iterfind(".//{*}r/{*}t"):
        own = _said(*text.getparent().iterchildren("{*}rPr"))
        outer = _said(*text.getparent().getparent().iterchildren("{*}pPr"))
        said = styles.get(outer.get("pStyle", "-"), {}) | styles.get(own.get("rStyle", "-"), {}) | own
        words = shifted(text.text or "", said.get("vertAlign") or said.get("baseline", ""))
        struck = said.get("strike", "0") not in _OFF and "spreadsheet" in text.tag
        text.text = "" if said.get("vanish", "0") not in _OFF else f"~~{words}~~" if struck else words
    for span in root.iterfind(".//*[@{urn:oasis:names:tc:opendocument:xmlns:text:1.0}style-name]"):
        said = styles.get(_said(span)["style-name"], {})
        span.text = span.text and shifted(span.text, said.get("text-position", ""))
        if said.get("display") == "none":
            span.clear(keep_tail=True)
    for shapes in root.iterfind("{*}cSld/{*}spTree") if root.tag.endswith("}sld") else ():
        shapes.insert(2, etree.XML(_SLIDE_SHAPE % ("hidden" if root.get("show") in _OFF else "")))
    # Rows keep their numbers. Those that a filter hides are data, and the others are emptied.
    filtered = root.findall("{*}autoFilter") or root.findall("{*}tableParts")
    for row in root.findall("{*}sheetData/{*}row[@hidden]"):
        row[:] = row[:] if row.attrib.pop("hidden") in _OFF or filtered else []


def _said(*elements: Any) -> dict[str, str]:
    """Properties by name. OpenDocument and slides write them as attributes, and Word as children."""
    pairs = [pair for element in elements for pair in element.items()]
    children = (child for element in elements for child in element.iterchildren("{*}*"))
    pairs += ((child.tag, next(iter(child.values()), "")) for child in children)
    return {name.rpartition("}")[2]: value for name, value in pairs}


def _sheets(data: bytes) -> Iterator[Block]:
    """anydoc gives the cells as they are shown, and calamine knows which rows they are in."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    name = next((one for one in visible if book.get_sheet_by_name(one).start), "")
    names = {" ".join(one.split()): one for one in book.sheet_names}
    for block in anydoc.to_document(data).blocks:
        if block.kind == "heading":
            name = names.get(_text([block]), name)
        elif block.table and name in visible:
            slots = ((y, x, s.cell) for y, row in enumerate(block.table.grid) for x, s in enumerate(row))
            spans = ((range(y, y + c.row_span), range(x, x + c.col_span), c) for y, x, c in slots if c)
            grid = spread([(down, across, _text(cell.blocks)) for down, across, cell in spans])
            rows = [(at, cells) for at, cells in enumerate(grid) if any(cells)]
            sheet = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            real = [at for at, cells in enumerate(sheet, 1) if any(str(cell).strip() for cell in cells)]
            # An XLS file's hidden rows are left out, and then the numbers of the others are not known.
            known = rows and real and abs(real[-1] - real[0]) <= rows[-1][0] - rows[0][0]
            numbered = ((at - rows[0][0] + (real[0] if known else 1), cells) for at, cells in rows)
            for row in records.read_rows(numbered):
                yield row._replace(place=f"{name}, {row.place}" if known else name)


def _text(parts: list[Any]) -> str:
    texts = (_text(part.content) + " " if part.content else part.text or " " for part in parts)
    return " ".join(with_scripts("".join(texts)).split())
