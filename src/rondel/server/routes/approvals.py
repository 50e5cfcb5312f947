"""Listing and deciding approvals, and taking standing ones back."""

from typing import Literal

from fastapi import Response

from rondel.common import limits
from rondel.core.entries import ApprovalStatus, Approver
from rondel.core.waits.approval import Approval
from rondel.server import shapes
from rondel.server.answers import Json, Problem, page_by_id
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Anyone, Limit, Named, routes
from rondel.server.auth.caller import Caller
from rondel.server.auth.deciders import STAFF, decider
from rondel.service.waits import approvals
from rondel.service.waits.approval_context import context_of
from rondel.service.waits.approvals import StandingFilter, WaitFilter

router = routes("approvals")


@router.get("/v1/approvals", response_model=shapes.Page[shapes.Approval])
async def list_approvals(
    api: Shared,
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
    found = await approvals.search(api.runtime, which, caller.role, limit + 1, cursor)
    return page_by_id(found, limit)


@router.get("/v1/approvals/{id}", response_model=shapes.Approval)
async def get_approval(api: Shared, caller: Anyone, id: str) -> Response:
    return Json((await _visible(api, caller, id)).to_json())


@router.get("/v1/approvals/{id}/context", response_model=shapes.ApprovalContext)
async def get_context(api: Shared, caller: Anyone, id: str, limit: Limit = 20) -> Response:
    """The newest `limit` messages that led to the request, and what the call then gave."""
    approval = await _visible(api, caller, id)
    return Json((await context_of(api.runtime, approval, caller.role, limit)).to_json())


@router.post("/v1/approvals/{id}", response_model=shapes.Approval)
async def decide(api: Shared, caller: Anyone, id: str, body: shapes.Decision) -> Response:
    """409 if it is already decided."""
    runtime = api.runtime
    by = decider(caller, await _visible(api, caller, id), caller.user_for(body.user))
    if body.decision == "approve":
        await runtime.approve(
            id, arguments=body.arguments, allow=body.allow, same=body.same, by=by, **caller.reach
        )
    elif body.allow or body.same:
        raise Problem(422, "A denial is for one call. Leave `allow` and `same` out.")
    else:
        await runtime.deny(id, reason=body.reason, by=by, **caller.reach)
    return Json((await _visible(api, caller, id)).to_json())


@router.get("/v1/standing-approvals", response_model=shapes.Page[shapes.StandingApproval])
async def list_standing_approvals(
    api: Shared,
    caller: Anyone,
    user: Named = None,
    thread: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Those in force, newest first. A user sees only their own consents."""
    which = StandingFilter(**caller.about(user), thread=thread, agents=caller.agents)
    found = await approvals.search_standing(api.runtime, which, caller.role, limit + 1, cursor)
    return page_by_id(found, limit)


@router.delete("/v1/standing-approvals/{id}", response_model=shapes.StandingApproval)
async def revoke(api: Shared, caller: Anyone, id: str) -> Response:
    """For the roles that could have given it. The tool's next call is asked about again."""
    which = StandingFilter(id, **caller.reach, agents=caller.agents)
    if not (found := await approvals.search_standing(api.runtime, which, caller.role, 1, None)):
        raise Problem(404, f"There is no standing approval {id[: limits.NAME_CHARS]!r}.")
    [standing] = found
    if standing.approver == "staff" and caller.role not in STAFF:
        raise Problem(403, "Staff gave this approval, so it takes an approver or admin key to revoke it.")
    if standing.approver == "user" and caller.role == "approver":
        raise Problem(403, "This is a user's own consent. They revoke it, or a service or admin key does.")
    await api.runtime.revoke(id, by=caller.signature, **caller.reach)
    return Json(standing.to_json())


def _within_reach(caller: Caller) -> WaitFilter:
    """A sub-agent's request belongs to the run that waits for it, so that run's agent is what counts."""
    return WaitFilter(**caller.reach, agents=caller.agents)


async def _visible(api: Api, caller: Caller, id: str) -> Approval:
    return await approvals.get(api.runtime, _within_reach(caller)._replace(id=id), caller.role)
