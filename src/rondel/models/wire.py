"""What the three wire formats have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rondel.core import jsontext, limits
from rondel.core.messages import Call, Exchange, Message, Opaque, Part, Pin, Reply, Stop, Text
from rondel.core.money import Tokens
from rondel.models.failure import ModelFailure
from rondel.models.providers import Target
from rondel.models.sse import EventStream

Json = dict[str, Any]
OnText = Callable[[str], None]

# What reading a reply of the wrong shape raises.
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


class Received(NamedTuple):
    reply: Reply
    tokens: Tokens | None
    usage: Json | None = None  # As the provider put it.


class Reader(ABC):
    """Builds one reply from a response's bytes, whether they are an event stream or one JSON value."""

    def __init__(self, model: str, on_text: OnText) -> None:
        self.model = model
        self.on_text = on_text
        self.stop: Stop = "end"
        self.usage: Json | None = None
        self.complete = False  # The provider has said that the reply is whole.
        self.over = False  # It has said that nothing more will come.
        self._size = 0
        self._stream: EventStream | None = None
        self._whole = bytearray()

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, body: Json) -> None: ...

    @abstractmethod
    def parts(self) -> list[Part]: ...

    @abstractmethod
    def count(self, usage: Json) -> Tokens: ...

    def done(self) -> None:
        """The stream said `[DONE]`."""
        self.over = True

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > limits.REPLY_BYTES:
            raise ModelFailure(f"The reply went past {limits.REPLY_BYTES:,} bytes.", "rejected")
        if self._stream is None:
            # Content types are often wrong, and some servers answer a request for a stream in one piece.
            undecided = len(self._whole) < 4096
            self._whole += chunk
            if not undecided or self._whole.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{[":
                return
            self._stream, chunk = EventStream(), bytes(self._whole)
        try:
            for data in self._stream.feed(chunk):
                self._data(data)
        except _MISSHAPEN as error:
            raise _unreadable(error) from None

    def finish(self) -> Received:
        try:
            if self._stream is not None:
                self._tail(self._stream.close())
            elif self._whole.strip():
                self.whole(json.loads(self._whole.decode("utf-8-sig", "replace")))
            if not self.complete:
                raise ModelFailure("The reply stopped before its end.")
            parts = tuple(_checked(self.parts()))
        except _MISSHAPEN as error:
            raise _unreadable(error) from None
        return Received(Reply(self.model, parts, self.stop), self.tokens(), self.usage)

    def tokens(self) -> Tokens | None:
        """None unless the counts can be believed: no request has zero input."""
        try:
            tokens = self.count(self.usage or {})
        except _MISSHAPEN:
            return None
        sane = all(type(count) is int and 0 <= count < 10**10 for count in tokens)
        return tokens if sane and tokens.input else None

    def say(self, text: str) -> str:
        if not isinstance(text, str):
            raise TypeError("its text is not a string")
        if text:
            self.on_text(text)
        return text

    def _data(self, data: bytes) -> None:
        if self.over or not data:
            return
        if data.startswith(b"[DONE]"):
            self.done()
        else:
            self.event(json.loads(data.decode("utf-8", "replace")))

    def _tail(self, events: list[bytes]) -> None:
        for data in events:
            try:
                self._data(data)
            except json.JSONDecodeError:
                return  # Cut in mid-event. Whether the reply was complete by then is judged next.


def _unreadable(error: Exception) -> ModelFailure:
    return ModelFailure(f"The reply is not in this API's format ({type(error).__name__}: {error}).")


def _checked(parts: list[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Call) and not all(isinstance(field, str) for field in (part.id, part.name)):
            raise TypeError("a call's id or name is not a string")
        if not isinstance(part, Opaque) or part.extra:
            yield part


def arguments_text(arguments: Any) -> str:
    """Some servers send parsed JSON where a string belongs."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return jsontext.dumps(arguments)


class Wire(ABC):
    """One provider's way of writing a request."""

    path: str
    messages_key = "messages"
    limit_key = "max_tokens"
    reader: type[Reader]
    # The most tokens that a provider's own preamble adds to a request, without tools and with them.
    framing = (128, 384)

    def __init__(self, target: Target) -> None:
        self.target = target

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.target.api_key}"} if self.target.api_key else {}

    @abstractmethod
    def settings(self, pin: Pin, *, tools_off: bool, native_schema: bool) -> Json:
        """All of a request but its messages and its output limit."""

    def opening(self, pin: Pin) -> list[Json]:
        """Messages that come before the conversation."""
        return []

    @abstractmethod
    def exchange(self, parts: list[Part], results: list[tuple[str, str, bool]]) -> list[Json]:
        """A reply, then the id, text and failure of each result."""

    def encode(self, message: Message) -> list[Json]:
        if not isinstance(message, Exchange):
            return [{"role": "user", "content": message.text}]
        own = message.reply.model == self.target.model.name
        reply = message.reply if own else message.reply.bare()
        results = iter(message.results)
        parts: list[Part] = []
        answered = []
        for part in reply.parts:
            if isinstance(part, Call):
                result = next(results)
                part = _replayable(part, part.id if own and part.id else result.id)
                answered.append((part.id, result.text or "(no output)", result.failed))
            if not isinstance(part, Text) or part.text.strip():
                parts.append(part)
        # Reasoning must be followed by what it led to, and an empty turn is refused.
        if all(isinstance(part, Opaque) for part in parts):
            return []
        return self.exchange(parts, answered)


def _replayable(call: Call, wire_id: str) -> Call:
    """A provider refuses a history that holds a call which it could not have run."""
    legal = (
        letter if letter.isascii() and (letter.isalnum() or letter == "-") else "_" for letter in call.name
    )
    arguments = call.arguments if call.parsed_or_empty() else "{}"
    return Call(wire_id, "".join(legal)[:64] or "unnamed", arguments, call.extra)
