"""Each agent as a model, for OpenAI's clients."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request, Response

from rondel.common import jsontext
from rondel.core.run import Run
from rondel.server import intake, streams
from rondel.server.answers import Json, Problem, openai_error
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Actor, routes
from rondel.server.auth.caller import Caller
from rondel.server.intake import IdempotencyKey
from rondel.server.openai.append_only import AppendOnlyText
from rondel.server.openai.request import ChatRequest, turn_of

router = routes("openai")
router.responses = {"default": {"description": "An error in OpenAI's form", "content": {Json.media_type: {}}}}

_FINISH_REASONS = {"stopped": "length", "refused": "content_filter"}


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
    """One whole turn, on a new thread whose history is the request's earlier messages."""
    agent, turn = intake.agent_named(api, caller, body.model, status=404), turn_of(body)
    # Chat clients fill `user` with ids of their own, which must not lock a person out.
    user = caller.user or body.user or None
    key = await intake.key_of(request, caller, agent, user, idempotency_key)
    streams.make_room(request, api, caller)
    run = await intake.submit(
        request,
        caller,
        agent,
        turn.input,
        user=user,
        key=key,
        history=turn.history,
        files=await intake.decoded(turn.files),
    )
    headers = {"x-rondel-run": run.id}
    cut_short = f"The connection was ended early. The run {run.id} goes on."
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        frames, error = _chunks(api, caller, run, with_usage), streams.frame(openai_error(503, cut_short))
        await intake.answering(request)
        return streams.Stream(api, frames, headers=headers, if_cut_short=error)
    if (rested := await intake.at_rest(request, caller, run)) is None:
        raise Problem(503, cut_short)
    if rested.status == "failed":
        raise Problem(502, _text(rested))
    message = {"role": "assistant", "content": _text(rested), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(rested)}
    ending = {"choices": [choice], "usage": _usage(rested), "rondel": _outcome(rested)}
    return Json(_head(rested, "chat.completion") | ending, headers=headers)


async def _chunks(api: Api, caller: Caller, run: Run[Any], with_usage: bool) -> AsyncGenerator[bytes]:
    runtime, head, told = api.runtime, _head(run, "chat.completion.chunk"), AppendOnlyText()

    def chunk(delta: dict[str, str], reason: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return streams.frame(head | {"choices": [choice]} | more)

    yield chunk({"role": "assistant", "content": ""})
    # Anything beside a structured answer would keep it from parsing.
    as_it_comes = runtime.agents[run.agent].output is None
    async with contextlib.aclosing(runtime.events(run.id, **caller.view)) as events:
        async for event in events:
            if as_it_comes and (text := told.tell(event)):
                yield chunk({"content": text})
            if event.type == "run.ended" and event.run:
                run = event.run
            # A repeated key replays the waits that are already over.
            elif event.type == "run.waiting":
                if (run := await runtime.get(run.id, **caller.view)).status == "waiting":
                    break
    if run.status == "failed":
        yield streams.frame(openai_error(502, _text(run)))
        return
    if text := told.finish(_text(run)):
        yield chunk({"content": text})
    yield chunk({}, _finish_reason(run), rondel=_outcome(run))
    if with_usage:
        yield streams.frame(head | {"choices": [], "usage": _usage(run)})
    yield b"data: [DONE]\n\n"


def _text(run: Run[Any]) -> str:
    if run.status == "done":
        output = run.to_json()["output"]
        return output if isinstance(output, str) else jsontext.dumps(output)
    if run.status == "waiting" and (asked := [one for one in run.waiting_for if one.kind != "approval"]):
        said = " ".join(filter(None, (part for one in asked for part in (one.text, one.url))))
        return f"{said}\n\n{run.explain()} The run {run.id} goes on after that."
    if run.status == "waiting":
        tools = ", ".join(dict.fromkeys(one.tool for one in run.approvals)) or "a call"
        return f"This is waiting for a person's approval of {tools}. The run {run.id} goes on after that."
    return f"The run {run.id} has no answer. {run.explain()}"


def _finish_reason(run: Run[Any]) -> str:
    return _FINISH_REASONS.get(run.status, "stop")


def _head(run: Run[Any], kind: str) -> dict[str, Any]:
    return {"id": run.id, "object": kind, "created": int(run.created_at.timestamp()), "model": run.agent}


def _usage(run: Run[Any]) -> dict[str, Any]:
    return {
        "prompt_tokens": run.usage.input_tokens,
        "completion_tokens": run.usage.output_tokens,
        "total_tokens": run.usage.input_tokens + run.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": run.usage.cached_tokens},
    }


def _outcome(run: Run[Any]) -> dict[str, Any]:
    whole = run.to_json()
    return {name: whole[name] for name in ("status", "reason", "flags", "citations", "approvals")}


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "rondel"}
