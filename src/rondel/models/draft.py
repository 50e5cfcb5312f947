"""One run's request to one model. Each message is encoded once, so a request is the last one plus a tail."""

import re
from collections.abc import Iterable
from typing import Any

from rondel.common import jsontext
from rondel.core.messages import Message, Preamble, images_in, without_images
from rondel.models.wires.wire import Json, Wire

# The most tokens that one image is taken to cost.
IMAGE_ALLOWANCE = 12_000


class RequestPrefix:
    """The static part of the requests for one preamble, in each of its forms. Runs share it."""

    def __init__(self, wire: Wire, preamble: Preamble) -> None:
        self.wire = wire
        self.preamble = preamble
        self.opening = _encode(wire.opening(preamble))
        self.schema_size = 0 if preamble.schema is None else len(jsontext.wire(preamble.schema))
        self._forms: dict[tuple[bool, bool], bytes] = {}

    def form(self, *, tools_off: bool, native_schema: bool) -> bytes:
        """A JSON object that lacks its closing brace."""
        key = (tools_off, native_schema)
        if key not in self._forms:
            model = self.wire.target.model
            settings = self.wire.settings(self.preamble, tools_off=tools_off, native_schema=native_schema)
            body = _merged({"model": model.id or model.name, "stream": True, **settings}, model.options)
            self._forms[key] = jsontext.wire(body)[:-1]
        return self._forms[key]


class Draft:
    def __init__(self, prefix: RequestPrefix, *, sees: bool) -> None:
        self.preamble = prefix.preamble
        self.sees = sees
        self.has_images = self.lacks_images = False
        self.sizes: list[int] = []  # Of each message: its bytes, with an allowance in place of each image.
        self.size = len(prefix.form(tools_off=False, native_schema=False)) + len(prefix.opening)
        self.schema_size = prefix.schema_size
        self._prefix = prefix
        self._pieces = [prefix.opening] if prefix.opening else []

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            images = images_in(message)
            piece = _encode(self._prefix.wire.encode(without_images(message) if images else message))
            size = len(piece)
            if images and self.sees:
                piece, size = _encode(self._prefix.wire.encode(message)), size + images * IMAGE_ALLOWANCE
                self.has_images = True
            self.lacks_images |= bool(images) and not self.sees
            if piece:
                self._pieces.append(piece)
            self.sizes.append(size)
            self.size += size + 1

    def body(self, limit: int, *, tools_off: bool = False, native_schema: bool = True) -> bytes:
        wire = self._prefix.wire
        head = self._prefix.form(tools_off=tools_off, native_schema=native_schema)
        keys = f',"{wire.limit_key}":{limit},"{wire.messages_key}":['.encode()
        return b"".join((head, keys, b",".join(self._pieces), b"]}"))


def limit_in(body: bytes, wire: Wire) -> int:
    """The output limit that `Draft.body` wrote."""
    found = re.search(f',"{wire.limit_key}":([0-9]+),"{wire.messages_key}":\\['.encode(), body)
    assert found is not None
    return int(found[1])


def _encode(items: list[Json]) -> bytes:
    return jsontext.wire(items)[1:-1]


def _merged(body: Json, options: Json) -> Json:
    """The user's options win, table by table. One that is set to None is left out."""
    merged: dict[str, Any] = dict(body)
    for key, value in options.items():
        both_tables = isinstance(value, dict) and isinstance(body.get(key), dict)
        merged[key] = _merged(body[key], value) if both_tables else value
        if value is None:
            del merged[key]
    return merged
