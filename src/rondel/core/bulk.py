"""What came of cancelling or retrying runs by filter."""

from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["cancel", "retry"]


@dataclass(frozen=True)
class BulkResult:
    matched: list[str]  # The runs that it is for, in the order in which they are taken.
    changed: list[str] = field(default_factory=list)  # The runs that were cancelled, or the new runs.
    skipped: dict[str, str] = field(default_factory=dict)  # Why each of the others was left as it was.

    def to_json(self) -> dict[str, Any]:
        return {"count": len(self.matched), **vars(self)}
