"""What one model turns out not to take, though its API has it.

A deployment's name need not say which model is behind it. So a free refusal that names a field which Rondel
chose is answered by sending the request without that field, and a change that worked is kept.
"""

import json
import logging
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rondel.common import jsontext
from rondel.core.entries import Json
from rondel.models.failure import ModelFailure
from rondel.models.wires.reader import Received
from rondel.models.wires.tuning import THINKING_TOKENS
from rondel.settings.model import Model

log = logging.getLogger("rondel")

_LEAST_THINKING = 1024  # Claude takes no smaller budget.


def _older_limit(body: Json, model: Model) -> None:
    # Never the other way round: a server that ignored the newer name would have no limit at all.
    if "max_completion_tokens" in body:
        renamed = {key.replace("max_completion_tokens", "max_tokens"): value for key, value in body.items()}
        body.clear()
        body.update(renamed)


def _no_stream_options(body: Json, model: Model) -> None:
    if "stream_options" not in model.options:
        body.pop("stream_options", None)


def _no_temperature(body: Json, model: Model) -> None:
    if model.temperature is not None:
        for table in (body, body.get("inferenceConfig", {}), body.get("generationConfig", {})):
            table.pop("temperature", None)


def _claude_budget(body: Json, model: Model) -> None:
    fields = body.get("additionalModelRequestFields", body)
    if not model.reasoning or fields.get("thinking") != {"type": "adaptive"}:
        return
    limit = body.get("max_tokens") or body["inferenceConfig"]["maxTokens"]
    budget = min(THINKING_TOKENS[model.reasoning], limit // 2)
    enabled = {"type": "enabled", "budget_tokens": budget}
    fields["thinking"] = enabled if budget >= _LEAST_THINKING else {"type": "disabled"}
    for name in body.keys() & {"output_config", "outputConfig"}:
        body[name].pop("effort", None)
        if not body[name]:
            del body[name]


def _gemini_budget(body: Json, model: Model) -> None:
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    if model.reasoning and thinking.pop("thinkingLevel", None):
        half = body["generationConfig"]["maxOutputTokens"] // 2
        thinking["thinkingBudget"] = min(THINKING_TOKENS[model.reasoning], half)


def _no_cache_points(body: Json, model: Model) -> None:
    if "inferenceConfig" in body:
        for blocks in (body.get("system", []), *(message["content"] for message in body["messages"])):
            blocks[:] = [block for block in blocks if "cachePoint" not in block]


class _Change(NamedTuple):
    field: str  # A pattern for its name in a refusal.
    make: Callable[[Json, Model], None]
    warning: str = ""


NO_TEMPERATURE = "%s takes no temperature, so none is sent."
_CHANGES = (
    _Change("max_completion_tokens", _older_limit),  # Mistral's models on Azure.
    _Change("stream_options", _no_stream_options),  # The same.
    _Change("temperature", _no_temperature, NO_TEMPERATURE),  # Most models while they reason.
    _Change("adaptive|effort|output_?config", _claude_budget),  # Claude before 4.6.
    _Change("thinking[_ ]?level", _gemini_budget),  # Gemini before 3.
    _Change("cachePoint|prompt caching", _no_cache_points),  # Older models on Bedrock.
)


class Dialect:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._kept: list[_Change] = []

    async def send(self, body: bytes, attempt: Callable[[bytes], Awaitable[Received]]) -> Received:
        changes = list(self._kept)
        body = self._changed(body, changes)
        while True:
            try:
                received = await attempt(body)
                break
            except ModelFailure as refusal:
                for change in _named_in(refusal):
                    if change not in changes and (changed := self._changed(body, [change])) != body:
                        changes.append(change)
                        body = changed
                        break
                else:
                    raise
        for change in changes:
            if change not in self._kept:
                self._kept.append(change)
                if change.warning:
                    log.warning(change.warning, self._model.name)
        return received

    def _changed(self, body: bytes, changes: list[_Change]) -> bytes:
        if not changes:
            return body
        request = json.loads(body)
        for change in changes:
            change.make(request, self._model)
        return jsontext.wire(request)


def _named_in(refusal: ModelFailure) -> list[_Change]:
    # Bedrock refuses a cache point with a 403.
    if refusal.billed or refusal.status not in (400, 403, 422) or refusal.fault == "overflow":
        return []
    said = f"{refusal.detail.get('param')} {refusal.message}"
    return [change for change in _CHANGES if re.search(change.field, said, re.IGNORECASE)]
