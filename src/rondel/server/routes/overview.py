"""What the service is, and how it is doing."""

from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from rondel.common import limits
from rondel.server import shapes
from rondel.server.answers import Json, Problem, page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Anyone, Limit, Named, Operator, routes
from rondel.service.base import parts_of
from rondel.service.operating import load
from rondel.settings.agent import under

router = routes("service")

_CURSOR_CHARS = 20_000  # A cursor of the spend holds a tenant's and a user's names.


@router.get("/healthz", response_model=dict[str, str])
async def health(api: Shared) -> Response:
    """200 while the database can be read, and 503 otherwise."""
    await load.ping(api.runtime)
    return Json({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(api: Shared, caller: Operator) -> Response:
    text = await api.metrics.scrape(caller.tenant, len(api.held))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request, caller: Anyone) -> Response:
    prefix = request.scope.get("root_path")
    return Json(request.app.openapi() | ({"servers": [{"url": prefix}]} if prefix else {}))


@router.get("/v1/me", response_model=shapes.Me)
async def who_am_i(caller: Anyone) -> Response:
    return Json({name: getattr(caller, name) for name in shapes.Me.model_fields})


@router.get("/v1/agents", response_model=shapes.Page[shapes.Agent])
async def list_agents(api: Shared, caller: Anyone, sub_agents: bool = False) -> Response:
    """With `sub_agents`, an operator also gets those that take no messages of their own."""
    every, is_operator = parts_of(api.runtime).every_agent, caller.role in ("admin", "service")
    listed = every if sub_agents and is_operator else api.runtime.agents
    pauses = await api.runtime.paused(tenant=caller.tenant)
    paused = {one.agent for one in pauses if one.tenant in (None, caller.home)}
    return page(
        [
            {
                "name": name,
                "description": agent.description,
                "output_schema": agent.preamble.schema,
                "paused": name in paused,
                "brings_in": [
                    one.name for one in under(agent, every)[1:] if is_operator and caller.reaches(one.name)
                ],
            }
            for name, agent in listed.items()
            if caller.reaches(name)
        ]
    )


@router.get("/v1/overview", response_model=dict[str, Any])
async def get_overview(
    api: Shared,
    caller: Operator,
    hours: Annotated[int, Query(ge=1, le=limits.OVERVIEW_HOURS)] = 24,
    agent: Named = None,
) -> Response:
    """Runs, failures, latency and cost over time, and the tools and runs that need a look."""
    if caller.agents is not None and agent not in caller.agents:
        raise Problem(403, f"Name one of your agents with `agent`: {', '.join(caller.agents)}.")
    return Json(await api.runtime.overview(hours=hours, tenant=caller.tenant, agent=agent))


@router.get("/v1/spend", response_model=shapes.Page[dict[str, Any]])
async def get_spend(
    api: Shared,
    caller: Actor,
    days: Annotated[int, Query(ge=1, le=3_660)] = 30,
    agent: Named = None,
    user: Named = None,
    by: Annotated[list[Literal["day", "agent", "user", "tenant"]] | None, Query(max_length=4)] = None,
    dearest_first: bool = False,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(min_length=1, max_length=_CURSOR_CHARS)] = None,
) -> Response:
    """Dollars and tokens. Repeat `by` to choose the grouping, which is day, agent and user otherwise."""
    grouping, whose = by or ("day", "agent", "user"), caller.about(user)
    asked = load.Report(days, (whose["tenant"], whose["user"], agent), grouping, caller.agents, dearest_first)
    return page(*await load.spent(api.runtime, asked, limit, cursor))
