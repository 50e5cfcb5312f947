"""Starting, reading, following, steering, cancelling and retrying runs."""

import contextlib
import re
from collections.abc import AsyncGenerator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Header, Query, Request, Response

from rondel.common import jsontext
from rondel.common.errors import NotFound
from rondel.core.entries import UNFINISHED
from rondel.core.files import image_type
from rondel.core.run import Event, Run
from rondel.intake import filters
from rondel.server import intake, shapes, streams
from rondel.server.answers import Json, Problem, page
from rondel.server.api import Api, Shared, api_of
from rondel.server.auth.access import Actor, Anyone, Limit, Named, routes
from rondel.server.auth.caller import Caller
from rondel.server.filters import Filters, within_reach
from rondel.server.intake import IdempotencyKey
from rondel.service import lists
from rondel.service.runs import stop
from rondel.service.waits import steering

router = routes("runs")

STARTED: dict[int | str, dict[str, Any]] = {
    200: {"model": shapes.Run, "description": "With `wait` or `stream`", "content": {streams.MEDIA_TYPE: {}}}
}

_LARGEST_ID = 10**9


@router.post("/v1/runs", status_code=202, response_model=shapes.Run, responses=STARTED)
async def start_run(
    request: Request, caller: Actor, body: shapes.Submission, idempotency_key: IdempotencyKey = None
) -> Response:
    return await start(request, caller, body, body.thread, idempotency_key)


async def start(
    request: Request, caller: Caller, message: shapes.Message, thread: str | None, key: str | None
) -> Response:
    api = await api_of(request)
    if caller.user and (message.context is not None or message.delay):
        raise Problem(403, "A user's key cannot set `context` or `delay`.")
    if caller.user and message.model is not None:
        raise Problem(403, "A user's key cannot choose the `model`.")
    _check_files(caller, message.files)
    agent = intake.agent_named(api, caller, message.agent)
    key = await intake.key_of(request, caller, agent, caller.user_for(message.user), key)
    if message.wait or message.stream:
        streams.make_room(request, api, caller)
    run = await intake.submit(
        request,
        caller,
        agent,
        message.input,
        user=message.user,
        thread=thread,
        key=key,
        context=message.context,
        delay=message.delay,
        budget=message.budget.model_dump(exclude_none=True) if message.budget else None,
        model=message.model,
        files=await intake.decoded(message.files or []),
    )
    return await _answer(request, caller, run, message)


def _check_files(caller: Caller, files: list[shapes.Attachment] | None) -> None:
    if caller.user and not all(file.untrusted for file in files or ()):
        raise Problem(403, "A user's key cannot attach a file as trusted. Leave `untrusted` out.")


def location_of(request: Request, run: Run[Any]) -> dict[str, str]:
    return {"Location": f"{quote(request.scope.get('root_path', ''))}/v1/runs/{run.id}"}


async def _answer(request: Request, caller: Caller, run: Run[Any], how: shapes.Answering) -> Response:
    api = await api_of(request)
    headers = location_of(request, run)
    if how.stream or not how.wait:
        await intake.answering(request)
    if how.stream:
        return streams.Stream(api, _frames_for(api, caller, run), headers=headers)
    if how.wait and (rested := await intake.at_rest(request, caller, run)):
        return Json(rested.to_json(), 200, headers)
    return Json(run.to_json(), 202, headers)


@router.get("/v1/runs", response_model=shapes.Page[shapes.Run])
async def list_runs(
    api: Shared,
    caller: Anyone,
    given: Filters,
    sort: lists.Sort = "newest",
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """The newest first, or the costliest. A search may give a short page: go on until `next` is null."""
    if caller.role == "user" and (given.get("tool_error") or given.get("unclaimed")):
        raise Problem(403, "A user's key cannot filter by `tool_error` or `unclaimed`.")
    which = filters.checked(within_reach(caller, given))._replace(agents=caller.agents)
    return page(*await lists.runs(api.runtime, which, limit, cursor, caller.view, sort))


async def visible(api: Api, caller: Caller, id: str) -> Run[Any]:
    """The run as the caller may see it. Raises NotFound for someone else's, or a closed agent's."""
    run = await api.runtime.get(id, **caller.view)
    if not caller.reaches(run.agent):
        raise NotFound(f"There is no run {id!r}.")
    return run


@router.get("/v1/runs/{id}", response_model=shapes.Run)
async def get_run(api: Shared, caller: Anyone, id: str) -> Response:
    return Json((await visible(api, caller, id)).to_json())


@router.post("/v1/runs/{id}/cancel", response_model=shapes.Run)
async def cancel_run(api: Shared, caller: Actor, id: str) -> Response:
    """A run that has already ended is returned as it is."""
    await stop(api.runtime, await visible(api, caller, id), caller.reach)
    return Json((await visible(api, caller, id)).to_json())


@router.post("/v1/runs/{id}/retry", status_code=202, response_model=shapes.Run, responses=STARTED)
async def retry_run(
    request: Request, api: Shared, caller: Actor, id: str, body: shapes.Answering | None = None
) -> Response:
    """A failed, stopped or cancelled run goes on, as a new run. Asking again gives the same new run."""
    ended, how = await visible(api, caller, id), body or shapes.Answering.model_validate({})
    if how.wait or how.stream:
        streams.make_room(request, api, caller)
    return await _answer(request, caller, await intake.retry(request, caller, ended), how)


@router.post("/v1/runs/{id}/steer", status_code=202, response_model=shapes.Run, responses=STARTED)
async def steer_run(
    request: Request,
    api: Shared,
    caller: Actor,
    id: str,
    body: shapes.Steering,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """The run's next pass is shown the message. One that comes too late is the thread's next turn."""
    run = await visible(api, caller, id)
    _check_files(caller, body.files)
    if body.wait or body.stream:
        streams.make_room(request, api, caller)
    files = await intake.decoded(body.files or [])
    steered = await intake.steer(request, caller, run, body.input, idempotency_key, files)
    return await _answer(request, caller, steered, body)


@router.get("/v1/runs/{id}/journal", response_model=shapes.Page[shapes.Event])
async def get_journal(api: Shared, caller: Anyone, id: str) -> Response:
    """The events that are stored so far."""
    await visible(api, caller, id)
    return page([event.to_json() for event in await api.runtime.journal(id, **caller.view)])


@router.get(
    "/v1/runs/{id}/events",
    response_class=Response,
    responses={200: {"content": {streams.MEDIA_TYPE: {}}}, 204: {"description": "You have seen the end"}},
)
async def follow_run(
    request: Request,
    api: Shared,
    caller: Anyone,
    id: str,
    after: Annotated[int, Query(ge=0, le=_LARGEST_ID)] = 0,
    # Clients that have seen no event may send it empty.
    last_event_id: Annotated[str, Header(pattern="^[0-9]{0,9}$")] = "",
) -> Response:
    """Server-sent events, stored and then live, up to `run.ended`."""
    run = await visible(api, caller, id)
    after = int(last_event_id or after)
    if after and run.status not in UNFINISHED and after == (await _ending(api, caller, id)).id:
        return Response(status_code=204)  # Only this stops an EventSource from reconnecting.
    streams.make_room(request, api, caller)
    return streams.Stream(api, _frames(api, caller, id, after))


async def _frames_for(api: Api, caller: Caller, submitted: Run[Any]) -> AsyncGenerator[bytes]:
    """Of the run that answers a message, from that message on."""
    id, after = await steering.events_from(api.runtime, submitted)
    async with contextlib.aclosing(_frames(api, caller, id, after)) as frames:
        async for frame in frames:
            yield frame


async def _frames(api: Api, caller: Caller, id: str, after: int) -> AsyncGenerator[bytes]:
    ended = False
    async with contextlib.aclosing(api.runtime.events(id, after=after, **caller.view)) as events:
        async for event in events:
            ended = event.type == "run.ended"
            yield streams.frame(event.to_json(), None if event.type.startswith("text.") else event.id)
    if not ended:  # `after` lay beyond the end, and the client must still learn of it.
        ending = await _ending(api, caller, id)
        yield streams.frame(ending.to_json(), ending.id)


async def _ending(api: Api, caller: Caller, id: str) -> Event:
    # The write-back's events come after it.
    return next(one for one in await api.runtime.journal(id, **caller.view) if one.type == "run.ended")


@router.get(
    "/v1/runs/{id}/files/{file_id}", response_class=Response, responses={200: {"content": {"*/*": {}}}}
)
async def get_file(api: Shared, caller: Anyone, id: str, file_id: str) -> Response:
    """An image is served as what its bytes say. Anything else is a download, whatever it was labelled."""
    await visible(api, caller, id)
    file = await api.runtime.file(id, file_id, **caller.view)
    image = image_type(file.data)
    name = quote(re.sub(r"[\x00-\x1f/\\]", "_", jsontext.well_formed(file.name or file_id))[-200:], safe="")
    headers = {
        "Content-Disposition": f"{'inline' if image else 'attachment'}; filename*=UTF-8''{name}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(file.data, headers=headers, media_type=image or "application/octet-stream")
