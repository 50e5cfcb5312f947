"""From a request to a stored run, for every route that starts one."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Unpack

from fastapi import Header, Request

from rondel.common.errors import nearest
from rondel.core.calls.terms import NO_TERMS, Terms
from rondel.core.files import File
from rondel.core.run import Run
from rondel.server.answers import Problem
from rondel.server.api import Api, api_of
from rondel.server.auth.caller import Caller
from rondel.server.shapes import Attachment
from rondel.server.streams import hold
from rondel.service import receipts
from rondel.service.chat import chats
from rondel.service.operating import load
from rondel.service.runs import Input, Submission
from rondel.service.waits import steering

IdempotencyKey = Annotated[str | None, Header(description="The same key gives the same run.")]

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def agents_of(api: Api, caller: Caller) -> list[str]:
    return [name for name in api.runtime.agents if caller.reaches(name)]


def agent_named(api: Api, caller: Caller, name: str | None, *, status: int = 422) -> str:
    """The agent that a request is for. One that is closed to the caller is refused as if it did not exist."""
    if not (agents := agents_of(api, caller)) and caller.user:
        raise Problem(status, "No agent is open to users. The server's operator opens one with `public`.")
    if name is None and len(agents) == 1:
        return agents[0]
    if name is None:
        raise Problem(422, f"Name an agent. {nearest('', agents)}")
    if name not in agents:
        raise Problem(status, f"There is no agent {name[:100]!r}. {nearest(name[:100], agents)}")
    return name


async def decoded(attached: Sequence[Attachment]) -> list[File]:
    return (
        await asyncio.to_thread(lambda: [*map(_file, attached, range(1, len(attached) + 1))])
        if attached
        else []
    )


def _file(attachment: Attachment, number: int) -> File:
    try:
        # The `base64` command wraps its lines, and some encoders leave the padding out.
        text = attachment.data.encode("ascii").translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
        data = base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Problem(422, f"The data of file {number} is not base64.") from None
    return File(data, attachment.media_type, name=attachment.name, untrusted=attachment.untrusted)


async def key_of(
    request: Request, caller: Caller, agent: str, user: str | None, given: str | None
) -> str | None:
    """The submission's key: the one given, or one that a client's own repeats of this request will share."""
    api = await api_of(request)
    owner = receipts.Owner(caller.home, agent, user)
    key = await api.repeats.key(request, api.runtime, owner) if given is None else given
    request.scope["rondel.repeatable"] = key is not None
    return key


async def answering(request: Request) -> None:
    api = await api_of(request)
    await api.repeats.note_answered(request, api.runtime)


async def submit(
    request: Request,
    caller: Caller,
    agent: str,
    input: Input,
    terms: Terms = NO_TERMS,
    **options: Unpack[Submission],
) -> Run[Any]:
    """Stores a run, within the queue's limits, and gives it as the caller may see it."""
    api = await api_of(request)
    user = options["user"] = caller.user_for(options.get("user"))
    tenant = options["tenant"] = caller.home
    options["role"] = caller.role
    options["traceparent"] = request.headers.get("traceparent")
    async with admitted(
        api, caller, tenant, lambda: receipts.has_run(api.runtime, tenant, agent, user, options.get("key"))
    ):
        run = await chats.submit(api.runtime, agent, input, terms, options)
    request.scope["rondel.run"] = run.id
    return replace(await api.runtime.get(run.id, **caller.view), joined=run.joined)


async def steer(
    request: Request, caller: Caller, run: Run[Any], input: str, key: str | None, files: Sequence[File]
) -> Run[Any]:
    """Like `submit`, for a message to a run that the caller may see. It may become a run, too."""
    api = await api_of(request)
    async with admitted(
        api, caller, run.tenant, lambda: receipts.has_run(api.runtime, run.tenant, run.agent, run.user, key)
    ):
        steered = await api.runtime.steer(run.id, input, key=key, files=files, **caller.view)
    request.scope["rondel.run"] = steered.id
    return steered


async def retry(request: Request, caller: Caller, ended: Run[Any]) -> Run[Any]:
    """Like `submit`, for the retry of a run that the caller may see."""
    api = await api_of(request)
    async with admitted(api, caller, ended.tenant, lambda: receipts.has_retry(api.runtime, ended.id)):
        run = await api.runtime.retry(ended.id, **caller.reach, wait=False)
    request.scope["rondel.run"] = run.id
    return await api.runtime.get(run.id, **caller.view)


@contextlib.asynccontextmanager
async def admitted(
    api: Api, caller: Caller, tenant: str, is_repeat: Callable[[], Awaitable[bool]] | None = None
) -> AsyncIterator[None]:
    """Holds a place in the queue while a run is stored. Raises a 429 if there is none."""
    settings = api.settings
    # Those that are on their way in count too, or a burst would pass the limit whole.
    with (
        api.admitting.one_more((tenant, None)) as coming,
        api.admitting.one_more((tenant, caller.user or "")) as own_coming,
    ):
        queued, own = await load.queued(api.runtime, tenant, caller.user)
        full = None
        if queued + coming >= settings.max_queued:
            full = f"The queue is full, at {settings.max_queued:,} runs."
        elif caller.user and own + own_coming >= settings.max_queued_per_user:
            full = f"You already have {settings.max_queued_per_user:,} messages waiting."
        # A repeat adds nothing, and its sender must learn that the first was accepted.
        if full and not (is_repeat and await is_repeat()):
            raise Problem(429, f"{full} Try again later.")
        yield


async def at_rest(request: Request, caller: Caller, run: Run[Any]) -> Run[Any] | None:
    """The run once it has ended or waits. None if the server stops first, or the client leaves."""
    runtime = (await api_of(request)).runtime
    if rested := await hold(request, steering.reply_to(runtime, run, caller.role)):
        await answering(request)
    return rested
