"""Checks a rating and its comment before they are stored."""

from typing import get_args

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.core.feedback import Rater, Rating


def rater(user: str | None, role: str = "service") -> Rater:
    """An app that passes its user's rating on names them."""
    return "user" if user or role == "user" else "staff"


def checked(rating: Rating | None, comment: str | None) -> tuple[Rating | None, str | None]:
    if rating is not None:
        checks.choice("rating", rating, get_args(Rating))
    if comment is not None and len(checks.text("comment", comment)) > limits.COMMENT_CHARS:
        raise ConfigError(f"The comment is longer than {limits.COMMENT_CHARS:,} characters.")
    comment = (comment or "").strip() or None
    if comment and not rating:
        raise ConfigError('A comment needs a rating: "up" or "down".')
    return rating, comment
