"""Files that come with a message or a tool's result, and the files that a tool has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from rondel.common import checks
from rondel.common.errors import ConfigError

_IMAGE_MARKS = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@dataclass(frozen=True)
class File:
    """An image or a document. Attach one to a message, or to a run with `ctx.attach`."""

    data: bytes = field(repr=False)
    media_type: str
    _: KW_ONLY
    name: str | None = None
    untrusted: bool = field(default=True, compare=False)  # Whether attaching it marks the run.

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise ConfigError(f"A file's data must be bytes, not {type(self.data).__name__}.")
        object.__setattr__(self, "data", bytes(self.data))
        checks.text("A file's media_type", self.media_type)
        checks.flag("A file's untrusted", self.untrusted)
        if self.name is not None:
            checks.text("A file's name", self.name)


def image_type(data: bytes) -> str | None:
    """One of the four types that every provider takes. Read from the bytes, since labels are often wrong."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((type for mark, type in _IMAGE_MARKS.items() if data.startswith(mark)), None)


class Change(NamedTuple):
    path: str  # Inside the workspace, with / between its parts.
    kind: Literal["created", "modified", "deleted"]


def note_change(changes: dict[str, Any], path: str, kind: str) -> None:
    """Keeps the net change to each file."""
    before = changes.get(path)
    if before == "created" and kind == "deleted":
        del changes[path]
    elif before != "created":
        changes[path] = "modified" if (before, kind) == ("deleted", "created") else kind


def described(labels: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """What is shown of a message's files, without a document's text."""
    return [{name: label[name] for name in ("id", "name", "media_type")} for label in labels]


class Output(NamedTuple):
    """A tool's result, with what goes beside its text."""

    value: Any
    images: Sequence[File] = ()  # For the model.
    changes: Sequence[Change] = ()
    stored: Any = None  # For a workflow's step, the value as its entry is to hold it.
    files: Sequence[File] = ()  # For the person.
    untrusted: Sequence[str] = ()  # Its sources, where only some of a tool's results hold a stranger's text.
