"""What `Runtime.knowledge` returns: passages, documents and the report of a sync."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Passage:
    id: str
    knowledge: str
    source: str  # The file, relative to its folder.
    place: str  # The headings above it, or its page or record.
    text: str
    score: float = 0.0
    why: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Document:
    knowledge: str
    source: str
    passages: int
    problem: str | None  # Why it could not be read.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Report:
    """What a sync did. The lists hold sources."""

    knowledge: str
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # Each with the reason, which names the file.
    ignored: int = 0  # Files that are no documents, such as images.
    passages: int = 0
    embedded: int = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
