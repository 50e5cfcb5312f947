"""A memory as users see it, and as they hand it in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from rondel.common import checks, limits
from rondel.common.clock import iso
from rondel.common.errors import ConfigError

Kind = Literal["fact", "episode"]

FIELDS = ("text", "id", "at", "speaker", "thread")
TEXT_CHARS = 100_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Item:
    """`runs` are the turns that it came from. One that is not `current` is history, and is not searched.

    `sentence` is the whole sentence in which the person stated a fact, while that episode is current.
    """

    id: str
    kind: Kind
    text: str
    at: datetime
    speaker: str | None = None
    thread: str | None = None
    runs: tuple[str, ...] = ()
    attribute: str | None = None
    preference: bool = False
    current: bool = True
    replaced_by: str | None = None
    sentence: str | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"at": iso(self.at), "runs": list(self.runs)}


@dataclass(frozen=True, kw_only=True)
class Hit(Item):
    """The parts in `why` add up to the `score`."""

    score: float
    why: dict[str, float] = field(default_factory=dict)


class Card(NamedTuple):
    profile: dict[str, str]
    hot: list[Item]  # The newest facts about how to answer.


class CheckedItem(NamedTuple):
    """What was handed to `add`, checked."""

    text: str
    id: str | None = None
    at: float | None = None
    speaker: str | None = None
    thread: str | None = None


def given(label: str, item: object) -> CheckedItem:
    """`label` names the item in an error."""
    if not isinstance(item, Mapping):
        raise ConfigError(f'{label} must be like {{"text": "Loves hiking."}}, not {type(item).__name__}.')
    values = checks.known_keys(label, item, FIELDS)
    return CheckedItem(
        checked_text(f"{label}: text", values.get("text")),
        _name(f"{label}: id", values.get("id")),
        _seconds(f"{label}: at", values.get("at")),
        _name(f"{label}: speaker", values.get("speaker")),
        _name(f"{label}: thread", values.get("thread")),
    )


def checked_text(what: str, value: object) -> str:
    if value is None or not checks.text(what, value).strip():
        raise ConfigError(f"{what} is missing or empty.")
    if len(text := checks.text(what, value)) > TEXT_CHARS:
        raise ConfigError(f"{what} is longer than {TEXT_CHARS:,} characters. Split it.")
    return text


def checked_name(what: str, value: object) -> str:
    if not 0 < len(name := checks.text(what, value)) <= limits.NAME_CHARS:
        raise ConfigError(f"{what} must be 1 to {limits.NAME_CHARS:,} characters long.")
    return name


def _name(what: str, value: object) -> str | None:
    if value is None or value == "":
        return None
    return checked_name(what, str(value) if type(value) is int else value)


def _seconds(what: str, value: object) -> float | None:
    if value is None or value == "":
        return None
    try:
        at = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        seconds = at.replace(tzinfo=at.tzinfo or UTC).timestamp()
        moment(seconds)
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{what} must be a time in ISO 8601, such as 2026-03-09T14:30:00Z, not {str(value)[:60]!r}."
        ) from None
    return seconds


def moment(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)
