"""Turns what a tool returned or raised into text for the model."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any

from rondel.common import limits
from rondel.common.errors import ToolError
from rondel.core.files import File, Output, image_type
from rondel.core.waits.pauses import Deferred
from rondel.tools.plain import Flattener
from rondel.tools.tables import Table

_SMALL_VALUES = 200
_SMALL_CHARS = 100_000
_BATCH_ROWS = 500


def rendered(value: Any, wanted: Callable[[], bool]) -> Output:
    """A result as text, and the files that it is or holds. This may block, and may raise anything.

    An image is for the model to look at. Any other file is for the person.
    """
    if type(value) is str:
        return Output(value)
    if isinstance(value, Output):
        return value._replace(value=_render(value.value, Flattener(wanted)))
    items, flattener = value if isinstance(value, list | tuple) else [value], Flattener(wanted)
    if listed := [item for item in items if isinstance(item, File)]:
        text = "\n".join(_render(item, flattener) for item in items if not isinstance(item, File))
    else:
        text = _render(value, flattener)
    files = [*listed, *flattener.files]
    images = [file for file in files if image_type(file.data)]
    others = [file for file in files if not image_type(file.data)]
    return Output(text, images, files=others)


def _render(value: Any, flattener: Flattener) -> str:
    plain = flattener.plain(value)
    text = str(plain) if isinstance(value, str) else json.dumps(plain, ensure_ascii=False)
    return (
        f"{text}\n[The result is too large to read whole. The rest is left out.]" if flattener.cut else text
    )


def is_small(value: Any) -> bool:
    """Whether it is so little plain data that rendering it costs less than a thread would."""
    if isinstance(value, Output):
        value = value.value
    if type(value) in (str, Deferred):
        return True
    found = [value]
    for one in found:
        if type(one) in (list, tuple, dict):
            if len(found) + len(one) > _SMALL_VALUES:
                return False
            found += [*one, *one.values()] if type(one) is dict else one
        elif type(one) not in (str, int, float, bool, type(None)):
            return False
    return sum(len(one) for one in found if type(one) is str) < _SMALL_CHARS


def is_async_only(value: Any) -> bool:
    return isinstance(value, AsyncIterable) and not isinstance(value, Iterable)


async def read_on_loop(value: Any) -> Any:
    """Reads what no other thread may: an async iterator, or a SQLite cursor that an async tool opened."""
    rows: list[Any] = []
    if isinstance(value, sqlite3.Cursor) and value.description:
        while len(rows) <= limits.RESULT_VALUES and (batch := value.fetchmany(_BATCH_ROWS)):
            rows += batch
            await asyncio.sleep(0)
        return Table([column[0] for column in value.description], rows)
    if not is_async_only(value):
        return value
    async for row in value:
        rows.append(row)
        if len(rows) > limits.RESULT_VALUES:
            break
        if len(rows) % _BATCH_ROWS == 0:
            await asyncio.sleep(0)
    if isinstance(description := getattr(value, "description", None), list | tuple):  # An async cursor.
        return Table([column[0] for column in description], rows)
    return rows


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


def in_part(text: str, shown: int | None, hint: Callable[[int], str] = lambda offset: "") -> str:
    """The start and the end of an oversized result, since logs and tracebacks end on what matters."""
    if shown is None or len(text) <= shown:
        return text
    tail = shown // 4
    gap = f"{len(text) - shown:,} of this result's {len(text):,} characters are left out here."
    note = f"[{gap}{hint(shown - tail)}]"
    return f"{text[: shown - tail]}\n{note}\n{text[len(text) - tail :]}"
