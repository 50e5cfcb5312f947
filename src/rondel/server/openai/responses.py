"""Each agent as a model of the Responses API."""

import contextlib
import itertools
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request, Response

from rondel.server import intake, streams
from rondel.server.answers import Json, Problem, openai_error
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, routes
from rondel.server.fronts import notices
from rondel.server.fronts.conversation import REPLY_ID, Conversation, Reply
from rondel.server.intake import IdempotencyKey
from rondel.server.openai import chat
from rondel.server.openai.answer import Answer
from rondel.server.openai.request import ResponseRequest
from rondel.server.routes.runs import visible

router = routes("openai")
router.responses = chat.router.responses

Fields = dict[str, Any]

_STATUSES = {"queued": "queued", "running": "in_progress", "failed": "failed", "cancelled": "cancelled"}
_PAST_ALL = 2**31 - 1  # The number of an event that is written before its place is known.
_ECHOED = {"instructions", "max_output_tokens", "previous_response_id"}


@router.post(
    "/v1/responses", response_model=dict[str, Any], responses={200: {"content": {streams.MEDIA_TYPE: {}}}}
)
async def create_response(
    request: Request,
    api: Shared,
    caller: Actor,
    body: ResponseRequest,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """One whole turn, on the thread of `previous_response_id`, of `conversation`, or of the earlier input."""
    answer = await Answer.start(request, api, caller, body, idempotency_key)
    echoed = body.model_dump(include=_ECHOED) | {"tool_choice": body.tool_choice or "auto"}
    if not body.stream:
        return Json(_response(answer, await answer.whole()) | echoed, headers=answer.headers)
    await intake.answering(request)
    error = _Events(_PAST_ALL).error(503, notices.cut_short(answer.run))
    return streams.Stream(api, _frames(answer, echoed), headers=answer.headers, if_cut_short=error)


@router.get("/v1/responses/{id}", response_model=dict[str, Any])
async def get_response(request: Request, api: Shared, caller: Actor, id: str) -> Response:
    """As it stands now, so this is where the answer of a run that waited is read."""
    if not (named := REPLY_ID.fullmatch(id)):
        raise Problem(404, f"There is no response {id[:100]!r}.", field="id")
    run = await visible(api, caller, named[1])
    answer = Answer(Conversation(request, api, caller, run.agent, run.user), Reply(run, int(named[2] or 0)))
    return Json(_response(answer, None if run.status in ("queued", "running", "failed") else answer.text))


def _response(answer: Answer, text: str | None) -> Fields:
    run, usage = answer.run, answer.run.usage
    why = "max_output_tokens" if answer.was_cut_off else "content_filter" if run.status == "refused" else None
    return {
        "id": answer.reply.id,
        "object": "response",
        "created_at": int(run.created_at.timestamp()),
        "model": run.agent,
        "status": _STATUSES.get(run.status) or ("incomplete" if why else "completed"),
        "error": {"code": "server_error", "message": answer.text} if run.status == "failed" else None,
        "incomplete_details": why and {"reason": why},
        "output": [] if text is None else [_item(answer, [_part(answer, text)])],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
        "rondel": answer.outcome(),
    }


def _item(answer: Answer, content: list[Fields]) -> Fields:
    status = "completed" if content else "in_progress"
    return {
        "id": f"msg_{answer.reply.id}",
        "type": "message",
        "role": "assistant",
        "status": status,
        "content": content,
    }


def _part(answer: Answer, text: str) -> Fields:
    if answer.is_refusal:
        return {"type": "refusal", "refusal": text}
    annotations = [
        {"type": "file_citation", "file_id": one.id, "filename": one.source or one.kind, "index": at}
        for one in answer.run.citations
        if (at := text.rfind(one.marker)) >= 0
    ]
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


class _Events:
    def __init__(self, first: int = 0) -> None:
        self._numbers = itertools.count(first)

    def frame(self, type: str, **fields: Any) -> bytes:
        event = {"type": type, "sequence_number": next(self._numbers)} | fields
        return f"event: {type}\n".encode() + streams.frame(event)

    def error(self, status: int, message: str) -> bytes:
        """OpenAI documents flat fields, and its clients raise only for an `error`. So it has both."""
        fields = {"code": "server_error", "message": message, "param": None}
        nested = openai_error(status, message)["error"] | fields
        return self.frame("error", **fields, error=nested)


async def _frames(answer: Answer, echoed: Fields) -> AsyncGenerator[bytes]:
    events = _Events()
    begun = _response(answer, None) | echoed | {"status": "in_progress", "usage": None, "error": None}
    place = {"item_id": f"msg_{answer.reply.id}", "output_index": 0, "content_index": 0}
    yield events.frame("response.created", response=begun)
    yield events.frame("response.in_progress", response=begun)
    yield events.frame("response.output_item.added", output_index=0, item=_item(answer, []))
    said: list[str] = []
    async with contextlib.aclosing(answer.pieces()) as pieces:
        async for text in pieces:
            if not said:
                yield events.frame("response.content_part.added", **place, part=_part(answer, ""))
            said.append(text)
            kind = "refusal" if answer.is_refusal else "output_text"
            yield events.frame(f"response.{kind}.delta", **place, delta=text, logprobs=[])
    if answer.run.status == "failed":
        yield events.error(502, answer.text)
        yield events.frame("response.failed", response=_response(answer, None) | echoed)
        return
    response = _response(answer, "".join(said)) | echoed
    [item] = response["output"]
    [part] = item["content"]
    if not said:
        yield events.frame("response.content_part.added", **place, part=part)
    for number, annotation in enumerate(part.get("annotations", ())):
        yield events.frame(
            "response.output_text.annotation.added", **place, annotation_index=number, annotation=annotation
        )
    whole = {"refusal" if answer.is_refusal else "text": "".join(said)}
    yield events.frame(f"response.{part['type']}.done", **place, **whole, logprobs=[])
    yield events.frame("response.content_part.done", **place, part=part)
    yield events.frame("response.output_item.done", output_index=0, item=item)
    yield events.frame(
        "response.completed" if response["status"] == "completed" else "response.incomplete",
        response=response,
    )
