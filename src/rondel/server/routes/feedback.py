"""Rating a run's answer, and making an eval case of it."""

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from rondel import replay
from rondel.core.feedback import Rating
from rondel.server import shapes
from rondel.server.answers import Json
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Operator, routes
from rondel.server.routes.runs import visible

router = routes("runs")

_YAML = "application/yaml"


class Rated(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    rating: Rating | None = Field(description="Null takes the feedback back.")
    comment: str | None = None
    user: str | None = Field(None, description="The run's user, if you pass their own rating on.")


@router.post("/v1/runs/{id}/feedback", response_model=shapes.Run)
async def give_feedback(api: Shared, caller: Actor, id: str, body: Rated) -> Response:
    """A run keeps its user's latest rating and staff's latest. A user is shown only their own."""
    await visible(api, caller, id)
    whose = caller.about(body.user)
    run = await api.runtime.feedback(id, body.rating, comment=body.comment, role=caller.role, **whose)
    return Json(run.to_json())


@router.get("/v1/runs/{id}/case", response_class=Response, responses={200: {"content": {_YAML: {}}}})
async def get_eval_case(api: Shared, caller: Operator, id: str) -> Response:
    """The run as a file for `rondel eval`, with its earlier turns and its tools' results."""
    run = await visible(api, caller, id)
    headers = {"Content-Disposition": f'attachment; filename="{run.id}.yaml"'}
    return Response(
        await replay.eval_case(api.runtime, id, **caller.reach), headers=headers, media_type=_YAML
    )
