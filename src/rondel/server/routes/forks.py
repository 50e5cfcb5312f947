"""Forking a run."""

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field

from rondel.replay import fork
from rondel.server import intake, shapes, streams
from rondel.server.answers import Json, Problem
from rondel.server.api import Shared
from rondel.server.auth.access import Admin, routes
from rondel.server.routes.runs import location_of, visible

router = routes("runs")


class Fork(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    at: int = Field(ge=1, description="The first pass to ask the model for again.")
    model: str | None = Field(None, description="An entry of [models], or PROVIDER:MODEL.")
    instructions: str | None = Field(None, description="In place of the agent's.")
    results: dict[str, str] | None = Field(
        None, description="Other text for earlier legs, by id, such as 1.1."
    )
    wait: bool = Field(False, description="Answer when the fork has ended or waits for a person.")


@router.post(
    "/v1/runs/{id}/fork",
    status_code=202,
    response_model=shapes.Run,
    responses={200: {"model": shapes.Run, "description": "With `wait`"}},
)
async def fork_run(request: Request, api: Shared, caller: Admin, id: str, body: Fork) -> Response:
    """A new run, apart from the thread, that keeps the passes before `at`. Nobody is sent its answer."""
    runtime, original = api.runtime, await visible(api, caller, id)
    if (body.model or "").startswith("local:"):
        raise Problem(422, "A request cannot name a file on the server. Put the model under [models].")
    if body.wait:
        streams.make_room(request, api, caller)
    async with intake.admitted(api, caller, original.tenant):
        made = await fork(runtime, id, **body.model_dump(exclude={"wait"}), **caller.reach)
    request.scope["rondel.run"] = made.id
    headers = location_of(request, made)
    if body.wait and (rested := await intake.at_rest(request, caller, made)):
        return Json(rested.to_json(), 200, headers)
    return Json((await runtime.get(made.id, **caller.view)).to_json(), 202, headers)
