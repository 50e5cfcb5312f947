"""Listing and deciding approvals."""

from typing import Literal

from fastapi import Response

from rondel.core import limits
from rondel.core.approval import Approval, ApprovalStatus
from rondel.core.tool import Approver
from rondel.server import shapes
from rondel.server.access import Anyone, Limit, Named, routes
from rondel.server.answers import Json, Problem, page
from rondel.server.caller import Caller
from rondel.server.service import Shared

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
    found = await service.runtime.approvals(
        **caller.about(user),
        role=caller.role,
        run_id=run_id,
        approver=approver,
        status=None if status == "all" else status,
        limit=limit + 1,
        before=cursor,
    )
    return page([one.to_json() for one in found[:limit]], found[limit - 1].id if len(found) > limit else None)


@router.get("/v1/approvals/{id}", response_model=shapes.Approval)
async def get_approval(service: Shared, caller: Anyone, id: str) -> Response:
    return Json((await service.runtime.approval(id, **caller.view)).to_json())


@router.post("/v1/approvals/{id}", response_model=shapes.Approval)
async def decide(service: Shared, caller: Anyone, id: str, body: shapes.Decision) -> Response:
    """409 if it is already decided."""
    runtime = service.runtime
    by = _decider(caller, await runtime.approval(id, **caller.view), caller.user_for(body.user))
    if body.decision == "approve":
        await runtime.approve(id, arguments=body.arguments, by=by, **caller.reach)
    else:
        await runtime.deny(id, reason=body.reason, by=by, **caller.reach)
    return Json((await runtime.approval(id, **caller.view)).to_json())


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
