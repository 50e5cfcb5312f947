"""A reminder, as users see it, and how a scheduled run says nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rondel.common.clock import iso

TRIGGER = "reminder"
NO_REPLY = "NO_REPLY"
# Models like to put the word in quotes or bold, or to end it with a full stop.
_AROUND_THE_WORD = " \t\r\n\"'`*."


@dataclass(frozen=True, kw_only=True)
class Reminder:
    """A message that an agent will be given later, once or again and again."""

    id: str
    agent: str
    tenant: str
    user: str | None
    thread: str | None  # With none, each time is a new thread.
    input: str
    next_at: datetime  # In its time zone.
    cron: str | None
    timezone: str
    check: bool  # The agent is told that it may stay silent.
    created_at: datetime
    last_run: str | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"next_at": iso(self.next_at), "created_at": iso(self.created_at)}


def is_scheduled(trigger: str | None) -> bool:
    return trigger == TRIGGER or (trigger or "").startswith("cron:")


def says_nothing(answer: str) -> bool:
    return answer.strip(_AROUND_THE_WORD) == NO_REPLY


def unless_silent(say: Callable[[str], None]) -> Callable[[str], None]:
    """Passes on a reply's live text, from the moment that it cannot be NO_REPLY."""
    held: str | None = ""

    def hear(piece: str) -> None:
        nonlocal held
        if held is None:
            return say(piece)
        held += piece
        if not NO_REPLY.startswith(held.strip(_AROUND_THE_WORD)):
            say(held)
            held = None

    return hear
