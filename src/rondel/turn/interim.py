"""Stand-ins for `memory.learning.Fact` and `guard.incoming.holds_private`, until those exist."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Fact:
    text: str
    attribute: str | None = None
    value: str | None = None
    preference: bool = False
    same_as: str | None = None
    replaces: tuple[str, ...] = ()


def holds_private(text: str) -> bool:
    return bool(re.search(r"(?:\d[ -]?){9}|@|password", text, re.IGNORECASE))
