"""A request's body as JSON, within limits that keep one caller from holding up the others."""

import asyncio
from typing import Any

from starlette.requests import Request

from rondel.common import jsontext
from rondel.server.answers import Problem

_PARSED_IN_PLACE = 64_000
# Parsing holds the interpreter's lock, even in a thread, and its time goes by values more than by bytes.
_JSON_VALUES = 200_000


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def require_json(request: Request) -> None:
    """No form on another site can send such a type."""
    kind = media_type_of(request)
    if not (kind == "application/json" or kind.endswith("+json")):
        raise Problem(415, "Send JSON, with the header `Content-Type: application/json`.")


async def parsed(body: bytes) -> Any:
    return _parse(body) if len(body) <= _PARSED_IN_PLACE else await asyncio.to_thread(_parse, body)


def _parse(body: bytes) -> Any:
    if _marks(body) > _JSON_VALUES and _marks(_outside_strings(body)) > _JSON_VALUES:
        raise Problem(413, f"The body holds more than {_JSON_VALUES:,} JSON values.")
    try:
        return jsontext.parse(body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Problem(422, "The body is not UTF-8.") from None
    except ValueError as error:
        raise Problem(422, f"The body is not valid JSON: {error}.") from None


def _marks(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _outside_strings(body: bytes) -> bytes:
    # Past the last split, whatever is left counts as outside. By then there are too many strings anyway.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * _JSON_VALUES + 4)
    return b"".join(pieces[::2])
