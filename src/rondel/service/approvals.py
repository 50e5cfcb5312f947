"""Listing and deciding the calls that wait for a person."""

import asyncio
from collections.abc import Mapping
from typing import Any, get_args

from rondel.common import checks
from rondel.core.approval import Approval, Decision
from rondel.core.entries import ApprovalStatus, Approver
from rondel.intake import decisions, submission
from rondel.service.base import Base
from rondel.store.journals import approvals
from rondel.trace.views import Role, approval_of

Which = approvals.Which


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
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """`arguments` take the place of the model's. A second decision raises Conflict."""
        edited, asked = None, await self.approval(id, user=user, tenant=tenant, role="admin")
        if arguments is not None and asked.status == "open":
            shown = approval_of(asked, self._parts.viewer(asked.agent))
            edited = decisions.edited(asked, shown, arguments, self._parts.every_agent.get(asked.agent))
        decision = Decision("approved", submission.name("by", by), None, edited)
        return await self._decide(_approval(id, user, tenant), decision)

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

    async def _decide(self, where: Which, decision: Decision) -> Approval:
        written = self._db.write(approvals.decide, where, decision)
        written.add_done_callback(lambda _: self._parts.work.wake())
        decided = await asyncio.shield(written)
        return approval_of(decided, self._parts.viewer(decided.agent))


async def search(service: Base, which: Which, role: Role, limit: int, before: str | None) -> list[Approval]:
    found = await service._db.read(approvals.search, which._replace(forks=role != "user"), limit, before)
    return [approval_of(one, service._parts.viewer(one.agent, role)) for one in found]


async def get(service: Base, which: Which, role: Role) -> Approval:
    found = await service._db.read(approvals.get, which._replace(forks=role != "user"))
    return approval_of(found, service._parts.viewer(found.agent, role))


def _approval(id: str | None, user: str | None, tenant: str | None) -> Which:
    return Which(*submission.where(id, user, tenant)[:3])
