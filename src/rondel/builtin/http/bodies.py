"""What a model is shown of a response's body."""

import codecs
import contextlib
import re
from typing import Any

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets
from rondel.core.files import File, Output, image_type
from rondel.reading import decode

# With its escapes and the rest of the result, a part fits an agent's default `max_result_chars`.
PART_CHARS = 15_000

_TEXT = re.compile(r"^text/|[/+](json|xml|yaml|javascript|x-ndjson|x-www-form-urlencoded)$")
_HTML = ("text/html", "application/xhtml+xml")
_UNLABELLED = "application/octet-stream"
_META_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.I)
# Servers say the first two of pages that are UTF-8 or Windows-1252. The rest are Python's, not the web's.
_IGNORED_CHARSETS = ("ascii", "iso8859-1", "idna", "punycode", "unicode-escape", "raw-unicode-escape")


def part_of(text: str, offset: int) -> dict[str, Any]:
    """One part of a long text. It ends with a line where it can."""
    end = offset + PART_CHARS
    if end >= len(text):
        return {"text": text[offset:]} | ({"total_chars": len(text)} if offset else {})
    end = text.rfind("\n", end - PART_CHARS // 10, end) + 1 or end
    return {"total_chars": len(text), "next_offset": end, "text": text[offset:end]}


def present(
    body: bytes, media_type: str, charset: str | None, *, url: str, secrets: Secrets, offset: int | None
) -> Output:
    """Slow on a large page, so call it in a thread. Without an `offset` the text is given whole."""
    if not body:
        return Output({})
    if (kind := image_type(body)) and len(body) <= limits.IMAGE_BYTES:
        return Output({"image": f"{kind}, {len(body):,} bytes"}, images=[File(body, kind)])
    if not _TEXT.search(media_type) and not (media_type == _UNLABELLED and _is_plain(body)):
        return Output({"binary": f"{media_type}, {len(body):,} bytes, not shown"})

    # Secrets are redacted first, since escaping or cutting would stop them from matching.
    text = secrets.redact(_text(body, charset))
    if media_type in _HTML:
        from rondel.documents.html import readable

        text = secrets.redact(readable(text, url))
    elif media_type.endswith("json"):
        with contextlib.suppress(ValueError):
            value = jsontext.parse(text)
            compact = jsontext.dumps(value)
            text = secrets.redact(compact)
            if text == compact and (offset is None or (offset == 0 and len(text) <= PART_CHARS)):
                return Output({"json": value})
    return Output({"text": text} if offset is None else part_of(text, offset))


def _is_plain(body: bytes) -> bool:
    start = body[:4000]
    return b"\0" not in start and "\ufffd" not in start.decode("utf-8", "replace")[:-1]


def _text(body: bytes, charset: str | None) -> str:
    if not charset and (declared := _META_CHARSET.search(body[:2000])):
        charset = declared[1].decode()
    with contextlib.suppress(LookupError, ValueError):
        if charset and codecs.lookup(charset).name not in _IGNORED_CHARSETS:
            return body.decode(charset).lstrip("\ufeff")
    try:
        return decode(body, "The response")
    except ConfigError:
        return body.decode("utf-8", "replace")
