"""OpenAI's Responses API. Nothing is stored at the provider, so reasoning travels in each request."""

from collections.abc import Sequence

from rondel.core.calls.messages import Call, Opaque, Part, Preamble, Result, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.failure import ModelFailure
from rondel.models.wires import strict, tuning
from rondel.models.wires.reader import OnText, Reader, arguments_text, cache_writes
from rondel.models.wires.wire import Wire, data_url

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        self._items: list[Json] = []
        self._added: list[Json] = []
        self._finished: list[tuple[int, Json]] = []
        self._text: list[str] = []

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._text.append(self.say(event["delta"]))
        elif kind == "response.output_item.added":
            self._added.append(event["item"])
        elif kind == "response.output_item.done":
            self._finished.append((event.get("output_index") or 0, event["item"]))
        elif kind in _ENDINGS:
            self.whole({"status": kind.removeprefix("response."), **event["response"]})
        elif kind == "error" or event.get("error"):
            raise self.failed_with(event)
        self.begun = bool(self._text or self._added or self._finished)

    def whole(self, body: Json) -> None:
        self.usage, status = body.get("usage"), body.get("status")
        self.over = self.complete = status not in ("queued", "in_progress")
        if body.get("error") or status in ("failed", "cancelled"):
            raise self.failed_with({"error": body.get("error") or f"The response's status is {status!r}."})
        if "output" not in body and status not in ("completed", "incomplete"):
            raise KeyError("output")
        if status == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason")
            self.stop = "refused" if reason == "content_filter" else "cut_off"
        # Some servers leave the closing list empty, and some finish no items. The two are never mixed,
        # which could give one call twice.
        finished = [item for _, item in sorted(self._finished, key=lambda one: one[0])]
        self._items = max(finished, body.get("output") or [], key=len)
        unfinished = self._added[len(self._items) :]
        if self.stop == "cut_off":
            self._items += unfinished
        elif self.stop == "end" and any(item["type"] == "function_call" for item in unfinished):
            raise ModelFailure("The reply ended in the middle of a tool call.", tokens=self.tokens())

    def parts(self) -> list[Part]:
        parts = [self._part(item) for item in self._items]
        if self._text and not any(isinstance(part, Text) and part.text for part in parts):
            parts.append(Text("".join(self._text)))
        return parts

    def _part(self, item: Json) -> Part:
        if item["type"] == "function_call":
            if item.get("status") == "incomplete" and self.stop == "end":
                self.stop = "cut_off"
            extra = {key: item[key] for key in ("id", "namespace", "caller") if item.get(key)}
            return Call(item.get("call_id") or "", item["name"], arguments_text(item.get("arguments")), extra)
        if item["type"] != "message":
            return Opaque(item)
        content = item.get("content") or []
        if any(piece["type"] == "refusal" for piece in content):
            self.stop = "refused"
        text = "".join(piece.get("text") or piece.get("refusal") or "" for piece in content)
        return Text(text, {key: item[key] for key in ("id", "phase") if item.get(key)})

    def count(self, usage: Json) -> Tokens:
        details = usage.get("input_tokens_details") or {}
        cached = details.get("cached_tokens") or 0
        return Tokens(usage["input_tokens"], usage["output_tokens"], cached, *cache_writes(details))


class Responses(Wire):
    path = "/responses"
    messages_key = "input"
    limit_key = "max_output_tokens"
    reader = ResponsesReader

    def tuning(self) -> Json:
        model = self.target.model
        return tuning.given(reasoning=tuning.given(effort=model.reasoning), temperature=model.temperature)

    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        body: Json = {"store": False, "prompt_cache_key": preamble.hash}
        if preamble.instructions.strip():
            body["instructions"] = preamble.instructions
        if preamble.tools:
            body["tools"] = [{"type": "function", **tool, "strict": False} for tool in preamble.tools]
            if tools_off:
                body["tool_choice"] = "none"
        schema = preamble.schema if native_schema else None
        if schema is not None and (format := strict.openai_format(schema)):
            body["text"] = {"format": {"type": "json_schema", **format}}
        return body

    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        # With storage off, an id alone refers to nothing; and reasoning needs the item that followed it.
        empty = [part for part in parts if isinstance(part, Opaque) and _is_only_an_id(part.extra)]
        kept = [part for part in parts if part not in empty]
        while kept and isinstance(kept[-1], Opaque):
            kept.pop()
        outputs = [
            {"type": "function_call_output", "call_id": one.id, "output": self.content(one.text, one.images)}
            for one in results
        ]
        return [_item(part, with_id=not empty) for part in kept] + outputs

    def content(self, text: str, images: Sequence[File]) -> str | list[Json]:
        parts = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
        return [{"type": "input_text", "text": text}, *parts] if parts else text


def _is_only_an_id(item: Json) -> bool:
    return item["type"] == "reasoning" and not item.get("encrypted_content") and not item.get("content")


def _item(part: Part, *, with_id: bool) -> Json:
    if isinstance(part, Opaque):
        return part.extra
    extra = {key: value for key, value in part.extra.items() if with_id or key != "id"}
    if isinstance(part, Call):
        call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", **call, **extra}
    if "id" not in extra:
        return {"type": "message", "role": "assistant", "content": part.text, **extra}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content, **extra}
