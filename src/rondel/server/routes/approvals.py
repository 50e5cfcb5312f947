"""Listing and deciding approvals."""

from typing import Literal

from fastapi import Response

from rondel.common import limits
from rondel.core.approval import Approval, ApprovalStatus
from rondel.server import shapes
from rondel.server.answers import Json, Problem, page
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Anyone, Limit, Named, routes
from rondel.server.auth.caller import Caller
from rondel.settings.tools.tool import Approver
from rondel.store.journals import approvals
from rondel.store.journals.approvals import Which
from rondel.trace.views import approval_of

router = routes("approvals")


@router.get("/v1/approvals", response_model=shapes.Page[shapes.Approval])
async def list_approvals(
    service: Shared,
    caller: Anyone,
    status: Literal[ApprovalStatus, "all"] = "open",
    approver: Approver | None = None,
    user: Named = None,
    run_id: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Newest first."""
    which = _within_reach(caller)._replace(
        **caller.about(user), run_id=run_id, approver=approver, status=None if status == "all" else status
    )
    stored = await service.db.read(approvals.search, which, limit + 1, cursor)
    found = [_shown(service, caller, one) for one in stored]
    return page([one.to_json() for one in found[:limit]], found[limit - 1].id if len(found) > limit else None)


@router.get("/v1/approvals/{id}", response_model=shapes.Approval)
async def get_approval(service: Shared, caller: Anyone, id: str) -> Response:
    return Json((await _visible(service, caller, id)).to_json())


@router.post("/v1/approvals/{id}", response_model=shapes.Approval)
async def decide(service: Shared, caller: Anyone, id: str, body: shapes.Decision) -> Response:
    """409 if it is already decided."""
    runtime = service.runtime
    by = _decider(caller, await _visible(service, caller, id), caller.user_for(body.user))
    if body.decision == "approve":
        await runtime.approve(id, arguments=body.arguments, by=by, **caller.reach)
    else:
        await runtime.deny(id, reason=body.reason, by=by, **caller.reach)
    return Json((await _visible(service, caller, id)).to_json())


def _within_reach(caller: Caller) -> Which:
    """A sub-agent's request belongs to the run that waits for it, so that run's agent is what counts."""
    return Which(**caller.reach, forks=caller.role != "user", agents=caller.agents)


async def _visible(service: Api, caller: Caller, id: str) -> Approval:
    return _shown(
        service, caller, await service.db.read(approvals.get, _within_reach(caller)._replace(id=id))
    )


def _shown(service: Api, caller: Caller, approval: Approval) -> Approval:
    return approval_of(approval, service.runtime._viewer(approval.agent, caller.role))


def _decider(caller: Caller, approval: Approval, user: str | None) -> str:
    """Who goes on record. Raises a 403 if the decision is not theirs."""
    if approval.approver == "staff":
        if caller.role not in ("admin", "approver"):
            raise Problem(
                403,
                "This call needs a decision by staff. `rondel keys create --role approver` makes their key.",
            )
        return caller.signature
    # An application speaks for its users. An admin is a person, who must not consent for one by a slip.
    if caller.role == "service":
        user = user or approval.user
    if caller.role == "approver" or user is None or user != approval.user:
        raise Problem(
            403,
            "This call needs the user's own consent. They give it with their own key or token, or your "
            "application passes it on with a service key. An admin key must name them in `user`.",
        )
    return caller.user or f"{caller.signature} for {user}"[: limits.NAME_CHARS]
