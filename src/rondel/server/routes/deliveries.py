"""The outbox's routes."""

from typing import Literal

from fastapi import Response
from pydantic import BaseModel, Field

from rondel.server import shapes
from rondel.server.answers import Json, page_by_id
from rondel.server.api import Shared
from rondel.server.auth.access import Limit, Named, Operator, routes
from rondel.service.operating import deliveries
from rondel.service.operating.deliveries import DeliveryFilter
from rondel.settings.delivery import DeliveryStatus, Occasion

router = routes("deliveries")


class Delivery(BaseModel):
    id: str = Field(description="Its webhook-id, or its function's idempotency key.")
    run_id: str
    agent: str
    tenant: str
    user: str | None
    event: Occasion
    approval_id: str | None
    target: str
    status: DeliveryStatus
    failures: int
    error: str | None
    created_at: str
    next_try_at: str | None = Field(description="Null while it is being sent, and once it has failed.")


@router.get("/v1/deliveries", response_model=shapes.Page[Delivery])
async def list_deliveries(
    api: Shared,
    caller: Operator,
    status: DeliveryStatus | None = None,
    user: Named = None,
    run_id: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Those that are pending or have failed, newest first. One that has arrived is not kept."""
    where = DeliveryFilter(**caller.about(user), run_id=run_id, status=status)
    found = await deliveries.search(api.runtime, where, limit + 1, cursor)
    return page_by_id(found, limit)


@router.post("/v1/deliveries/resend", response_model=dict[Literal["count"], int])
async def resend_deliveries(
    api: Shared,
    caller: Operator,
    status: DeliveryStatus | None = None,
    user: Named = None,
    run_id: Named = None,
    dry_run: bool = False,
) -> Response:
    """Resends all that the list has under the same filters. With `dry_run`, it only counts them."""
    where = DeliveryFilter(**caller.about(user), run_id=run_id, status=status)
    if dry_run:
        return Json({"count": await deliveries.count(api.runtime, where)})
    resent = deliveries.resend_all(api.runtime, where, caller.signature)
    return Json({"count": len([one.id async for one in resent])})


@router.get("/v1/deliveries/{id}", response_model=Delivery)
async def get_delivery(api: Shared, caller: Operator, id: str) -> Response:
    return Json((await deliveries.get(api.runtime, DeliveryFilter(id, **caller.reach))).to_json())


@router.post("/v1/deliveries/{id}/resend", response_model=Delivery, status_code=202)
async def resend_delivery(api: Shared, caller: Operator, id: str) -> Response:
    """Has a worker send it now, under the same id and with all its tries ahead of it."""
    due = await deliveries.resend(api.runtime, DeliveryFilter(id, **caller.reach), caller.signature)
    return Json(due.to_json(), 202)
