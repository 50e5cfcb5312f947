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
    by_user: bool = False  # It was given in the role `user`, which is shown nobody else's comment.

    def to_json(self) -> dict[str, Any]:
        return {"rating": self.rating, "comment": self.comment, "at": iso(self.at)}
