"""What a person thought of an answer."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from rondel.common.clock import iso

Rating = Literal["up", "down"]


@dataclass(frozen=True, slots=True)
class Feedback:
    rating: Rating
    comment: str | None
    at: datetime

    def to_json(self) -> dict[str, Any]:
        return {"rating": self.rating, "comment": self.comment, "at": iso(self.at)}
