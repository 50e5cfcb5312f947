"""Where a job reports the result that a tool deferred. Its handle stands in for a key.

A third party cannot be told what shape to send, so the whole body is the result.
"""

import contextlib
from typing import Any

from fastapi import Request, Response

from rondel.common import jsontext, limits
from rondel.server.answers import Problem
from rondel.server.api import Api, Shared
from rondel.server.auth.access import routes
from rondel.server.bodies import media_type_of
from rondel.service.waits import deferred

router = routes("callbacks")

_ANY_BODY: dict[str, Any] = {"requestBody": {"content": {"application/json": {}, "text/plain": {}}}}


@router.post("/callbacks/{handle}", status_code=204, openapi_extra=_ANY_BODY)
async def give_result(request: Request, api: Shared, handle: str) -> Response:
    """The body, as text or JSON, is the tool's result. 409 if it has one, or waits no longer."""
    text = result = await _body(request, api, handle)
    if media_type_of(request).endswith("json"):
        # Its sender may never try again, so a body that is not the JSON that it claims to be is still taken.
        with contextlib.suppress(ValueError):
            result = jsontext.parse(text)
    await api.runtime.resolve(handle, result)
    return Response(status_code=204)


@router.post("/callbacks/{handle}/error", status_code=204, openapi_extra=_ANY_BODY)
async def give_error(request: Request, api: Shared, handle: str) -> Response:
    """The job failed, and the body says why."""
    await api.runtime.resolve(handle, error=await _body(request, api, handle))
    return Response(status_code=204)


async def _body(request: Request, api: Api, handle: str) -> str:
    """None of it is read for a handle that no call awaits."""
    await api.shares.take_for_callback(request, handle)
    async with api.shares.to_look_up_a_handle():
        await deferred.check(api.runtime, handle)
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limits.DEFERRED_RESULT_CHARS:
            raise Problem(413, f"A deferred result may have at most {limits.DEFERRED_RESULT_CHARS:,} bytes.")
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Problem(422, "The body is not UTF-8.") from None
