"""Turns what a tool returned or raised into text for the model."""

import contextlib
import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from rondel.core.errors import ToolError
from rondel.core.files import File, Output


def split_images(value: Any) -> Output:
    """A tool may return an image, or a list with images in it."""
    if isinstance(value, Output):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    if not (images := [item for item in items if isinstance(item, File)]):
        return Output(value)
    return Output("\n".join(render(item) for item in items if not isinstance(item, File)), images)


def render(value: Any) -> str:
    """Never fails: the tool has had its effect, and the model must hear so."""
    if isinstance(value, str):
        return value
    with contextlib.suppress(Exception):
        return json.dumps(value, ensure_ascii=False, default=_jsonable)
    with contextlib.suppress(Exception):
        return json.dumps(_jsonable(value), ensure_ascii=False)
    return _text_of(value)


def _jsonable(value: Any) -> Any:
    if isinstance(value, File):
        return f"<{value.media_type}, {len(value.data):,} bytes>"
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"<{len(value):,} bytes of binary data>"
    if isinstance(value, Mapping | sqlite3.Row) and not isinstance(value, dict):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return value.tolist()
    return to_jsonable_python(value, fallback=_text_of)


def describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    message = _text_of(error)
    if isinstance(error, ToolError) and message:
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def in_part(text: str, shown: int | None) -> str:
    """The start and the end of an oversized result, since logs and tracebacks end on what matters."""
    if shown is None or len(text) <= shown:
        return text
    tail = shown // 4
    note = f"[{len(text) - shown:,} of this result's {len(text):,} characters are left out here.]"
    return f"{text[: shown - tail]}\n{note}\n{text[len(text) - tail :]}"
