"""What a replay found, and how a request, a call and an ending are written out to be compared."""

import difflib
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rondel.core.calls.messages import Message, Preamble, Said
from rondel.core.entries import Status
from rondel.core.files import File
from rondel.core.state import RunState

_MOST_LINES = 80
_LINE_CHARS = 300
# Comparing line by line takes quadratic time at worst.
_COMPARED_LINES = 2_000

Kind = Literal["request", "call", "ending"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The first place at which today's agent leaves the record. The run may be a sub-agent's."""

    run_id: str
    agent: str
    at: int  # The pass.
    kind: Kind
    summary: str
    diff: str

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.diff}"


@dataclass(frozen=True, kw_only=True)
class Replay:
    """`status` and `output` are what today's agent came to, and are None if it left the record on the way."""

    run_id: str
    requests: int  # How many were found the same, those of sub-agents too.
    status: Status | None = None
    output: Any = None
    difference: Difference | None = None

    @property
    def identical(self) -> bool:
        return self.difference is None

    def to_json(self) -> dict[str, Any]:
        return {"identical": self.identical, **asdict(self)}


def diff(recorded: Sequence[str], today: Sequence[str]) -> str:
    same = _alike(recorded, today)
    first = max(0, same - 3)
    # A long line is shown from just before the place where the two part.
    column = _alike("".join(recorded[same : same + 1]), "".join(today[same : same + 1]))
    stop = first + _COMPARED_LINES
    lines = [*difflib.unified_diff(recorded[first:stop], today[first:stop], "recorded", "today", lineterm="")]
    shown = [*lines[:2], *("..." if line.startswith("@@") else _short(line, column) for line in lines[3:])]
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"... and {len(shown) - _MOST_LINES:,} more lines"]
    return "\n".join(shown)


def _alike(one: Sequence[str], other: Sequence[str]) -> int:
    """How far the two agree."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _short(line: str, column: int) -> str:
    if len(line) <= _LINE_CHARS:
        return line
    start = max(1, min(column - _LINE_CHARS // 3, len(line) - _LINE_CHARS)) if line[0] in "+-" else 1
    stop = start + _LINE_CHARS
    return line[0] + "…" * (start > 1) + line[start:stop] + "…" * (stop < len(line))


def request_parts(preamble: Preamble, messages: Iterable[Message], tools_off: bool) -> dict[str, list[str]]:
    """A request as lines to compare, under the words by which a summary names each part."""
    return {
        "the output schema": _block("output schema", _pretty(preamble.schema)),
        "the instructions": _block("instructions", preamble.instructions),
        "the tools": [
            line for tool in preamble.tools for line in _block(f"tool {tool['name']}", _pretty(tool))
        ],
        "the messages": [line for message in messages for line in _message(message)],
        "whether tools may be called": [
            "The model must answer now." if tools_off else "The model may call tools."
        ],
    }


def ending(state: RunState) -> list[str]:
    lines = [f"The run ends: {state.status}" + (f" ({state.reason})" if state.reason else "")]
    if state.output is not None:
        lines += _block("output", state.output if isinstance(state.output, str) else _pretty(state.output))
    if state.error:
        lines += _block("error", state.error)
    return lines + [f"cites [{one['marker']}]" for one in state.citations]


def _message(message: Message) -> Iterator[str]:
    if isinstance(message, Said):
        yield from _block("user", message.text, message.images)
        return
    if message.reply.text:
        yield from _block("model", message.reply.text)
    for call, result in zip(message.reply.calls, message.results, strict=True):
        yield from _block(f"call of {call.name}", call.arguments)
        yield from _block(f"result of {call.name}", result.text, result.images)


def _block(title: str, text: str, images: Sequence[File] = ()) -> list[str]:
    shown = [f"[{one.media_type} {hashlib.sha256(one.data).hexdigest()[:12]}]" for one in images]
    return [f"{title}:", *(f"  {line}" for line in (*text.split("\n"), *shown))]


def _pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
