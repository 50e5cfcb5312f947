"""What a model is shown of a response's body."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

from rondel.builtin.http.exchange import Response
from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError, ToolError
from rondel.common.secrets import Secrets
from rondel.common.sharing.processes import Caller
from rondel.core.files import File, Output, image_type
from rondel.reading import decode

T = TypeVar("T")

SECONDS_TO_READ = 120
# With its escapes and the rest of the result, a part fits an agent's default `max_result_chars`.
PART_CHARS = 15_000

_TEXT = re.compile(r"^text/|[/+](json|xml|yaml|javascript|x-ndjson|x-www-form-urlencoded)$")
_HTML = ("text/html", "application/xhtml+xml")
_UNLABELLED = "application/octet-stream"
_DOCUMENT = re.compile(r"/(pdf|rtf|rfc822|vnd\.(ms-excel|openxmlformats|oasis\.opendocument).*)$")


def part_of(text: str, offset: int) -> dict[str, Any]:
    """One part of a long text. It ends with a line where it can."""
    end = offset + PART_CHARS
    if end >= len(text):
        return {"text": text[offset:]} | ({"total_chars": len(text)} if offset else {})
    end = text.rfind("\n", end - PART_CHARS // 10, end) + 1 or end
    return {"total_chars": len(text), "next_offset": end, "text": text[offset:end]}


def is_document(media_type: str) -> bool:
    return bool(_DOCUMENT.search(media_type))


async def document(body: bytes, media_type: str, caller: Caller) -> tuple[str, list[File]]:
    """Its text, and its scanned pages as images. Raises ToolError."""
    from rondel.documents import kinds

    most = limits.IMAGES_PER_RESULT
    text, unread = await _parsed(kinds.shown, body, caller, media_type=media_type, images=most)
    return text, [File(part.image, "image/jpeg", name=part.place) for part in unread if part.image]


async def present(
    response: Response, *, url: str, secrets: Secrets, offset: int | None, caller: Caller
) -> Output:
    """Without an `offset` the text is given whole."""
    from rondel.documents import kinds

    body, media_type, images = response.body, response.media_type, list[File]()
    if not body:
        return Output({})
    if (kind := image_type(body)) and len(body) <= limits.IMAGE_BYTES:
        return Output({"image": f"{kind}, {len(body):,} bytes"}, images=[File(body, kind)])
    binary = {"binary": f"{media_type}, {len(body):,} bytes, not shown"}
    try:
        if kinds.binary_kind(body) or is_document(media_type):
            text, images = await document(body, media_type, caller)
        elif _TEXT.search(media_type) or media_type == _UNLABELLED:
            # Secrets are redacted first, since escaping or cutting would stop them from matching.
            text = await asyncio.to_thread(lambda: secrets.redact(decode(body, response.charset)))
            if media_type == _UNLABELLED and "\x00" in text:
                return Output(binary)
            if media_type in _HTML:
                text, _ = await _parsed(kinds.shown, text.encode(), caller, media_type=media_type, url=url)
        else:
            return Output(binary)
    except ToolError as error:
        # The request itself has been answered, and the model must learn its status.
        return Output(binary | {"note": secrets.redact(str(error))})
    shown = await asyncio.to_thread(_shown, text, media_type, secrets, offset)
    return Output(shown, images=() if offset else images)


async def _parsed(reader: Callable[..., T], body: bytes, caller: Caller, **options: Any) -> T:
    from rondel.documents import parse

    try:
        async with asyncio.timeout(SECONDS_TO_READ):
            return await parse(reader, body, "The response", caller, **options)
    except ConfigError as error:
        raise ToolError(str(error)) from None
    except OSError as error:
        raise ToolError(f"The response was not read: {error.strerror or 'it took too long'}.") from None


def _shown(text: str, media_type: str, secrets: Secrets, offset: int | None) -> dict[str, Any]:
    text = secrets.redact(text)
    if media_type.endswith("json"):
        with contextlib.suppress(ValueError):
            value = jsontext.parse(text)
            compact = jsontext.dumps(value)
            text = secrets.redact(compact)
            if text == compact and (offset is None or (offset == 0 and len(text) <= PART_CHARS)):
                return {"json": value}
    return {"text": text} if offset is None else part_of(text, offset)
