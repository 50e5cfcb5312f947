"""Writes a request. Each wire format has a subclass."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit, urlunsplit

from rondel.core.calls.messages import Call, Exchange, Message, Opaque, Part, Preamble, Result, Text
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.credentials import Token
from rondel.models.providers import Target
from rondel.models.wires import think
from rondel.models.wires.reader import Reader

ABOUT_IMAGES = "The images from those results:"
FILLER = "Go on."  # A turn that is there only because an API demands one.
CACHED = {"type": "ephemeral"}  # Anthropic's mark for the cache, which gateways and clouds take too.
# Google's documented stand-in for the signature of a call that another model made.
UNSIGNED = "skip_thought_signature_validator"

_NOT_IN_A_NAME = re.compile("[^A-Za-z0-9_-]")


def encoded(image: File) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: File) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


class Wire(ABC):
    """One provider's way of writing a request."""

    path: str
    messages_key = "messages"
    limit_key = "max_tokens"
    limit_table: str | None = None  # The table that holds the limit, where the request itself does not.
    reader: type[Reader]
    # The most tokens that a provider's own preamble adds to a request, without tools and with them.
    framing = (128, 384)
    plain_names = False  # Whether the name of a tool's parameter is held to ASCII letters, digits and "_.-".

    def __init__(self, target: Target) -> None:
        self.target = target

    def address(self) -> str:
        return self.beside(self.path)

    def free_address(self) -> str:
        """Where a GET tries the key and costs nothing."""
        return self.beside("/v1/models" if self.path.startswith("/v1/") else "/models")

    def may_refuse_key(self, status: int, headers: Mapping[str, str]) -> bool:
        """Other answers from there prove little: many servers have no such list, or let few keys read it."""
        return status in (400, 401)

    def beside(self, path: str) -> str:
        base = urlsplit(self.target.base_url)
        root = base.path.rstrip("/").removesuffix(self.path)
        root = root.removesuffix("/v1") if self.path.startswith("/v1/") else root
        return urlunsplit(base._replace(path=root + path))

    def headers(self) -> dict[str, str]:
        return self.headers_with(self.target.api_key)

    def headers_with(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def authorize(self, method: str, url: str, body: bytes, token: Token) -> tuple[str, dict[str, str]]:
        """The address and the headers of one request, for a target that has `credentials`."""
        return url, self.headers_with(token.value)

    def head(self) -> Json:
        """What names the model and asks for a stream, where the address does not."""
        return {"model": self.target.model.id or self.target.model.name, "stream": True}

    def tuning(self) -> Json:
        """The model's `reasoning` and `temperature`, in this API's words."""
        return {}

    def options(self) -> Json:
        return self.target.model.options

    def between(self, role: str | None, next_role: str | None) -> list[Json]:
        """What must part two messages that this API does not take in a row."""
        return []

    def closing(self, pieces: list[bytes], *, can_call: bool, tools_off: bool) -> list[bytes]:
        """A last change to a request's encoded messages, such as a mark for the cache on the newest."""
        return pieces

    @abstractmethod
    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        """All of a request but its messages and its output limit."""

    def opening(self, preamble: Preamble) -> list[Json]:
        """Messages that come before the conversation."""
        return []

    @abstractmethod
    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        """A reply, then its results, each under the id that its call has on this wire."""

    @abstractmethod
    def content(self, text: str, images: Sequence[File]) -> str | list[Json]:
        """Plain text where there are no images."""

    def encode(self, message: Message) -> list[Json]:
        if not isinstance(message, Exchange):
            return [{"role": "user", "content": self.content(message.text, message.images)}]
        own = message.reply.model == self.target.model.name
        reply = message.reply if own else message.reply.bare()
        results = iter(message.results)
        parts: list[Part] = []
        answered = []
        for part in reply.parts:
            if isinstance(part, Call):
                result = next(results)
                part = _replayable(part, part.id if own and part.id else result.id)
                text = result.text or ("(an image)" if result.images else "(no output)")
                answered.append(Result(part.id, text, result.failed, result.images))
            if not isinstance(part, Text) or part.text.strip():
                parts.append(part)
        # Reasoning must be followed by what it led to, and an empty turn is refused.
        # A paused reply goes back as it is, for the provider to carry on from.
        if all(isinstance(part, Opaque) for part in parts) and not (parts and reply.stop == "paused"):
            return []
        return self.exchange(think.put_back(parts), answered)


def _replayable(call: Call, wire_id: str) -> Call:
    """A provider refuses a history that holds a call which it could not have run."""
    arguments = call.arguments if call.parsed_or_empty() else "{}"
    return Call(wire_id, _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed", arguments, call.extra)
