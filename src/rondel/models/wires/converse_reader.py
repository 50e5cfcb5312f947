"""Reads a reply from Bedrock's Converse API, whose stream is binary frames."""

import base64
import json
import struct

from botocore.eventstream import EventStreamBuffer, ParserError

from rondel.core.calls.messages import Call, Opaque, Part, Stop, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.models.wires.reader import OnText, Reader, arguments_text
from rondel.models.wires.sse import EventStream, SseEvent

_STOPS: dict[str, Stop] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "refusal": "refused",
}
_DISCARDED = ("malformed_model_output", "malformed_tool_use")
# The HTTP status that each error inside a stream stands for. Any other is the server's fault.
_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}


class _Frames(EventStream):
    """Gives each frame as the event `{TYPE: PAYLOAD}`."""

    def __init__(self) -> None:
        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        self._buffer.add_data(chunk)
        try:
            return [_event(frame.headers, frame.payload) for frame in self._buffer]
        except (ParserError, struct.error) as error:
            raise ValueError(str(error)) from None

    def close(self) -> list[SseEvent]:
        # The blank event says that a stream had begun, even if it was cut inside its first frame.
        return [(b"", b"")]


def _event(headers: Json, payload: bytes) -> SseEvent:
    if headers.get(":message-type", "event") == "event":
        return b"", b"{%b:%b}" % (json.dumps(headers[":event-type"]).encode(), payload or b"{}")
    name = headers.get(":exception-type") or headers.get(":error-code") or ""
    said = json.loads(payload) if payload else {}
    message = said.get("message") or said.get("Message") or headers.get(":error-message") or name
    error = {"message": message, "status_code": _STATUSES.get(name.lower(), 500)}
    return b"error", json.dumps({"error": error}).encode()


class ConverseReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        # By index: the call that a block starts with, if it is one, and the pieces of each of its fields.
        self._blocks: dict[int, tuple[Json | None, dict[str, list[str]]]] = {}
        self._reason = ""

    def stream_for(self, start: bytes) -> EventStream:
        # A frame opens with its length in four bytes, and none is longer than 32 MB.
        return _Frames() if start[0] <= 1 else EventStream()

    def event(self, event: Json) -> None:
        if (body := event.get("contentBlockDelta")) is not None:
            self._delta(body["contentBlockIndex"], body["delta"])
        elif (body := event.get("contentBlockStart")) is not None:
            self._blocks[body["contentBlockIndex"]] = (body["start"].get("toolUse"), {})
            self.begun = True
        elif (body := event.get("messageStop")) is not None:
            self._reason, self.complete = body["stopReason"], True
            self.stop = _STOPS.get(self._reason, "end")
        elif (body := event.get("metadata")) is not None:
            self.usage = body.get("usage")
        self.over = self.complete and self.usage is not None

    def _delta(self, index: int, delta: Json) -> None:
        self.begun = True
        _, pieces = self._blocks.setdefault(index, (None, {}))
        if "text" in delta:
            pieces.setdefault("answer", []).append(self.say(delta["text"]))
        for field, piece in (delta.get("toolUse") or delta.get("reasoningContent") or {}).items():
            pieces.setdefault(field, []).append(piece)

    def whole(self, body: Json) -> None:
        for index, block in enumerate(body["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                self._blocks[index] = (call, {"input": [arguments_text(call["input"])]})
            elif thought := block.get("reasoningContent"):
                self._delta(index, {"reasoningContent": thought.get("reasoningText", thought)})
            else:
                self._delta(index, block)
        self.usage = body.get("usage")
        self.event({"messageStop": body})

    def parts(self) -> list[Part]:
        if self._reason in _DISCARDED:
            raise self.broken_off(self._reason)
        return [part for call, pieces in self._blocks.values() for part in _parts(call, pieces)]

    def count(self, usage: Json) -> Tokens:
        read, written = usage.get("cacheReadInputTokens") or 0, usage.get("cacheWriteInputTokens") or 0
        for_an_hour = sum(one["inputTokens"] for one in usage.get("cacheDetails") or () if one["ttl"] == "1h")
        # inputTokens leaves the cached ones out.
        return Tokens(
            usage["inputTokens"] + read + written, usage["outputTokens"], read, written, for_an_hour
        )


def _parts(call: Json | None, pieces: dict[str, list[str]]) -> list[Part]:
    joined = {field: "".join(more) for field, more in pieces.items()}
    parts: list[Part] = []
    if redacted := pieces.get("redactedContent"):
        data = base64.b64encode(b"".join(map(base64.b64decode, redacted))).decode()
        parts.append(Opaque({"reasoningContent": {"redactedContent": data}}))
    elif thought := {field: joined[field] for field in ("text", "signature") if field in joined}:
        parts.append(Opaque({"reasoningContent": {"reasoningText": {"text": ""} | thought}}))
    if "answer" in joined:
        parts.append(Text(joined["answer"]))
    if call:
        parts.append(Call(call.get("toolUseId") or "", call["name"], joined.get("input", "")))
    return parts
