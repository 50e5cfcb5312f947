"""Chat Completions: Gemini, Ollama, vLLM, llama.cpp, OpenRouter and most other servers."""

import re
from collections.abc import Sequence
from typing import Any

from rondel.core.calls.messages import Call, Opaque, Part, Preamble, Result, Stop, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.providers import Target
from rondel.models.wires import strict, tuning
from rondel.models.wires.calls import CallAccumulator
from rondel.models.wires.reader import OnText, Reader, cache_writes
from rondel.models.wires.wire import ABOUT_IMAGES, CACHED, FILLER, UNSIGNED, Wire, data_url
from rondel.settings.model import Model

_STOPS: dict[str, Stop] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "max_tokens": "cut_off",
    "content_filter": "refused",
    "sensitive": "refused",
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")
# Fields of a message that are read here, or that only make sense in a reply. All others are sent back.
_NOT_ECHOED = frozenset(
    {"role", "content", "tool_calls", "refusal", "function_call", "annotations", "index", "channel", "audio"}
    | {"token_ids", "logprobs", "provider_specific_fields"}
)
_STREAMED_FIELDS = ("reasoning", "reasoning_content", "text", "summary", "data", "signature")
_OPENAI_MODEL = re.compile(r"(o\d|gpt-[5-9])")
# Other makers' models on Azure. "[sx]tral" is Mistral, Codestral, Pixtral and the rest.
_OTHER_MODEL = re.compile(r"[sx]tral|deepseek|llama|grok|kimi|cohere|qwen|gpt-oss|\bphi\b")

_Pieces = dict[str, list[str]]  # Of each field that comes in pieces.


class ChatReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        self._text: list[str] = []
        self._calls = CallAccumulator()
        self._reasoning: _Pieces = {}
        self._details: list[tuple[Json, _Pieces]] = []
        self._extra: Json = {}

    def event(self, event: Json) -> None:
        self._chunk(event, "delta")

    def whole(self, body: Json) -> None:
        self._chunk(body[0] if isinstance(body, list) else body, "message")
        self.complete = bool(body["choices"])

    def done(self) -> None:
        self.over = self.complete = True

    def _chunk(self, chunk: Json, key: str) -> None:
        if chunk.get("usage"):
            self.usage = chunk["usage"]
        if chunk.get("error") or "error" in (chunk.get("object"), chunk.get("type")):
            raise self.failed_with(chunk)
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        if choice.get("error"):
            raise self.failed_with(choice)
        self.begun = True
        if delta := choice.get(key):
            self._delta(delta, whole=key == "message")
        if reason := choice.get("finish_reason"):
            kind = reason.partition(":")[0].lower()  # Gemini adds a detail: "content_filter: OTHER".
            if kind in _BROKEN_OFF:
                raise self.failed_with(f"The reply ended with {reason!r}.")
            self.complete = True
            # A second, milder reason does not lift a veto.
            if self.stop != "refused":
                self.stop = _STOPS.get(kind, self.stop)

    def _delta(self, delta: Json, *, whole: bool) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        if content:
            self._text.append(self.say(content))
        if len(delta) == 1 and content:
            return
        if delta.get("refusal"):
            self._text.append(delta["refusal"])
            self.stop = "refused"
        for fragment in delta.get("tool_calls") or ():
            self._calls.add(fragment, new=whole)
        for name, value in delta.items():
            if name in _NOT_ECHOED or value is None:
                continue
            if name in _STREAMED_FIELDS and isinstance(value, str):
                self._reasoning.setdefault(name, []).append(value)
            elif name == "reasoning_details" and value:
                _merge_details(self._details, value)
            elif value:
                self._extra[name] = value

    def parts(self) -> list[Part]:
        extra = self._extra | _joined(self._reasoning)
        if self._details:
            extra["reasoning_details"] = [block | _joined(pieces) for block, pieces in self._details]
        text = [Text("".join(self._text))] if self._text else []
        return [Opaque(extra), *text, *self._calls.calls()]

    def count(self, usage: Json) -> Tokens:
        prompt = usage["prompt_tokens"]
        details = usage.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
        # Gemini counts its thinking in the total alone.
        output = max(usage["completion_tokens"], (usage.get("total_tokens") or 0) - prompt)
        return Tokens(prompt, output, cached, *cache_writes(details))


def _joined(fields: _Pieces) -> Json:
    return {name: "".join(pieces) for name, pieces in fields.items()}


def _merge_details(details: list[tuple[Json, _Pieces]], fragments: list[Json]) -> None:
    """OpenRouter streams each reasoning block in pieces that share a type and an index."""
    for fragment in fragments:
        last, pieces = details[-1] if details else ({}, {})
        same = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if not details or not same or fragment.get("type") == "reasoning.encrypted":
            details.append((dict(fragment), {}))
            continue
        for key, value in fragment.items():
            if value and key in _STREAMED_FIELDS:
                pieces.setdefault(key, [last.get(key) or ""]).append(value)
            elif value:
                last[key] = value


def is_openais(deployment: Model) -> bool:
    """A deployment on Azure is taken for one of OpenAI's, unless its name or its `base_model` says no."""
    if _OTHER_MODEL.search(deployment.base_id):
        return False
    return not deployment.base_model or bool(re.match(r"gpt-|o\d|codex", deployment.base_id))


class Chat(Wire):
    path = "/chat/completions"
    reader = ChatReader

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        on_azure = target.model.provider == "azure" or target.host.endswith(".azure.com")
        self._openai = is_openais(target.model) if on_azure else target.host.endswith("api.openai.com")
        self._gemini = target.model.provider == "gemini" or target.host.endswith(".googleapis.com")
        # OpenAI's newer models refuse the old name, and many other servers silently ignore the new one.
        if self._openai or _OPENAI_MODEL.match(target.model.base_id):
            self.limit_key = "max_completion_tokens"

    def tuning(self) -> Json:
        model = self.target.model
        if model.provider == "openrouter":
            return tuning.given(reasoning=tuning.given(effort=model.reasoning), temperature=model.temperature)
        effort = tuning.up_to_high(model.reasoning) if self._gemini else model.reasoning
        return tuning.given(reasoning_effort=effort, temperature=model.temperature)

    def between(self, role: str | None, next_role: str | None) -> list[Json]:
        # Mistral's models refuse a user's message after a tool's, on any server and under any name.
        if (role, next_role) == ("tool", "user") and not self.target.host.endswith("api.openai.com"):
            return [{"role": "assistant", "content": FILLER}]
        return []

    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        body: Json = {"stream_options": {"include_usage": True}}
        if preamble.tools and not (tools_off and self.target.provider.ignores_tool_choice):
            body["tools"] = [{"type": "function", "function": tool} for tool in preamble.tools]
            if tools_off:
                body["tool_choice"] = "none"
        # Most servers enforce a schema on the whole reply, which would rule out calling a tool.
        enforces = native_schema and (self._openai or tools_off or not preamble.tools)
        if enforces and preamble.schema is not None and (format := strict.openai_format(preamble.schema)):
            body["response_format"] = {"type": "json_schema", "json_schema": format}
        if self.target.model.provider == "openrouter" and self.target.model.id.startswith("anthropic/"):
            body["cache_control"] = CACHED
        if self.target.model.name == "local":
            body["temperature"] = 0  # So small a model garbles names and numbers when it samples.
        return body

    def opening(self, preamble: Preamble) -> list[Json]:
        return [{"role": "system", "content": preamble.instructions}] if preamble.instructions.strip() else []

    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        text = "".join(part.text for part in parts if isinstance(part, Text))
        message: Json = {"role": "assistant", "content": text or None}
        for part in parts:
            if isinstance(part, Opaque):
                message |= part.extra
        if calls := [part for part in parts if isinstance(part, Call)]:
            message["tool_calls"] = [_call(call) for call in calls]
            self._stand_in_for_reasoning(message)
        messages = [
            message,
            *({"role": "tool", "tool_call_id": one.id, "content": one.text} for one in results),
        ]
        # A tool's message can hold only text.
        if images := [image for one in results for image in one.images]:
            shown = {"role": "user", "content": self.content(ABOUT_IMAGES, images)}
            messages += [*self.between("tool", "user"), shown]
        return messages

    def content(self, text: str, images: Sequence[File]) -> str | list[Json]:
        parts = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
        return [{"type": "text", "text": text}, *parts] if parts else text

    def _stand_in_for_reasoning(self, message: Json) -> None:
        """Two providers refuse a call that comes without reasoning, such as one from another model."""
        first = message["tool_calls"][0]
        if self._gemini and "extra_content" not in first and "extra_content" not in message:
            first["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
        if self.target.host.endswith("deepseek.com"):
            message.setdefault("reasoning_content", "")


def _call(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}
