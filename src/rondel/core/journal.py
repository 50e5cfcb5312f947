"""The entries of a run's journal. docs/storage.md lists what each type holds."""

from typing import Any, Literal, NamedTuple

EntryType = Literal[
    "run.queued",
    "run.started",
    "run.released",
    "run.resumed",
    "aside.requested",
    "aside.replied",
    "aside.failed",
    "turn.packed",
    "context.shed",
    "model.requested",
    "model.replied",
    "model.failed",
    "approval.requested",
    "run.waiting",
    "approval.decided",
    "leg.started",
    "leg.finished",
    "answer.rejected",
    "guard.flagged",
    "run.ended",
    # Written after the end, by the run's jobs, as their asides are.
    "write_back.applied",
    "write_back.failed",
    "thread.summarised",
]


class Entry(NamedTuple):
    seq: int
    type: EntryType
    at: float
    # Structure only: ids, counts and money. Never anything that a person, a model or a tool said.
    data: dict[str, Any]
    # The text. Erasure blanks it, so every reader must expect None.
    body: dict[str, Any] | None


class Identity(NamedTuple):
    """Which run this is, and whose."""

    id: str
    agent: str
    tenant: str
    user: str | None
    thread: str
