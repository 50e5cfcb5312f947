"""A conversation as plain text, for a model that summarises it or reads it again."""

from collections.abc import Iterable, Iterator
from typing import Any

from rondel.common import jsontext
from rondel.core.calls.messages import Message, Said
from rondel.core.entries import Json
from rondel.core.history import History
from rondel.core.legs import Leg, Pass
from rondel.core.shown import GivenAnswer, Input
from rondel.core.state import RunState, taken_back
from rondel.settings.agent import MEMORY_TOOLS
from rondel.turn.session import answer_of, without_answer

_VALUE_CHARS = 120
_START_CHARS = 24
_CALL_CHARS = 600


def for_a_summary(messages: Iterable[Message], *, has_memory: bool) -> Iterator[str]:
    """What memory said is left out, so that no summary keeps it once it has been forgotten."""
    for message in messages:
        if isinstance(message, Said):
            yield f"User: {message.text}"
            continue
        if message.reply.text:
            yield f"Assistant: {message.reply.text}"
        for call, result in zip(message.reply.calls, message.results, strict=True):
            yield f"Call: {call.name} {call.arguments}"
            if not (has_memory and call.name in MEMORY_TOOLS):
                yield f"Result: {result.text}"


def whole(state: RunState, history: History) -> str:
    """Every message, and a line for every call, which gives the id of its result."""
    lines: list[str] = []
    undone = taken_back([*history.turns.values(), state])
    for turn in history.shown_to(state).values():
        lines += [f"{one['role'].title()}: {one['content']}" for one in turn.kept_history]
        if turn.identity.id in undone:
            continue
        lines += _message(Input(turn.prompt, turn.first_files))
        lines += [line for one in turn.passes for line in _calls(one)]
        lines += [line for one in turn.steering for line in _message(one)]
        lines.append(f"Assistant: {answer_of(turn) or without_answer(turn)}")
    for item in list(state.shown.items):
        match item:
            case Pass():
                lines += [f"Assistant: {item.reply.text}"] * bool(item.reply.text) + _calls(item)
            case Input():
                lines += _message(item)
            case Said() | GivenAnswer():
                lines.append(f"{'User' if isinstance(item, Said) else 'Assistant'}: {item.text}")
    return "\n".join(lines)


def _message(said: Input) -> list[str]:
    files = [f"Attached file {file_line(file)}: {file.get('text', '')}" for file in said.files]
    return [f"User: {said.text}"] * bool(said.text) + files


def _calls(one: Pass) -> list[str]:
    return [f"Call: {call_line(leg)}" for leg in one.legs if leg.outcome]


def file_line(file: Json) -> str:
    where = f", in the workspace at {file['path']}" if "path" in file else ""
    return f"{file['name'] or 'unnamed'}{where}"


def call_line(leg: Leg) -> str:
    return f"{leg.call.name[:100]} {in_brief(leg.arguments)} {leg.outcome}, id {leg.result_id}"


def in_brief(arguments: dict[str, Any]) -> str:
    """Short values, which say what a call was about, stay exact. A long one shows its start and length."""

    def brief(value: Any) -> Any:
        text = jsontext.as_text(value)
        return value if len(text) <= _VALUE_CHARS else f"{text[:_START_CHARS]}... ({len(text):,} characters)"

    return clipped(jsontext.dumps({name: brief(value) for name, value in arguments.items()}), _CALL_CHARS)


def short_values(arguments: dict[str, Any]) -> str:
    values = (jsontext.as_text(value) for value in arguments.values())
    short = (" ".join(value.split()) for value in values if len(value) <= _VALUE_CHARS)
    return clipped(" ".join(short), _CALL_CHARS)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def size_of(text: str) -> int:
    """In bytes, which follow tokens more closely than characters do."""
    return len(text.encode(errors="replace"))


def first_bytes(text: str, most: int) -> str:
    start = text[:most].encode(errors="replace")[:most]
    return text[: len(start.decode(errors="ignore"))]
