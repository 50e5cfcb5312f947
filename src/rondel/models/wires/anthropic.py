"""Anthropic's Messages API."""

import json
from collections.abc import Sequence

from rondel.core.calls.messages import Call, Opaque, Part, Preamble, Result, Stop, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.wires import strict, tuning
from rondel.models.wires.reader import OnText, Reader, arguments_text
from rondel.models.wires.wire import CACHED, Wire, encoded

API_VERSION = "2026-10-21"

_STOPS: dict[str, Stop] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "refused",
    "pause_turn": "paused",
}
_DISCARDED = ("schema_enforcement_failed", "server_timeout")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class AnthropicReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        self._pieces: dict[int, dict[str, list[str]]] = {}  # By index, which gateways use again.
        self._reason: str | None = None
        self._counted = False

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                piece = event["delta"][field]
                self._pieces[event["index"]].setdefault(field, []).append(piece)
                if field == "text":
                    self.say(piece)
            case "content_block_start":
                pieces: dict[str, list[str]] = {}
                self._pieces[event["index"]] = pieces
                self._blocks.append((event["content_block"], pieces))
                self.say(event["content_block"].get("text") or "")
                self.begun = True
            case "message_start":
                self.usage = event["message"].get("usage")
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                # The counts are cumulative, so they replace the earlier ones.
                counts = {
                    key: value for key, value in (event.get("usage") or {}).items() if value is not None
                }
                self.usage = (self.usage or {}) | counts
                self._counted |= "output_tokens" in counts
            case "message_stop":
                self._end()
            case "error":
                raise self.failed_with(event)

    def whole(self, body: Json) -> None:
        if body.get("error"):
            raise self.failed_with(body)
        self._blocks = [(block, {}) for block in body["content"]]
        self._reason, self.usage, self._counted = body.get("stop_reason"), body.get("usage"), True
        self._end()

    def _end(self) -> None:
        if self._reason in _DISCARDED:
            raise self.broken_off(self._reason)
        self.stop = _STOPS.get(self._reason or "", "end")
        self.over = self.complete = True

    def parts(self) -> list[Part]:
        return [_part(block, pieces) for block, pieces in self._blocks]

    def count(self, usage: Json) -> Tokens:
        if not self._counted:
            raise LookupError("message_start counts only the first few tokens of the output")
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        # Here, unlike at OpenAI, input_tokens leaves the cached ones out.
        return Tokens(
            usage["input_tokens"] + read + written, usage["output_tokens"], read, written, for_an_hour
        )


def _part(start: Json, pieces: dict[str, list[str]]) -> Part:
    block = start | {field: (start.get(field) or "") + "".join(more) for field, more in pieces.items()}
    streamed_input = block.pop("partial_json", "")
    if block["type"] == "text":
        return Text(block["text"])
    if block["type"] == "tool_use":
        # Every streamed call starts with an empty input, which is no sign that its arguments came.
        given = "" if block.get("input") == {} else arguments_text(block.get("input"))
        return Call(block.get("id") or "", block["name"], streamed_input or given)
    return Opaque(block | {"input": json.loads(streamed_input)} if streamed_input else block)


class Anthropic(Wire):
    path = "/v1/messages"
    reader = AnthropicReader
    framing = (128, 900)
    plain_names = True

    def headers_with(self, key: str | None) -> dict[str, str]:
        headers = {"anthropic-version": API_VERSION, **super().headers_with(key)}
        # Many gateways still look for the key where it used to be.
        if key and self.target.host != "api.anthropic.com":
            headers["x-api-key"] = key
        return headers

    def tuning(self) -> Json:
        # This version of the API has no temperature.
        return tuning.for_claude(self.target.model)

    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        # One mark at the end caches this run's prefix; one after the instructions serves other threads too.
        cached = self.target.model.options.get("cache_control", CACHED)
        body: Json = {"cache_control": cached}
        if preamble.static_instructions.strip():
            mark = {"cache_control": cached} if cached else {}
            body["system"] = [{"type": "text", "text": preamble.static_instructions, **mark}]
        if preamble.personal:
            body["system"] = [*body.get("system", ()), {"type": "text", "text": preamble.personal}]
        if preamble.tools:
            body["tools"] = [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in preamble.tools
            ]
            if tools_off:
                body["tool_choice"] = {"type": "none"}
        if (
            preamble.schema is not None
            and native_schema
            and (schema := strict.narrow(preamble.schema, require_all=False))
        ):
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        reply = {"role": "assistant", "content": [_block(part) for part in parts]}
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": one.id,
                "content": self.content(one.text, one.images),
                "is_error": one.failed,
            }
            for one in results
        ]
        return [reply, {"role": "user", "content": blocks}] if blocks else [reply]

    def content(self, text: str, images: Sequence[File]) -> str | list[Json]:
        blocks = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": image.media_type, "data": encoded(image)},
            }
            for image in images
        ]
        return [{"type": "text", "text": text}, *blocks] if blocks else text


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Call):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.parse()}
    return part.extra
