"""A PDF, page by page."""

import io
import logging
import re
import unicodedata
from typing import TYPE_CHECKING, Any

from rondel.common import jsontext, limits
from rondel.documents.blocks import Block, too_long
from rondel.reading import Unreadable

if TYPE_CHECKING:
    from pypdf import PdfReader

_MOST_PAGES = 10_000
_MOST_STEPS = 10_000_000
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)} | {0: ""}
# Text that needs no decoding, and so can be counted without parsing.
_PLAIN_STRING = re.compile(rb"\(([^()\\\x00-\x1f\x7f-\xff]+)\)")
_QUIET = logging.NullHandler()
_TOO_LARGE = f"unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Split it up."


def read(data: bytes) -> list[Block]:
    from pypdf import PdfReader
    from pypdf.errors import LimitReachedError

    # pypdf logs each flaw that it mends, which would land on the terminal.
    logging.getLogger("pypdf").addHandler(_QUIET)
    try:
        reader = PdfReader(io.BytesIO(data))
        # Many files are encrypted only to forbid editing, and open with no password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise Unreadable("is encrypted. Save a copy without its password.")
        _measure(reader)
        pages = _pages(reader)
    except Unreadable:
        raise
    except LimitReachedError as error:
        raise Unreadable(f"has a part that is too large to read ({str(error)[:100]}). Split it up.") from None
    except Exception as error:  # A damaged file can make the parser raise anything.
        raise Unreadable(f"is a corrupt PDF ({str(error)[:100]}). Save it again.") from None
    if not any(page.text for page in pages):
        raise Unreadable("has no text in it, and may be a scan. Run it through OCR first.")
    return pages


def _measure(reader: "PdfReader") -> None:
    """Unpacking is quick and parsing is slow, so the size is settled first."""
    from pypdf.generic import IndirectObject, NullObject

    size = 0
    for generation, numbers in list(reader.xref.items()):
        for number in list(numbers):
            size += len(_unpacked(IndirectObject(number, generation, reader)))
            if size > limits.DOCUMENT_BYTES:
                raise Unreadable(_TOO_LARGE)
    if len(reader.pages) > _MOST_PAGES:
        raise Unreadable(f"has more than {_MOST_PAGES:,} pages. Split it up.")
    # Pages can share their contents, which are then parsed once for each.
    size = characters = 0
    for page in reader.pages:
        contents = page.get("/Contents", NullObject()).get_object()
        for part in map(_unpacked, contents if isinstance(contents, list) else [contents]):
            if (size := size + len(part)) > limits.DOCUMENT_BYTES:
                raise Unreadable(_TOO_LARGE)
            characters += sum(len(found[1]) for found in _PLAIN_STRING.finditer(part))
            if characters > limits.DOCUMENT_CHARS:
                raise too_long()


def _unpacked(reference: Any) -> bytes:
    from pypdf.errors import LimitReachedError
    from pypdf.generic import StreamObject

    try:
        found = reference.get_object()
        if not isinstance(found, StreamObject) or found.get("/Subtype") == "/Image":
            return b""
        return b"" if found.get("/Type") == "/EmbeddedFile" else found.get_data()
    except LimitReachedError:
        raise
    except Exception:  # A broken object matters only if a page needs it.
        return b""


def _pages(reader: "PdfReader") -> list[Block]:
    steps = characters = 0

    def count(_operator: bytes, operands: list[Any], *_: Any) -> None:
        nonlocal steps, characters
        steps += 1
        characters += sum(len(operand) for operand in operands if isinstance(operand, str | bytes)) // 2
        if characters > limits.DOCUMENT_CHARS:
            raise too_long()
        if steps > _MOST_STEPS:
            raise Unreadable(f"takes more than {_MOST_STEPS:,} steps to draw. Split it up.")

    pages, length = [], 0
    for number, page in enumerate(reader.pages, 1):
        text = jsontext.well_formed(page.extract_text(visitor_operand_before=count))
        if (length := length + len(text)) > limits.DOCUMENT_CHARS:
            raise too_long()
        pages.append(Block(text.translate(_LIGATURES).strip(), place=f"page {number}"))
    return pages
