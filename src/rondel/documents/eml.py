"""An e-mail: its headers, its body and its attachments."""

import email.policy
from collections.abc import Iterator
from typing import Any

from rondel.common import jsontext, limits
from rondel.core.files import image_type
from rondel.documents import html, kinds, prose
from rondel.documents.blocks import Block
from rondel.reading.text import Unreadable, plain_text


def read(data: bytes, images: int) -> Iterator[Block]:
    mail: Any = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    headers = (f"{name}: {mail[name]}" for name in ("From", "To", "Cc", "Date", "Subject") if mail[name])
    yield from (Block(jsontext.well_formed("\n".join(headers))), *_parts(mail, images))


def _parts(part: Any, images: int) -> Iterator[Block]:
    kind, name = part.get_content_type(), jsontext.well_formed(part.get_filename() or "")
    if kind.startswith("multipart/"):
        # Alternatives say the same, and the last is the richest: it has the tables.
        body = kind == "multipart/alternative" and part.get_body(("related", "html", "plain"))
        yield from (block for one in ([body] if body else part.iter_parts()) for block in _parts(one, images))
        return
    data = part.get_payload(0).as_bytes() if part.is_multipart() else part.get_payload(decode=True)
    place = f"attachment {name or kind}"
    try:
        if kind in ("text/plain", "text/html") and not name:
            text = plain_text(data, part.get_content_charset())
            yield from html.read(text) if kind == "text/html" else prose.read_text(text)
        elif not image_type(data):
            for block in kinds.read(data, name, kind, images):
                yield block._replace(place=f"{place}, {block.place}".removesuffix(", "))
        elif not part["Content-ID"] or part.is_attachment():  # Not a logo in the body.
            image = data if images and len(data) <= limits.IMAGE_BYTES else b""
            yield Block("(This is an image.)", place=place, unread=True, image=image)
    except Unreadable as problem:
        yield Block(f"(This {problem})", place=place, unread=True)
