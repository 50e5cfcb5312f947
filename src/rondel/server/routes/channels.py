"""Events from chat services."""

from typing import Any

from fastapi import Request, Response

from rondel.server.answers import Json, Problem
from rondel.server.api import Shared
from rondel.server.auth.access import routes
from rondel.service.runtime import channels_of

router = routes("channels")


@router.post("/channels/{name}", response_model=dict[str, Any])
async def receive_chat_event(request: Request, api: Shared, name: str) -> Response:
    """Its signature or secret token stands in for a key. The run is stored before the answer is sent."""
    await api.shares.take_for_webhook(request)
    body = await request.body()
    if (channels := channels_of(api.runtime)) is None:
        raise Problem(404, "There is no such channel.")
    status, answer = await channels.receive(name, request.headers, body)
    if status >= 400:
        raise Problem(status, answer["detail"])
    return Json(answer, status)
