"""Each agent as a model of Chat Completions."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request, Response

from rondel.core.run import Run
from rondel.server import intake, streams
from rondel.server.answers import Json, openai_error
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, routes
from rondel.server.fronts import notices
from rondel.server.intake import IdempotencyKey
from rondel.server.openai.answer import Answer
from rondel.server.openai.request import ChatRequest

router = routes("openai")
router.responses = {"default": {"description": "An error in OpenAI's form", "content": {Json.media_type: {}}}}


@router.get("/v1/models", response_model=dict[str, Any])
async def list_models(api: Shared, caller: Actor) -> Response:
    return Json({"object": "list", "data": [_model(name) for name in intake.agents_of(api, caller)]})


@router.get("/v1/models/{model}", response_model=dict[str, Any])
async def get_model(api: Shared, caller: Actor, model: str) -> Response:
    return Json(_model(intake.agent_named(api, caller, model, status=404)))


@router.post(
    "/v1/chat/completions",
    response_model=dict[str, Any],
    responses={200: {"content": {streams.MEDIA_TYPE: {}}}},
)
async def complete_chat(
    request: Request,
    api: Shared,
    caller: Actor,
    body: ChatRequest,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """One whole turn, on the thread that gave the request's earlier messages."""
    answer = await Answer.start(request, api, caller, body, idempotency_key)
    if body.stream:
        frames = _chunks(answer, with_usage=bool(body.stream_options and body.stream_options.include_usage))
        error = streams.frame(openai_error(503, notices.cut_short(answer.run)))
        await intake.answering(request)
        return streams.Stream(api, frames, headers=answer.headers, if_cut_short=error)
    text = await answer.whole()
    message = {"role": "assistant", "content": None, "refusal": None}
    message["refusal" if answer.is_refusal else "content"] = text
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(answer)}
    ending = {"choices": [choice], "usage": _usage(answer.run), "rondel": answer.outcome()}
    return Json(_head(answer.run, "chat.completion") | ending, headers=answer.headers)


async def _chunks(answer: Answer, *, with_usage: bool) -> AsyncGenerator[bytes]:
    head = _head(answer.run, "chat.completion.chunk")

    def chunk(delta: dict[str, str], reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return streams.frame(head | {"choices": [choice]} | more)

    yield chunk({"role": "assistant", "content": ""})
    async with contextlib.aclosing(answer.pieces()) as pieces:
        async for text in pieces:
            yield chunk({"refusal" if answer.is_refusal else "content": text})
    if answer.run.status == "failed":
        yield streams.frame(openai_error(502, answer.text))
        return
    yield chunk({}, _finish_reason(answer), rondel=answer.outcome())
    if with_usage:
        yield streams.frame(head | {"choices": [], "usage": _usage(answer.run)})
    yield b"data: [DONE]\n\n"


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.was_cut_off else "content_filter" if answer.run.status == "refused" else "stop"


def _head(run: Run[Any], kind: str) -> dict[str, Any]:
    return {"id": run.id, "object": kind, "created": int(run.created_at.timestamp()), "model": run.agent}


def _usage(run: Run[Any]) -> dict[str, Any]:
    return {
        "prompt_tokens": run.usage.input_tokens,
        "completion_tokens": run.usage.output_tokens,
        "total_tokens": run.usage.input_tokens + run.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": run.usage.cached_tokens},
    }


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "rondel"}
