"""Rating a run's answer."""

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from rondel.core.feedback import Rating
from rondel.server import shapes
from rondel.server.answers import Json
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, routes
from rondel.server.routes.runs import visible

router = routes("runs")


class Rated(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    rating: Rating | None = Field(description="Null takes the feedback back.")
    comment: str | None = None


@router.post("/v1/runs/{id}/feedback", response_model=shapes.Run)
async def give_feedback(api: Shared, caller: Actor, id: str, body: Rated) -> Response:
    """It takes the place of any feedback that the run had."""
    await visible(api, caller, id)
    return Json((await api.runtime.feedback(id, body.rating, comment=body.comment, **caller.view)).to_json())
