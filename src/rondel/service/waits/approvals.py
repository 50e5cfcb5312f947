"""Listing and deciding the calls that wait for a person."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from rondel.common import checks, heavy
from rondel.core.entries import ApprovalStatus, Approver
from rondel.core.waits.approval import Approval, Decision, Reach, StandingApproval
from rondel.intake import decisions, submission
from rondel.service.base import Base
from rondel.store.journals.waiting import approvals, standing
from rondel.trace.views import Role, approval_of, standing_of

WaitFilter = approvals.WaitFilter
StandingFilter = standing.StandingFilter


class Approvals(Base):
    async def approvals(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        run_id: str | None = None,
        approver: Approver | None = None,
        status: ApprovalStatus | None = "open",
        limit: int = 100,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Approval]:
        """Newest first. `status=None` gives the decided ones too."""
        if status is not None:
            checks.choice("status", status, get_args(ApprovalStatus))
        where = _approval(None, user, tenant)._replace(
            run_id=submission.name("run_id", run_id), approver=approver, status=status
        )
        return await search(
            self, where, role, checks.whole("limit", limit), submission.name("before", before)
        )

    async def approval(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Approval:
        return await get(self, _approval(id, user, tenant), role)

    async def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        allow: Reach | None = None,
        same: Sequence[str] = (),
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """`arguments` take the place of the model's. A second decision raises Conflict.

        With `allow`, later calls of the tool in this "run" or on this "thread" are not asked about, as long
        as they have the same values for the arguments named in `same`.
        """
        edited, asked = None, await self.approval(id, user=user, tenant=tenant, role="admin")
        if arguments is not None and asked.status == "open":
            shown = await _shown(self, asked, "service")
            edited = decisions.edited(asked, shown, arguments, self._parts.every_agent.get(asked.agent))
        decision = Decision("approved", submission.name("by", by), None, edited)
        return await self._decide(_approval(id, user, tenant), decision, decisions.grant(asked, allow, same))

    async def deny(
        self,
        id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """The model is given the reason, and may ask for something else."""
        decision = Decision("denied", submission.name("by", by), decisions.reason(reason))
        return await self._decide(_approval(id, user, tenant), decision)

    async def standing_approvals(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        limit: int = 100,
        before: str | None = None,
        role: Role = "service",
    ) -> list[StandingApproval]:
        """Those in force, newest first."""
        which = StandingFilter(*submission.where(None, user, tenant)[:3], submission.name("thread", thread))
        return await search_standing(
            self, which, role, checks.whole("limit", limit), submission.name("before", before)
        )

    async def revoke(
        self, id: str, *, by: str | None = None, user: str | None = None, tenant: str | None = None
    ) -> StandingApproval:
        """Takes a standing approval back. A call that has already passed the gate goes on."""
        which = StandingFilter(*submission.where(id, user, tenant)[:3])
        revoked = await self._db.write(standing.revoke, which, submission.name("by", by))
        return standing_of(revoked, self._parts.viewer(revoked.agent))

    async def _decide(
        self, where: WaitFilter, decision: Decision, grant: standing.Grant | None = None
    ) -> Approval:
        decided = await self._write_and_wake(approvals.decide, where, decision, grant)
        return await _shown(self, decided, "service")


async def search(
    service: Base, which: WaitFilter, role: Role, limit: int, before: str | None
) -> list[Approval]:
    with heavy.under_way():
        found = await service._db.read(approvals.search, which._replace(forks=role != "user"), limit, before)
    return await heavy.run(
        (which.tenant, which.user),
        lambda: [approval_of(one, service._parts.viewer(one.agent, role)) for one in found],
    )


async def get(service: Base, which: WaitFilter, role: Role) -> Approval:
    found = await service._db.read(approvals.get, which._replace(forks=role != "user"))
    return await _shown(service, found, role)


async def _shown(service: Base, approval: Approval, role: Role) -> Approval:
    """Its arguments are guarded, and a caller may have made them long."""
    viewer = service._parts.viewer(approval.agent, role)
    return await heavy.run((approval.tenant, approval.user), lambda: approval_of(approval, viewer))


async def search_standing(
    service: Base, which: StandingFilter, role: Role, limit: int, before: str | None
) -> list[StandingApproval]:
    """A user is shown only those that they could have given."""
    which = which._replace(approver="user") if role == "user" else which
    found = await service._db.read(standing.search, which, limit, before)
    return [standing_of(one, service._parts.viewer(one.agent, role)) for one in found]


def _approval(id: str | None, user: str | None, tenant: str | None) -> WaitFilter:
    return WaitFilter(*submission.where(id, user, tenant)[:3])
