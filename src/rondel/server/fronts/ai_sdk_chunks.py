"""A reply's steps as chunks of the AI SDK's UI message stream."""

from collections.abc import Iterator
from typing import Any

from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.server.fronts import decisions, notices
from rondel.server.fronts.conversation import Conversation
from rondel.server.fronts.following import (
    Call,
    NewPass,
    Paused,
    Rested,
    Result,
    Step,
    Text,
    Unpaused,
    Waiting,
    Withdrawn,
)
from rondel.server.openai.append_only import WITHDRAWN

Chunk = dict[str, Any]
_FINISH_REASONS = {
    "stopped": "length",
    "refused": "content-filter",
    "cancelled": "other",
    "waiting": "tool-calls",
}


class ChunkWriter:
    """Turns steps into chunks. No field may be null, because the client would then fail the chat."""

    def __init__(self, talk: Conversation, *, can_reset: bool) -> None:
        self._talk, self._can_reset = talk, can_reset
        self._texts = 0
        self._in_text = self._in_step = self._step_has_calls = False
        self._said: list[str] = []  # The model's text in this step.

    def write(self, step: Step) -> Iterator[Chunk]:
        match step:
            case NewPass():
                yield from self._step_without_calls()
            case Text(text):
                self._said.append(text)
                yield from self._say(text)
            case Withdrawn() if self._can_reset:
                self._in_text, self._said = False, []
                yield {"type": "reset-step"}
            case Withdrawn():
                yield from self._say(WITHDRAWN)
                yield from self._end_text(providerMetadata={"rondel": {"withdrawn": True}})
            case Paused():
                yield from self._end_text()
                yield from self._step_without_calls()
                yield from self._note(notices.PAUSED)
            case Unpaused() if self._can_reset:  # The note can only go with the whole of its step.
                yield {"type": "reset-step"}
                yield from self._say("".join(self._said)) if self._said else ()
            case Call():
                yield from self._call(step)
            case Result():
                yield _result(step)
            case Rested(run, waits, is_news):
                yield from self._end_text()
                yield from self._ask(run, waits, is_news) if run.status == "waiting" else _sources(run)

    def finish(self, run: Run[Any], note: str) -> Iterator[Chunk]:
        if run.status == "failed":
            yield {"type": "error", "errorText": notices.text_of(self._talk, run)}
            return
        if run.status not in ("done", "waiting"):
            note = notices.text_of(self._talk, run)
        if run.status != "waiting":
            # A client may send the chat again by itself, as long as its last step has finished calls.
            yield from self._step_without_calls()
        yield from self._note(note)
        yield from [{"type": "finish-step"}] if self._in_step else []
        reason = "length" if "cut_off" in run.flags else _FINISH_REASONS.get(run.status, "stop")
        about = {"status": run.status, "flags": run.flags}
        yield {"type": "finish", "finishReason": reason, "messageMetadata": about}

    def _ask(self, run: Run[Any], waits: list[Waiting], is_news: bool) -> Iterator[Chunk]:
        own = [one for one in waits if decisions.is_theirs(self._talk, one.asked)]
        for one in waits:
            yield from self._call(one.call) if one.call and not one.is_shown and one not in own else ()
        # A client sends its decisions whenever its last step has some, and no call that is still open. So
        # that step may hold neither decisions that were taken, nor a call that waits for someone else.
        if not own or not all(one.is_shown for one in own):
            yield from self._step_without_calls()
        yield from self._note(
            notices.waiting(self._talk, run, [one.wait.id for one in own]) if is_news else ""
        )
        for one in waits:
            if one.call and one in own:
                yield from () if one.is_shown else self._call(one.call)
                if isinstance(one.asked, Approval):
                    yield {
                        "type": "tool-approval-request",
                        "approvalId": one.wait.id,
                        "toolCallId": one.call.id,
                    }
                elif one.asked and is_news:  # A page that knows only text can then show it, and answer it.
                    yield from self._note(notices.question(one.asked))
            data = one.wait.to_json() | (one.asked.to_json() if one.asked else {})
            data |= {"toolCallId": one.call and one.call.id, "yours": one in own}
            yield {"type": "data-wait", "id": one.wait.id, "data": data}

    def _call(self, call: Call) -> Iterator[Chunk]:
        yield from self._end_text()
        yield from () if self._in_step else self._step_without_calls()
        self._step_has_calls = True
        yield {
            "type": "tool-input-available",
            "toolCallId": call.id,
            "toolName": call.tool,
            "input": call.arguments,
        }

    def _step_without_calls(self) -> Iterator[Chunk]:
        if self._step_has_calls or not self._in_step:
            yield from [{"type": "finish-step"}] if self._in_step else []
            self._in_step, self._step_has_calls, self._said = True, False, []
            yield {"type": "start-step"}

    def _note(self, text: str) -> Iterator[Chunk]:
        if text:
            yield from self._say(text)
            yield from self._end_text()

    def _say(self, text: str) -> Iterator[Chunk]:
        if not self._in_text:
            self._texts, self._in_text = self._texts + 1, True
            yield {"type": "text-start", "id": f"text-{self._texts}"}
        yield {"type": "text-delta", "id": f"text-{self._texts}", "delta": text}

    def _end_text(self, **more: Any) -> Iterator[Chunk]:
        if self._in_text:
            self._in_text = False
            yield {"type": "text-end", "id": f"text-{self._texts}", **more}


def _result(result: Result) -> Chunk:
    call = {"toolCallId": result.id}
    if result.outcome == "denied":
        return {"type": "tool-output-denied"} | call
    if result.outcome in ("ok", "approved"):
        output = {"outcome": result.outcome} if result.text is None else result.text
        return {"type": "tool-output-available", "output": output} | call
    return {
        "type": "tool-output-error",
        "errorText": result.text or f"The outcome was: {result.outcome}.",
    } | call


def _sources(run: Run[Any]) -> Iterator[Chunk]:
    for citation in run.citations:
        title = citation.source or citation.kind
        source = {"sourceId": citation.marker, "title": title, "providerMetadata": {"rondel": vars(citation)}}
        if title.startswith(("https://", "http://")):
            yield {"type": "source-url", "url": title.split()[0]} | source
        else:
            yield {"type": "source-document", "mediaType": "text/plain"} | source
