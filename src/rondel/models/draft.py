"""One run's request to one model. Each message is encoded once, so a request is the last one plus a tail."""

from collections.abc import Iterable
from typing import Any

from rondel.common import jsontext
from rondel.core.calls.messages import Message, Preamble, images_in, without_images
from rondel.core.entries import Json
from rondel.models.wires.portable import with_portable_tools
from rondel.models.wires.wire import Wire

# The most tokens that one image is taken to cost.
IMAGE_ALLOWANCE = 12_000
_WORTH_LEARNING = 4_096  # In bytes.
# A lower count than this is not believed. The server may have cut the prompt, or left out its cache.
_MOST_BYTES_PER_TOKEN = 6


class RequestPrefix:
    """The static part of the requests for one preamble, in each of its forms. Runs share it."""

    def __init__(self, wire: Wire, preamble: Preamble) -> None:
        self.wire = wire
        self.preamble = preamble
        self.opening = _encode(wire.opening(preamble))
        self.schema_size = 0 if preamble.schema is None else len(jsontext.wire(preamble.schema))
        # Gateways and clouds pass Anthropic's rule for names on.
        plain_names = wire.plain_names or "claude" in wire.target.model.id.lower()
        self._sent = with_portable_tools(preamble, plain_names=plain_names)
        self.most_tokens: int | None = None  # The fewest that the model has counted in a request with it.
        self._forms: dict[tuple[bool, bool], bytes] = {}

    def form(self, *, tools_off: bool, native_schema: bool) -> bytes:
        """A request up to the number of its output limit."""
        key = (tools_off, native_schema)
        if key not in self._forms:
            wire = self.wire
            settings = wire.settings(self._sent, tools_off=tools_off, native_schema=native_schema)
            body = _merged(_merged(wire.head() | settings, wire.tuning()), wire.options())
            if wire.limit_table:
                body[wire.limit_table] = body.pop(wire.limit_table, {}) | {wire.limit_key: 0}
            else:
                body[wire.limit_key] = 0
            self._forms[key] = jsontext.wire(body).rstrip(b"}").removesuffix(b"0")
        return self._forms[key]


class Draft:
    def __init__(self, prefix: RequestPrefix, *, sees: bool) -> None:
        self.preamble = prefix.preamble
        self.sees = sees
        self.has_images = self.lacks_images = False
        self.sizes: list[int] = []  # Of each message: its bytes, with an allowance in place of each image.
        self.size = len(prefix.form(tools_off=False, native_schema=False)) + len(prefix.opening)
        self.static_size = self.size
        self.schema_size = prefix.schema_size
        self._prefix = prefix
        self._pieces = [prefix.opening] if prefix.opening else []
        self._role: str | None = None  # Of the last message on the wire.

    @property
    def spared(self) -> int:
        """How many fewer tokens than bytes the static part is known to be."""
        known = self._prefix.most_tokens
        return 0 if known is None else max(0, self.static_size - known)

    def counted(self, tokens: int) -> None:
        """The static part is no more tokens than any request that held it, so other runs reserve less."""
        if self.static_size >= _WORTH_LEARNING and tokens * _MOST_BYTES_PER_TOKEN >= self.size:
            self._prefix.most_tokens = min(tokens, self._prefix.most_tokens or tokens)

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            images = images_in(message)
            before = self._role
            piece = self._encoded(without_images(message) if images else message, before)
            size = len(piece)
            if images and self.sees:
                piece, size = self._encoded(message, before), size + images * IMAGE_ALLOWANCE
                self.has_images = True
            self.lacks_images |= bool(images) and not self.sees
            if piece:
                self._pieces.append(piece)
            self.sizes.append(size)
            self.size += size + 1

    def _encoded(self, message: Message, after: str | None) -> bytes:
        wire = self._prefix.wire
        if not (items := wire.encode(message)):
            return b""
        self._role = items[-1].get("role")
        return _encode([*wire.between(after, items[0].get("role")), *items])

    def can_enforce_schema(self, *, tools_off: bool = False) -> bool:
        """Whether `native_schema` makes any difference to the body."""
        form = self._prefix.form
        return form(tools_off=tools_off, native_schema=True) != form(tools_off=tools_off, native_schema=False)

    def body(self, limit: int, *, tools_off: bool = False, native_schema: bool = True) -> bytes:
        wire = self._prefix.wire
        head = self._prefix.form(tools_off=tools_off, native_schema=native_schema)
        keys = f'{limit}{"}" if wire.limit_table else ""},"{wire.messages_key}":['.encode()
        can_call = bool(self.preamble.tools) and not tools_off
        pieces = wire.closing(self._pieces, can_call=can_call, tools_off=tools_off)
        return b"".join((head, keys, b",".join(pieces), b"]}"))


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
