"""What a person thought of an answer."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from rondel.common.clock import iso

Rating = Literal["up", "down"]
Rater = Literal["user", "staff"]  # A run keeps one rating from each.


@dataclass(frozen=True, slots=True)
class Feedback:
    rating: Rating
    comment: str | None
    at: datetime
    by: Rater

    def to_json(self) -> dict[str, Any]:
        return {"by": self.by, "rating": self.rating, "comment": self.comment, "at": iso(self.at)}

    def in_words(self) -> str:
        """All but the comment."""
        whom = "its user" if self.by == "user" else "staff"
        return f"{'Liked' if self.rating == 'up' else 'Disliked'} by {whom}"
