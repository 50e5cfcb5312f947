"""A leg that waits for a person, and what they decided."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from rondel.common.clock import iso
from rondel.core.journal import Entry, Identity
from rondel.settings.tools.tool import Approver

# `closed` says that the run ended before anyone decided.
ApprovalStatus = Literal["open", "approved", "denied", "expired", "closed"]


class Decision(NamedTuple):
    status: ApprovalStatus
    by: str | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None  # Given only where they differ from the model's.

    def to_json(self) -> dict[str, Any]:
        return {
            name: value
            for name in ("by", "reason", "arguments")
            if (value := getattr(self, name)) is not None
        }


_UNDECIDED = Decision("open")


@dataclass(frozen=True, kw_only=True)
class Approval:
    """`run_id` is the run that waits. Where a sub-agent asks, `agent` is that sub-agent."""

    id: str
    run_id: str
    agent: str
    tenant: str
    user: str | None
    thread: str
    tool: str
    arguments: dict[str, Any]
    schema: dict[str, Any]  # Of the arguments.
    why: str
    preview: str | None
    approver: Approver
    created_at: datetime
    expires_at: datetime
    status: ApprovalStatus = "open"
    by: str | None = None
    reason: str | None = None
    edited: dict[str, Any] | None = None
    decided_at: datetime | None = None
    # The tool, arguments, outcome and run_id of each side effect of the thread's turns that gave no answer.
    done_before: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(
        cls, root: Identity, asked: Entry, decision: Decision = _UNDECIDED, at: float | None = None
    ) -> Self:
        data, body = asked.data, asked.body or {}
        return cls(
            id=data["approval"],
            run_id=root.id,
            agent=data["agent"],
            tenant=root.tenant,
            user=root.user,
            thread=root.thread,
            tool=data["tool"],
            arguments=body.get("arguments", {}),
            schema=body.get("schema", {}),
            why=data["why"],
            preview=body.get("preview"),
            done_before=body.get("done_before", []),
            approver=data["approver"],
            created_at=datetime.fromtimestamp(asked.at, UTC),
            expires_at=datetime.fromtimestamp(data["expires_at"], UTC),
            status=decision.status,
            by=decision.by,
            reason=decision.reason,
            edited=decision.arguments,
            decided_at=None if at is None else datetime.fromtimestamp(at, UTC),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            name: iso(value) if isinstance(value, datetime) else value for name, value in vars(self).items()
        }
