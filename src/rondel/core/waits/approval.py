"""A leg that waits for a person, and what they decided."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from rondel.common.clock import iso
from rondel.core.entries import ApprovalRequested, ApprovalStatus, Approver, Identity, Outcome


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
    sources: list[str] = field(default_factory=list)  # Of the untrusted text that the model had read.
    # The argument, value and source of each value that came from that text and not from the person.
    from_sources: list[dict[str, Any]] = field(default_factory=list)
    can_stand: bool = True  # Whether it may be approved with `allow`.
    # How the call ended, once it was approved. It is the same request and decision before and after.
    outcome: Outcome | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        root: Identity,
        asked: ApprovalRequested,
        decision: Decision = _UNDECIDED,
        at: float | None = None,
    ) -> Self:
        return cls(
            id=asked.approval,
            run_id=root.id,
            agent=asked.agent,
            tenant=root.tenant,
            user=root.user,
            thread=root.thread,
            tool=asked.tool,
            arguments=asked.arguments,
            schema=asked.schema,
            why=asked.why,
            preview=asked.preview,
            done_before=list(asked.done_before),
            sources=list(asked.sources),
            from_sources=list(asked.from_sources),
            can_stand=not asked.once,
            approver=asked.approver,
            created_at=datetime.fromtimestamp(asked.at, UTC),
            expires_at=datetime.fromtimestamp(asked.expires_at, UTC),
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


Reach = Literal["run", "thread"]


@dataclass(frozen=True, kw_only=True)
class StandingApproval:
    """It lets later calls of one tool through the gate, in the run `run_id` or on its whole thread."""

    id: str
    approval_id: str  # The request that it was given with.
    run_id: str
    agent: str  # Whose tool it is, which may be a sub-agent.
    tenant: str
    user: str | None
    thread: str
    tool: str
    allow: Reach
    same: dict[str, Any]  # The arguments that a call must have. None stands for one that is left out.
    approver: Approver
    by: str | None
    created_at: datetime

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"created_at": iso(self.created_at)}
