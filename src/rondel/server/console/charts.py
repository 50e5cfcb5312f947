"""A run's flow chart, and the prompts behind it."""

from typing import Annotated, Any

from fastapi import Path, Response

from rondel.server.answers import Json
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Admin, Anyone, routes
from rondel.server.auth.caller import Caller
from rondel.server.routes.runs import visible
from rondel.store.journals import runs
from rondel.store.journals.journal import RunRef
from rondel.trace import chart, requests

router = routes("runs")


@router.get("/v1/runs/{id}/chart", response_model=dict[str, Any])
async def get_chart(service: Shared, caller: Anyone, id: str) -> Response:
    """What the player draws. It holds only the text that the caller's role may see."""
    run = await _find(service, caller, id)
    return Json(await chart.load(service.db, run, service.runtime._viewer(run.identity.agent, caller.role)))


@router.get("/v1/runs/{id}/prompts/{event_id}", response_model=dict[str, Any])
async def get_prompt(
    service: Shared, caller: Admin, id: str, event_id: Annotated[int, Path(ge=1, le=10**9)]
) -> Response:
    """What the model was sent at a `model.requested` event. Its text is not guarded."""
    return Json(await requests.prompt(service.db, await _find(service, caller, id), event_id))


async def _find(service: Api, caller: Caller, id: str) -> RunRef:
    await visible(service, caller, id)
    return await service.db.read(runs.find, runs.Where(id, caller.tenant, caller.user))
