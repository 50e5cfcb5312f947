"""What a model is sent and what it says, in a form that belongs to no provider."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core.files import File

# A stop reason can only veto: whether a reply asks for tools is read from its parts.
Stop = Literal["end", "cut_off", "refused", "paused"]


@dataclass(frozen=True)
class Preamble:
    """The static part of a run's requests, which a provider can cache."""

    instructions: str
    tools: list[dict[str, Any]]
    schema: dict[str, Any] | None
    personal: str = ""  # The end of `instructions` that varies by person. No preamble is stored with one.
    is_personal: bool = False  # It has such an end, or tools that a server listed for one person.

    def followed_by(self, personal: str, tools: Sequence[dict[str, Any]] = ()) -> "Preamble":
        if not (personal or tools):
            return self
        whole = "\n\n".join(filter(None, [self.instructions, personal]))
        return Preamble(whole, [*self.tools, *tools], self.schema, personal, is_personal=True)

    @cached_property
    def static_instructions(self) -> str:
        return self.instructions.removesuffix(self.personal).removesuffix("\n\n" * bool(self.personal))

    def to_json(self) -> dict[str, Any]:
        return {"instructions": self.instructions, "tools": self.tools, "schema": self.schema}

    @cached_property
    def hash(self) -> str:
        return digest(self.to_json())


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    # The provider's own fields. They go back to the same model untouched, and to no other.
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Call:
    id: str  # The provider's, which may be blank or repeated.
    name: str
    arguments: str  # As the model wrote them, which may not be JSON.
    extra: dict[str, Any] = field(default_factory=dict)
    fault: str = ""  # Why the provider itself rejected this call.

    def parse(self) -> dict[str, Any]:
        """Raises ValueError."""
        value = jsontext.parse(self.arguments) if self.arguments.strip() else None
        if value is not None and not isinstance(value, dict):
            raise ValueError("they must be one JSON object")
        return value or {}

    def parsed_or_empty(self) -> dict[str, Any]:
        try:
            return self.parse()
        except ValueError:
            return {}


@dataclass(frozen=True, slots=True)
class Opaque:
    """Reasoning, or any other block that only its provider understands."""

    extra: dict[str, Any]


Part = Text | Call | Opaque
_PARTS: dict[str, type[Part]] = {"text": Text, "call": Call, "opaque": Opaque}


@dataclass(frozen=True, slots=True)
class Reply:
    model: str
    parts: tuple[Part, ...]
    stop: Stop = "end"
    place: int = 0  # In the fallback order. Two servers may give their models one name.

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def answer(self) -> str:
        """The text, less what the model marked as commentary on its work."""
        said = [part for part in self.parts if isinstance(part, Text)]
        return "".join(part.text for part in said if part.extra.get("phase") != "commentary") or self.text

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def has_reasoning(self) -> bool:
        """A signature on a call stands for reasoning too. An item's id or phase does not."""
        return any(isinstance(part, Opaque) or "extra_content" in part.extra for part in self.parts)

    def bare(self) -> "Reply":
        """Without reasoning or signatures, which hold only for one model and one exact prefix."""
        plain = (
            replace(part, extra={"phase": part.extra["phase"]} if _has_phase(part) else {})
            for part in self.parts
            if not isinstance(part, Opaque)
        )
        return replace(self, parts=tuple(plain))


def _has_phase(part: Part) -> bool:
    return isinstance(part, Text) and "phase" in part.extra


def parts_to_json(parts: tuple[Part, ...]) -> list[dict[str, Any]]:
    return [
        {"type": type(part).__name__.lower()}
        | {name: value for name in part.__slots__ if (value := getattr(part, name)) or name in _ALWAYS}
        for part in parts
    ]


_ALWAYS = frozenset({"text", "id", "name", "arguments"})


def parts_from_json(parts: list[dict[str, Any]]) -> tuple[Part, ...]:
    return tuple(
        _PARTS[part["type"]](**{name: value for name, value in part.items() if name != "type"})
        for part in parts
    )


@dataclass(frozen=True, slots=True)
class Said:
    """A message in the user's role: the person's input, or a note from Rondel."""

    text: str
    images: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class Result:
    id: str  # Minted by Rondel, in a form that every provider accepts.
    text: str
    failed: bool
    images: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class Exchange:
    """A reply with one result for each of its calls. Being one message, the two are never parted."""

    reply: Reply
    results: tuple[Result, ...] = ()

    def __post_init__(self) -> None:
        if len(self.results) != len(self.reply.calls):
            raise ValueError("Every call needs exactly one result.")


Message = Said | Exchange


def images_in(message: Message) -> int:
    return (
        len(message.images) if isinstance(message, Said) else sum(len(one.images) for one in message.results)
    )


def without_images(message: Message) -> Message:
    """For a model that cannot see."""
    if isinstance(message, Said):
        return Said(with_placeholders(message.text, len(message.images)))
    results = (
        Result(one.id, with_placeholders(one.text, len(one.images)), one.failed) for one in message.results
    )
    return replace(message, results=tuple(results))


def with_placeholders(text: str, images: int) -> str:
    return "\n".join(filter(None, [text, *["[An image is left out here.]"] * images]))
