"""What kind of file this is, and which reader it goes to. The bytes decide: a name or a type is a hint."""

import re
from collections.abc import Iterator
from importlib import import_module
from itertools import groupby
from pathlib import PurePath
from typing import Any

from rondel.common import limits
from rondel.core.files import image_type
from rondel.documents import prose, records
from rondel.documents.blocks import Block, bounded
from rondel.reading.text import Unreadable, naming, plain_text

_BINARY = ("pdf", "docx", "docm", "xlsx", "xlsm", "xls", "pptx", "odt", "ods", "odp", "rtf")
SUFFIXES = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **{f".{kind}": kind for kind in (*_BINARY, "eml")},
}
SUPPORTED = "Rondel reads text, Markdown, HTML, CSV, JSON, PDF, Office and OpenDocument files, RTF and EML."
_TEXT_READERS = {"csv": records.read_csv, "json": records.read_json, "markdown": prose.read_markdown}
_MEDIA_TYPES = {"text/html": "html", "application/xhtml+xml": "html", "message/rfc822": "eml"}
_OFFICE = (b"PK\x03\x04", b"PK\x05\x06", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_CONTROLS = re.compile("(?:[\x00-\x08\x0e-\x19][^\x00-\x08\x0e-\x19]{0,50}+){5}")
_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*|<!--[^>]*>\s*){0,5}<(!doctype\s+html|html[\s>])", re.IGNORECASE)


def binary_kind(data: bytes) -> str | None:
    # A PDF may start with other bytes, but a text that merely mentions the mark is no PDF.
    if data.startswith(b"%PDF-") or (b"%PDF-" in data[:1024] and b"%%EOF" in data[-1024:]):
        return "pdf"
    return "office" if data.startswith(_OFFICE) else None


def shown(data: bytes, name: str | None, media_type: str = "", **how: Any) -> tuple[str, list[Block]]:
    """A document for a model: its text, and the parts that were passed over."""
    blocks = blocks_of(data, name, media_type=media_type, **how)
    places = groupby(blocks, lambda block: block.place)
    texts = (f"[{at}]\n" * bool(at) + "\n\n".join(block.text for block in same) for at, same in places)
    return "\n\n".join(texts), [block for block in blocks if block.unread]


def blocks_of(data: bytes, name: str | None, **how: Any) -> list[Block]:
    with naming(name):
        return list(bounded(read(data, name or "", **how)))


def read(
    data: bytes, name: str, media_type: str | None = None, images: int = 0, url: str | None = None
) -> Iterator[Block]:
    """Knowledge has no media type, and only its text files are taken apart. `images` scans are drawn."""
    if len(data) > limits.DOCUMENT_BYTES:
        raise Unreadable(f"is larger than {limits.DOCUMENT_BYTES:,} bytes. Split it up.")
    by_type = _MEDIA_TYPES.get((media_type or "").partition(";")[0].strip().lower(), "text")
    kind = binary_kind(data) or SUFFIXES.get(PurePath(name).suffix.lower(), by_type)
    try:
        if binary_kind(data) or kind == "eml":
            yield from import_module(f"rondel.documents.{kind}").read(data, images)
        elif kind in _BINARY and media_type is None:  # A failed download leaves an error page in its place.
            raise Unreadable(f"is corrupt: it does not start as a {kind.upper()} file does. Save it again.")
        elif image_type(data) or _CONTROLS.search(text := plain_text(data).rstrip("\x00"), 0, 4096):
            what = "an image, not a document" if image_type(data) else "not a supported kind of file"
            raise Unreadable(f"is {what}. {SUPPORTED}")
        elif kind == "html" or _PAGE.match(text[:2000]):
            yield from import_module("rondel.documents.html").read(text, url)
        elif media_type is None:
            yield from _TEXT_READERS.get(kind, prose.read_text)(text)
        else:
            yield Block(text)
    except Exception as error:  # A damaged file can make a parser raise anything, which pdfplumber wraps.
        if isinstance(cause := error.__context__ or error, MemoryError) or isinstance(error, Unreadable):
            raise (error if isinstance(error, Unreadable) else cause) from None
        label = "Office" if kind == "office" else kind.upper()
        if re.search("Password|Encrypt", type(cause).__name__):
            raise Unreadable("is encrypted. Save a copy without its password.") from None
        raise Unreadable(f"is a corrupt {label} file ({str(error)[:100]}). Save it again.") from None
