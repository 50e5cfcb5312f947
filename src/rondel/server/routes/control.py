"""What an operator does to many runs at once: pausing an agent, and cancelling or retrying by filter."""

from collections.abc import Sequence
from typing import Annotated, Any, cast

from fastapi import Query, Response
from pydantic import BaseModel, ConfigDict, Field

from rondel.common.errors import nearest
from rondel.core.bulk import BulkResult
from rondel.intake.bulk import BulkOptions
from rondel.intake.filters import RunFilters
from rondel.server import shapes
from rondel.server.answers import Json, Problem, page
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Operator, routes
from rondel.server.auth.caller import Caller
from rondel.server.filters import Filters, within_reach
from rondel.service.base import parts_of
from rondel.service.operating import load

router = routes("control")

MOST_CONFIRMED = 10_000

Everything = Annotated[bool, Query(alias="all", description="Needed where there is no filter.")]


class Pause(BaseModel):
    agent: str
    tenant: str | None = Field(description="It is null for a pause of all tenants.")
    since: str


class Confirmation(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    confirm: list[Annotated[str, Field(max_length=100)]] = Field(
        max_length=MOST_CONFIRMED, description="The `matched` of the same request without a body."
    )


class Result(BaseModel):
    count: int = Field(description="How many runs match.")
    matched: list[str] = Field(description=f"Their ids, or the first {MOST_CONFIRMED:,}.")
    changed: list[str] = Field(description="The runs that were cancelled, or the new runs.")
    skipped: dict[str, str] = Field(description="Why each of the others was left as it was.")


@router.get("/v1/pauses", response_model=shapes.Page[Pause])
async def list_pauses(api: Shared, caller: Operator) -> Response:
    """Those that hold for the caller's tenant, also of sub-agents."""
    pauses = await api.runtime.paused(tenant=caller.tenant)
    return page([one.to_json() for one in pauses if caller.reaches(one.agent)])


@router.post("/v1/agents/{name}/pause", response_model=Pause)
async def pause_agent(api: Shared, caller: Operator, name: str) -> Response:
    """Its runs start no further leg or model call, and new ones queue. It holds for the caller's tenant."""
    _check_name(api, caller, name)
    return Json((await api.runtime.pause(name, tenant=caller.tenant, by=caller.signature)).to_json())


@router.post("/v1/agents/{name}/resume", response_model=dict[str, Any])
async def resume_agent(api: Shared, caller: Operator, name: str) -> Response:
    """409 where the agent is paused, but not for exactly the caller's tenant."""
    _check_name(api, caller, name, await _paused_names(api, caller))
    was_paused = await api.runtime.resume(name, tenant=caller.tenant, by=caller.signature)
    # A pause of all tenants outlasts that of one.
    is_paused = name in await _paused_names(api, caller)
    return Json({"agent": name, "was_paused": was_paused, "paused": is_paused})


async def _paused_names(api: Api, caller: Caller) -> list[str]:
    return [one.agent for one in await api.runtime.paused(tenant=caller.tenant)]


def _check_name(api: Api, caller: Caller, name: str, also: Sequence[str] = ()) -> None:
    known = [one for one in {*parts_of(api.runtime).every_agent, *also} if caller.reaches(one)]
    if name not in known:
        raise Problem(404, f"There is no agent {name[:100]!r}. {nearest(name[:100], known)}")


@router.post("/v1/runs/cancel", response_model=Result)
async def cancel_runs(
    api: Shared,
    caller: Operator,
    given: Filters,
    everything: Everything = False,
    body: Confirmation | None = None,
) -> Response:
    """Without a body it only counts. With one, it cancels those of the confirmed runs that still match."""
    return _answer(await api.runtime.cancel_runs(**_options(caller, given, everything, body)))


@router.post("/v1/runs/retry", response_model=Result)
async def retry_runs(
    api: Shared,
    caller: Operator,
    given: Filters,
    everything: Everything = False,
    body: Confirmation | None = None,
) -> Response:
    """Without a body it only counts. With one, it retries those of the confirmed runs that still match."""
    options = _options(caller, given, everything, body)
    if body:
        room = max(0, api.settings.max_queued - (await load.queued(api.runtime, caller.home, None))[0])
        if len(body.confirm) > room:
            raise Problem(429, f"The queue has room for only {room:,} more runs. Retry fewer, or later.")
    return _answer(await api.runtime.retry_runs(**options))


def _options(caller: Caller, given: RunFilters, everything: bool, body: Confirmation | None) -> BulkOptions:
    if caller.agents is not None and given.get("agent") not in caller.agents:
        raise Problem(403, "Name one of the agents that you may reach, with ?agent=NAME.")
    return {
        **cast(BulkOptions, within_reach(caller, given)),
        "dry_run": body is None,
        "only": body.confirm if body else None,
        "all": everything,
        "by": caller.signature,
    }


def _answer(result: BulkResult) -> Response:
    return Json(result.to_json() | {"matched": result.matched[:MOST_CONFIRMED]})
