"""What a provider of the user's own is given, and what it gives back. `rondel.providers` exports these."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol

from rondel.common.errors import RondelError
from rondel.core.files import File


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any] | str  # A provider may give JSON text. It is always sent a dict.
    id: str = ""


@dataclass(frozen=True)
class Reasoning:
    """Anything that must come back to this model within the run. It is shown to nobody."""

    data: dict[str, Any]


@dataclass(frozen=True)
class Finish:
    """Without counts, the call is charged its whole reservation. `input_tokens` includes the cached ones."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    _: KW_ONLY
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    stop: Literal["end", "cut_off", "refused"] = "end"


@dataclass(frozen=True, kw_only=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: Sequence[File] = ()
    calls: Sequence[ToolCall] = ()
    reasoning: Sequence[Reasoning] = ()
    call_id: str = ""  # Of the call that a tool's message answers.
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str  # The name after the colon.
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]]  # Each has a name, a description and a JSON Schema of its parameters.
    may_call_tools: bool
    schema: dict[str, Any] | None  # Of the answer. It is in the instructions too, and Rondel checks it.
    max_output_tokens: int  # The budget holds only if the provider keeps to it.
    reasoning: str | None
    temperature: float | None = None
    options: dict[str, Any]


class Provider(Protocol):
    def stream(self, request: Request) -> AsyncIterator[str | ToolCall | Reasoning | Finish]:
        """One attempt at one reply. Rondel does the retries."""


class ProviderError(RondelError):
    """A refusal. It is retried, passed to a fallback and charged as its HTTP `status` would be."""

    def __init__(self, message: str, *, status: int, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
