"""A question for the small model: one request beside the ring, with no tools."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from rondel.common.errors import RondelError

Purpose = Literal["rewrite", "extract", "judge", "summary", "compaction"]


class SmallQuestion(NamedTuple):
    purpose: Purpose
    instructions: str
    examples: Sequence[tuple[str, str]]  # Sent as earlier turns: a message, and its right answer.
    text: str
    most_output: int  # In tokens.
    schema: dict[str, Any] | None = None  # Enforced where the provider can. Check the answer all the same.


class Unanswered(RondelError):
    """The small model failed, timed out or was cut off, or no budget was left for it."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class AtSpendCap(Unanswered):
    """A spend cap left no room for the call, or for an embedding."""


class CutOff(Unanswered):
    """The answer ran to its limit, so a smaller question may get one. `text` is as far as it came."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


Ask = Callable[[SmallQuestion], Awaitable[str]]
