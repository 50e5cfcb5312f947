"""A run's flow chart, and the prompts behind it."""

from typing import Annotated, Any

from fastapi import Path, Response

from rondel.server.answers import Json
from rondel.server.api import Shared
from rondel.server.auth.access import Admin, Anyone, routes
from rondel.server.routes.runs import visible
from rondel.service.operating import charts

router = routes("runs")


@router.get("/v1/runs/{id}/chart", response_model=dict[str, Any])
async def get_chart(api: Shared, caller: Anyone, id: str) -> Response:
    """What the player draws. It holds only the text that the caller's role may see."""
    await visible(api, caller, id)
    run = await charts.find(api.runtime, id, **caller.reach)
    return Json(await charts.load(api.runtime, run, caller.role))


@router.get("/v1/runs/{id}/prompts/{event_id}", response_model=dict[str, Any])
async def get_prompt(
    api: Shared, caller: Admin, id: str, event_id: Annotated[int, Path(ge=1, le=10**9)]
) -> Response:
    """What the model was sent at a `model.requested` event. Its text is not guarded."""
    await visible(api, caller, id)
    run = await charts.find(api.runtime, id, **caller.reach)
    return Json(await charts.prompt(api.runtime, run, event_id))
