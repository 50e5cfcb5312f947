"""One call of an agent's tool, from its arguments to its result.

MCP has no idempotency key, and a client sends a broken call again. So a call leaves a bookmark at a digest of
its arguments until it has had an answer, and the same call finds that run meanwhile.
"""

import asyncio
import base64
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

import mcp_types as types
from fastapi import Request
from mcp.shared.exceptions import MCPError

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.common.ids import digest, new_id
from rondel.core.calls.terms import Terms
from rondel.core.files import image_type
from rondel.core.run import Run
from rondel.server.answers import Problem, status_and_detail
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.server.fronts import files, following, leaving, notices
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.mcp import cancelling
from rondel.server.mcp.tools import agents_by_tool, structure_of
from rondel.service.chat import chats
from rondel.settings.workflow import as_text

Progress = Callable[[float, None, str], Awaitable[None]]

_MOST_RACING = 20
_SHARED = (
    "[An identical call had not had its answer yet, and this is that answer. The work was done once. "
    "To have it done once more, make the call again.]"
)
_STEPS = {
    "run.started": "Started",
    "model.requested": "Thinking",
    "leg.started": "Calling",
    "run.paused": "Waiting, because an operator has paused the agent",
}


async def call(
    request: Request, api: Api, caller: Caller, params: types.CallToolRequestParams, progress: Progress
) -> types.CallToolResult:
    agents = agents_by_tool(api, caller)
    if (agent := agents.get(params.name)) is None:
        name = params.name[:100]
        raise MCPError(types.INVALID_PARAMS, f"There is no tool {name!r}. {nearest(name, agents)}")
    try:
        given = checks.known_keys("The call", params.arguments or {}, ("input", "thread"))
        if "input" not in given:
            raise ConfigError("The call needs `input`, the message for the agent.")
        input = as_text(given["input"]) if agent.is_workflow else checks.text("input", given["input"])
        thread = None if given.get("thread") in (None, "") else checks.text("thread", given["thread"])
        # Whom a call is for comes from the key or a header, and never from the client's model.
        talk = Conversation.of(request, api, caller, agent.name, request.query_params.get("user"))
        return await _Call(talk, input, thread).result(progress)
    except Problem as refusal:
        return _failure(refusal.detail)
    except RondelError as error:
        return _failure(status_and_detail(error)[1])


class _Call:
    def __init__(self, talk: Conversation, input: str, thread: str | None) -> None:
        self._talk, self._input, self._thread = talk, input, thread
        self._place = talk.place("mcp", talk.caller.id, thread, input)
        self._has_rested = False
        self._shares = False  # The answer is that of an identical call, which its client may not have meant.

    async def result(self, progress: Progress) -> types.CallToolResult:
        talk, beginning = self._talk, asyncio.create_task(self._begin())

        # A client may leave when its run is stored but not yet known here. So the beginning outlasts it.
        async def finish_beginning() -> None:
            if not talk.has_left:
                beginning.cancel()
            await asyncio.gather(beginning, return_exceptions=True)

        talk.request.scope["rondel.until_end"].push_async_callback(finish_beginning)
        run = await asyncio.shield(beginning)
        async with contextlib.aclosing(following.events(talk, run)) as events:
            async for event in events:
                run = event.run or run
                if doing := _STEPS.get(event.type):
                    await progress(event.id, None, f"{doing} {event.tool or ''}".rstrip())
        self._has_rested = True
        result = await self._result_of(run)
        # A question is an answer too: the same words, such as "Yes", may be the reply to it.
        if run.status in ("done", "refused") or (_asks_in_words(run) and not run.approvals):
            await talk.unbookmark(self._place, self._key)
        return result

    async def _begin(self) -> Run[Any]:
        """Starts or joins the run, and sees to it that a client which leaves cancels it."""
        # A run that is stored starts at once, and a workflow's first step does not wait for a model.
        if await cancelling.take_early(self._talk):
            raise Problem(409, "The call was cancelled before it began.")
        talk, (reply, is_joined) = self._talk, await self._take()
        run = reply.run
        talk.request.scope["rondel.run"] = run.id
        joins = await leaving.join(talk, run.id) if is_joined else set[str]()

        async def cancel_if_left() -> None:
            if talk.has_left and not self._has_rested:
                await leaving.cancel(talk, run.id, joins, may_repeat=True)

        # Whoever only looks in on a run that a person has approved does not take that back by leaving.
        if not (is_joined and (await chats.conduct(talk.api.runtime, run.id)).asked):
            talk.request.scope["rondel.until_end"].push_async_callback(cancel_if_left)
            await cancelling.allow(talk, run.id, joins)
        return run

    async def _take(self) -> tuple[Reply, bool]:
        """The run for this call, and whether an earlier one made it."""
        talk, new = self._talk, new_id("call")
        if not await talk.bookmarks(self._place, 1):
            await talk.bookmark(self._place, new)
        self._key = min(await talk.bookmarks(self._place, _MOST_RACING), default=new)
        if self._key != new:
            await talk.unbookmark(self._place, new)
        if talk.has_left:
            raise Problem(503, "The connection was ended before the run began.")
        # A model chooses the name, so it must not reach the threads of other ways in, or of other keys.
        owner = "" if talk.user else f"{digest(talk.caller.id)[:8]}:"
        thread = f"mcp:{owner}{self._thread or self._key}"
        reply = await talk.send(self._input, thread=thread, key=self._key, terms=Terms(may_be_held=True))
        if self._key == new:
            return reply, False
        conduct = await chats.conduct(talk.api.runtime, reply.run.id)
        if reply.run.status in ("done", "refused") and conduct.asked:
            return reply, True  # It has come for the outcome, even if that is a denial.
        if again := await talk.again(reply):
            self._shares = again.id == reply.id and not conduct.asked
            return again, True
        await talk.unbookmark(self._place, self._key)
        return await self._take()

    async def _result_of(self, run: Run[Any]) -> types.CallToolResult:
        talk = self._talk
        meta = {"rondel/run": {"id": run.id, "status": run.status, "flags": run.flags}}
        said = [notices.text_of(talk, run)]
        if _asks_in_words(run):
            name = jsontext.dumps(self._thread or self._key)
            said.append(
                f"To answer, call this tool with the person's answer as input, and the thread {name}."
            )
        elif run.status == "waiting":
            said.append("Make the same call again later for the outcome. That starts nothing new.")
        elif run.status == "done":
            waiting = await talk.pending(run.thread)
            said += [notices.still_waiting(talk, one.run) for one in waiting if one.run.approvals]
            said += [_SHARED] * self._shares
            said += ["[This answer was cut off at a limit.]"] * ("cut_off" in run.flags)
        output = run.to_json()["output"]
        return types.CallToolResult(
            content=[
                *(types.TextContent(text=jsontext.well_formed(text)) for text in said),
                *await self._files(run),
            ],
            structured_content=output if structure_of(talk.api.runtime.agents[talk.agent]) else None,
            is_error=run.status != "done",
            _meta=meta,
        )

    async def _files(self, run: Run[Any]) -> list[types.ContentBlock]:
        blocks: list[types.ContentBlock] = []
        async for output, data in files.inlined(self._talk, run):
            uri, kind = f"{files.link(self._talk, run, output)}#{quote(output.name)}", output.media_type
            if data is None:
                blocks.append(types.ResourceLink(uri=uri, name=output.name, mime_type=kind, size=output.size))
            elif image := image_type(data):
                blocks.append(types.ImageContent(data=base64.b64encode(data).decode(), mime_type=image))
            elif kind.startswith("audio/"):
                blocks.append(types.AudioContent(data=base64.b64encode(data).decode(), mime_type=kind))
            else:
                blocks.append(types.EmbeddedResource(resource=_contents(uri, kind, data)))
        return blocks


def _asks_in_words(run: Run[Any]) -> bool:
    return any(question.schema is None for question in run.questions)


def _contents(uri: str, kind: str, data: bytes) -> types.TextResourceContents | types.BlobResourceContents:
    if kind.startswith("text/") or kind.endswith("json"):
        with contextlib.suppress(UnicodeDecodeError):
            return types.TextResourceContents(uri=uri, mime_type=kind, text=data.decode())
    return types.BlobResourceContents(uri=uri, mime_type=kind, blob=base64.b64encode(data).decode())


def _failure(why: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=jsontext.well_formed(why))], is_error=True)
