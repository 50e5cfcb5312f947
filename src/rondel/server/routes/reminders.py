"""Setting, listing and cancelling reminders."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import BaseModel, ConfigDict, Field

from rondel.server import intake, shapes
from rondel.server.answers import Json, page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Anyone, Limit, Named, Operator, routes
from rondel.server.intake import IdempotencyKey
from rondel.service.waits import reminders
from rondel.service.waits.reminders import Which

router = routes("reminders")

Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,12}~rem_[0-9a-f]{1,32}$")]


class NewReminder(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    agent: str | None = None
    input: str
    at: str | None = Field(None, description="ISO 8601. With no offset, it is on the person's clock.")
    cron: str | None = None
    timezone: str | None = None
    check: bool = Field(False, description="The agent may stay silent if it finds nothing.")
    user: str | None = None
    thread: str | None = None
    context: dict[str, Any] | None = None


class Reminder(BaseModel):
    id: str
    agent: str
    tenant: str
    user: str | None
    thread: str | None
    input: str
    next_at: datetime
    cron: str | None
    timezone: str
    check: bool
    created_at: datetime
    last_run: str | None


@router.post("/v1/schedules", status_code=201, response_model=Reminder)
async def set_reminder(
    api: Shared, caller: Operator, body: NewReminder, idempotency_key: IdempotencyKey = None
) -> Response:
    """A user asks the agent for one, which keeps to its own limits."""
    agent, options = intake.agent_named(api, caller, body.agent), body.model_dump(exclude={"agent"})
    made = await api.runtime.schedule(agent, **options, tenant=caller.home, key=idempotency_key)
    return Json(made.to_json(), 201)


@router.get("/v1/schedules", response_model=shapes.Page[Reminder])
async def list_reminders(
    api: Shared,
    caller: Anyone,
    user: Named = None,
    agent: Named = None,
    thread: Named = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """The soonest first."""
    which = Which(**caller.about(user), agent=agent, thread=thread, agents=caller.agents)
    at, _, id = (cursor or "").partition("~")
    found = await reminders.search(
        api.runtime, which, caller.role, limit + 1, (float(at), id) if id else None
    )
    following = "{}~{}".format(*reminders.place_of(found[limit - 1])) if len(found) > limit else None
    return page([one.to_json() for one in found[:limit]], following)


@router.delete("/v1/schedules/{id}", status_code=204)
async def cancel_reminder(api: Shared, caller: Actor, id: str) -> Response:
    await reminders.remove(api.runtime, Which(id, **caller.reach, agents=caller.agents), caller.role)
    return Response(status_code=204)
