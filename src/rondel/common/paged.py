"""A JSON object whose lists come a page at a time, so that it can be sent without ever being whole."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Hashable
from typing import Any, NamedTuple

from rondel.common import heavy, jsontext

Pages = AsyncGenerator[tuple[str, list[Any]]]
"""The name of a list, and its next items. Each list has at least one page, and its pages come together."""


class PagedObject(NamedTuple):
    whose: Hashable
    head: dict[str, Any]  # The other fields, of which there is at least one.
    pages: Pages

    async def whole(self) -> dict[str, Any]:
        found = dict(self.head)
        async with contextlib.aclosing(self.pages):
            async for name, items in self.pages:
                found.setdefault(name, []).extend(items)
        return found

    async def as_bytes(self) -> AsyncGenerator[bytes]:
        yield jsontext.wire(self.head)[:-1]
        current, is_empty = None, True
        async with contextlib.aclosing(self.pages):
            async for name, items in self.pages:
                if name != current:
                    yield (b"]," if current else b",") + jsontext.wire(name) + b":["
                    current, is_empty = name, True
                if items:
                    yield await heavy.run(self.whose, functools.partial(_listed, items, is_empty))
                    is_empty = False
        yield b"]}" if current else b"}"


def _listed(items: list[Any], is_first: bool) -> bytes:
    # One call for each item, because no other thread runs during a call.
    return b",".join([b""] * (not is_first) + [jsontext.wire(item) for item in items])
