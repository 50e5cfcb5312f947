"""What kind of file this is, and which reader it goes to."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.core.files import image_type
from rondel.documents import html, pdf, prose, records, word
from rondel.documents.blocks import Block, bounded, joined, too_long
from rondel.reading import Unreadable, decode, naming

SUFFIXES = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".pdf": "pdf",
    ".docx": "docx",
}
SUPPORTED = "Rondel reads Markdown, text, HTML, PDF, DOCX, CSV and JSON."

_BINARY = ("pdf", "docx")
_MEDIA_TYPES = {"text/html": "html", "application/xhtml+xml": "html", "application/pdf": "pdf"}
_OTHERS = {
    b"{\\rtf": "is in Rich Text Format. Save it as DOCX.",
    b"\x1f\x8b": "is compressed with gzip. Unpack it.",
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*|<!--[^>]*>\s*){0,5}<(!doctype\s+html|html[\s>])", re.IGNORECASE)
_PDF = re.compile(rb"%PDF-\d")
_CONTROLS = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")


def text_of(data: bytes, *, name: str | None = None, media_type: str | None = None) -> str:
    """A document for a model to read. The bytes say what it is; the name and the type are only hints."""
    with naming(name):
        kind, text = _open(data, name, media_type)
        if kind in ("pdf", "docx", "html"):
            blocks = bounded(_read(kind, data, text))
            text = joined(Block(f"[{b.place}]\n{b.text}") if b.place else b for b in blocks)
        if not text.strip():
            raise Unreadable("holds no text.")
        return text


def blocks_of(data: bytes, name: str) -> list[Block]:
    with naming(name):
        kind, text = _open(data, name, None)
        # A failed download leaves an error page under the document's name, which is no knowledge.
        if (label := _label(name, None)) in _BINARY and kind not in _BINARY:
            raise _corrupt(label)
        return list(bounded(_read(kind, data, text)))


def _read(kind: str, data: bytes, text: str) -> Iterable[Block]:
    if kind in _BINARY:
        return pdf.read(data) if kind == "pdf" else word.read(data)
    if kind in ("csv", "json"):
        return records.read_csv(text) if kind == "csv" else records.read_json(text)
    if kind == "html":
        return html.read(text)
    return prose.read_markdown(text) if kind == "markdown" else prose.read_text(text)


def _open(data: bytes, name: str | None, media_type: str | None) -> tuple[str, str]:
    """The kind, and the text of the kinds that are text."""
    if len(data) > limits.DOCUMENT_BYTES:
        raise Unreadable(f"is larger than {limits.DOCUMENT_BYTES:,} bytes. Split it up.")
    label = _label(name, media_type)
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "docx", ""
    # A PDF may start with other bytes, but a text that merely mentions the mark is no PDF.
    if _PDF.match(data) or (_PDF.search(data[:1024]) and (label == "pdf" or b"%%EOF" in data[-32:])):
        return "pdf", ""
    _refuse_others(data)
    text = _text(data, name, label)
    if _PAGE.match(text[:2000]):
        label = "html"
    # A page's limit is on what is left of it without its tags.
    if label != "html" and len(text) > limits.DOCUMENT_CHARS:
        raise too_long()
    return "text" if label in _BINARY else label, text


def _label(name: str | None, media_type: str | None) -> str:
    by_type = _MEDIA_TYPES.get((media_type or "").partition(";")[0].strip().lower(), "text")
    return SUFFIXES.get(PurePath(name or "").suffix.lower(), by_type)


def _corrupt(label: str) -> Unreadable:
    return Unreadable(f"is corrupt: it does not start as a {label.upper()} file does. Save it again.")


def _refuse_others(data: bytes) -> None:
    if data.startswith(_OLD_OFFICE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise Unreadable("is encrypted. Save a copy without its password.")
        raise Unreadable("is in an old Office format. Save it as DOCX, PDF or CSV.")
    if image_type(data):
        raise Unreadable(f"is an image, not a document. {SUPPORTED}")
    for mark, problem in _OTHERS.items():
        if data.startswith(mark):
            raise Unreadable(problem)


def _text(data: bytes, name: str | None, label: str) -> str:
    try:
        text = decode(data, name or "The file")
    except ConfigError:
        if not _is_binary(data[:4096].decode("latin-1")):
            raise
    else:
        if not _is_binary(text[:4096].rstrip("\x00")):
            return text.replace("\r\n", "\n").replace("\r", "\n").replace("\x00", "").removesuffix("\x1a")
    if label in _BINARY:
        raise _corrupt(label)
    raise Unreadable(f"is not a supported kind of file. {SUPPORTED}")


def _is_binary(start: str) -> bool:
    return len(_CONTROLS.findall(start)) > 2 + len(start) // 50
