"""Webhooks, and what the triggers have done."""

from typing import Any

from fastapi import Request, Response

from rondel.server.answers import Json, Problem, page
from rondel.server.api import Shared
from rondel.server.auth.access import Admin, Limit, Named, Operator, routes
from rondel.server.shapes import Page

router = routes("triggers")


@router.post(
    "/hooks/{trigger}",
    status_code=202,
    response_model=dict[str, Any],
    responses={200: {"model": dict[str, Any], "description": "A redelivery, or an event that is ignored"}},
)
async def receive_webhook(request: Request, api: Shared, trigger: str) -> Response:
    """Its signature stands in for a key. The run is stored before the answer is sent."""
    await api.shares.take_for_webhook(request)
    try:
        sent = await request.body()
    except Problem as problem:
        if problem.status_code == 413:
            api.runtime.triggers.count_refusal(trigger, "too_large")
        raise
    status, body = await api.runtime.triggers.receive(trigger, request.headers, sent)
    if status >= 400:
        raise Problem(status, body["detail"])
    request.scope["rondel.run"] = body.get("run_id")
    return Json(body, status)


@router.get("/v1/triggers", response_model=Page[dict[str, Any]])
async def list_triggers(api: Shared, caller: Operator) -> Response:
    return page(await api.runtime.triggers.describe(tenant=caller.tenant))


@router.get("/v1/triggers/rejected", response_model=Page[dict[str, Any]])
async def list_rejected(api: Shared, caller: Admin, limit: Limit = 50, cursor: Named = None) -> Response:
    """The newest events, ticks and inbox rows that could not become runs. Their text is not guarded."""
    return page(*await api.runtime.triggers.rejected_page(limit, tenant=caller.tenant, cursor=cursor))


@router.get("/v1/triggers/refused", response_model=Page[dict[str, Any]])
async def list_refused(api: Shared, caller: Operator) -> Response:
    """How many requests each webhook and channel has turned away unread, by reason."""
    return page(await api.runtime.triggers.refused(tenant=caller.tenant))
