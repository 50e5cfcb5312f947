"""Builds a reply from the bytes of a response. Each wire format has a subclass."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from rondel.common import jsontext, limits
from rondel.core.calls.messages import Call, Part, Reply, Stop, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.models import failure
from rondel.models.failure import ModelFailure
from rondel.models.sizes import DEFAULT_OUTPUT, MOST_OUTPUT
from rondel.models.wires import think
from rondel.models.wires.sse import EventStream, SseEvent

OnText = Callable[[str], None]

# What reading a reply of the wrong shape raises.
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
_BLANK = b"\xef\xbb\xbf \t\r\n"
_SSE_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")
# For each token of the output limit. Some servers stream letter by letter, or leave reasoning uncounted.
_MOST_CHARS, _MOST_LINES = 64, 16
_STOPPED = "The reply stopped before its end. Try again, or add a fallback model."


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
        self.begun = False  # The model has started work, which may be billed.
        self.complete = False  # The provider has said that the reply is whole.
        self.over = False  # The provider has said that nothing more will come.
        self._size = self._chars = self._lines = self._events = 0
        self._tokens = MOST_OUTPUT
        self._think = think.ThinkFilter()
        self._stream: EventStream | None = None
        self._whole = bytearray()  # Of a stream, only the start.
        self._heard = False
        self._said = False
        self._unsaid: list[str] = []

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

    def stream_for(self, start: bytes) -> EventStream:
        return EventStream()

    @property
    def progress(self) -> int:
        """Grows as the reply comes."""
        return self._chars + self._size * self.begun

    def expect(self, output_limit: int) -> None:
        """A reply that is far longer than its limit allows is then refused."""
        self._tokens = max(output_limit, DEFAULT_OUTPUT)

    def _measure(self, chunk: bytes) -> None:
        """Refuses a reply that does not stop."""
        self._size += len(chunk)
        self._lines += chunk.count(b"\n") or chunk.count(b"\r")
        if self._size > limits.REPLY_BYTES:
            raise ModelFailure(f"The reply went past {limits.REPLY_BYTES:,} bytes.", "rejected")
        if max(self._lines, 2 * self._events) > self._tokens * _MOST_LINES:
            raise _endless()

    def feed(self, chunk: bytes) -> None:
        self._measure(chunk)
        # Content types are often wrong, and some servers answer a request for a stream in one piece.
        if not self._whole:
            chunk = chunk.lstrip(_BLANK)
            if chunk and not chunk.startswith((b"{", b"[")):
                self._stream = self.stream_for(chunk)
        if self._stream is None:
            self._whole += chunk
            return
        if len(self._whole) < failure.PAGE_BYTES and not self._heard:
            self._whole += chunk
        try:
            for event in self._stream.feed(chunk):
                self._take(*event)
        except _MISSHAPEN as error:
            raise _unreadable(error) from None
        finally:
            self._pass_on()

    def finish(self) -> Received:
        try:
            if self._stream is not None:
                self._tail(self._stream.close())
            elif self._whole:
                self._in_one_piece()
            if not self.complete:
                raise ModelFailure(_STOPPED)
            parts = list(_checked(self.parts()))
        except _MISSHAPEN as error:
            raise _unreadable(error) from None
        if not self._said and self.stop != "refused":
            self.say("".join(part.text for part in parts if isinstance(part, Text)))
        self._pass_on()
        if held := self._think.close():
            self.on_text(held)
        reply = Reply(self.model, tuple(think.set_apart(parts)), self.stop)
        return Received(reply, self.tokens(), self.usage if _is_plain(self.usage) else None)

    def failed_with(self, event: Any) -> ModelFailure:
        """For an error that comes with status 200. A rejection before any work costs nothing there either."""
        failed = failure.from_stream(event)
        # Counts that come before the end may be a running total.
        failed.tokens = self.tokens() if self.complete else None
        failed.billed = self.begun or bool(self.usage) or not 400 <= (failed.status or 0) < 500
        return failed

    def broken_off(self, reason: str | None) -> ModelFailure:
        """For a reply that the provider ended for a reason of its own, and that is worth another try."""
        return ModelFailure(f"The reply ended with {reason!r}.", tokens=self.tokens())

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
        self._chars += len(text)
        if self._chars > self._tokens * _MOST_CHARS:
            raise _endless()
        self._unsaid.append(text)
        self._said = self._said or bool(text)
        return text

    def _pass_on(self) -> None:
        """Tokens that came in one read go on as one piece, so a busy process does less for each."""
        text = "".join(self._unsaid)
        self._unsaid.clear()
        if not text.isascii():
            # Servers that count in UTF-16 can cut a character in two.
            if "\ud800" <= text[-1] <= "\udbff":
                self._unsaid.append(text[-1])
                text = text[:-1]
            text = jsontext.join_pairs(text)
        if text and (text := self._think.feed(text)):
            self.on_text(text)

    def _take(self, name: bytes, data: bytes) -> None:
        self._heard = True
        self._events += 1
        if self.over or not data or data.isspace():
            return
        if name == b"error":
            raise self.failed_with(failure.read_body(data))
        if data.startswith(b"[DONE]"):
            self.done()
        else:
            self.event(_parsed(data))

    def _tail(self, events: list[SseEvent]) -> None:
        for event in events:
            try:
                self._take(*event)
            except json.JSONDecodeError:
                return  # Cut in mid-event. Whether the reply was complete by then is judged next.
        start = bytes(self._whole[:6])
        if not self._heard and not any(field.startswith(start[: len(field)]) for field in _SSE_FIELDS):
            raise self._not_the_api()

    def _in_one_piece(self) -> None:
        try:
            self.whole(json.loads(self._whole.decode("utf-8", "replace")))
        except json.JSONDecodeError:
            raise ModelFailure(_STOPPED) from None
        except _MISSHAPEN:
            raise self._not_the_api() from None

    def _not_the_api(self) -> ModelFailure:
        """Such as a login page, which a retry would only fetch again."""
        return ModelFailure(failure.page_text(bytes(self._whole)), "rejected", status=200)


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # The quick parser refuses broken UTF-8 and half a surrogate pair.
        return json.loads(data.decode("utf-8", "replace"))


def _endless() -> ModelFailure:
    return ModelFailure("The reply went on far past its output limit, and was given up.", "rejected")


def _unreadable(error: Exception) -> ModelFailure:
    return ModelFailure(
        f"The reply is not in this API's format ({type(error).__name__}: {error}). "
        "Check that the server at base_url speaks the API that the model's name gives."
    )


def _checked(parts: list[Part]) -> Iterator[Part]:
    """Whatever passes can be journaled and sent back."""
    for part in parts:
        if part.extra and not _is_plain(part.extra):
            raise ValueError("a field is not finite, or is nested too deeply")
        if isinstance(part, Text):
            yield Text(_string(part.text), part.extra)
        elif isinstance(part, Call):
            yield Call(_string(part.id), _string(part.name), _string(part.arguments), part.extra)
        elif part.extra:
            yield part


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} where a string belongs")
    return jsontext.join_pairs(value)


def _is_plain(value: Any) -> bool:
    return isinstance(value, dict) and jsontext.is_strict(value)


def arguments_text(arguments: Any) -> str:
    """Some servers send parsed JSON where a string belongs."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return jsontext.dumps(arguments)


def cache_writes(details: Json) -> tuple[int, int]:
    """From OpenAI's details of the input: all the tokens written, and those of them kept for 12 hours."""
    lifetimes = details.get("cache_write_tokens_details") or {}
    return details.get("cache_write_tokens") or 0, lifetimes.get("ttl_12h_tokens") or 0
