"""Puts a provider that the user wrote behind an endpoint. Requests are still JSON, for the breaker."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from typing import Any

from rondel.common import jsontext
from rondel.core.calls.messages import Call, Opaque, Part, Preamble, Result, Text
from rondel.core.calls.provider import Finish, Message, Provider, ProviderError, Reasoning, Request, ToolCall
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models import failure
from rondel.models.failure import ModelFailure
from rondel.models.providers import Target, provider_of
from rondel.models.wires.reader import OnText, Reader, arguments_text
from rondel.models.wires.wire import Wire, encoded
from rondel.settings.model import Model

# A provider that never awaits would otherwise keep every other run, and its own time limit, waiting.
_EVENTS_BETWEEN_PAUSES = 64


def wire_for(model: Model, env: Mapping[str, str]) -> Wire:
    return _Own(Target(model, provider_of(model), "", None))


class _OwnReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        self._text: list[str] = []
        self._reasoning: list[Part] = []
        self._calls: list[Part] = []

    def event(self, event: Json) -> None:
        self.begun = True
        if "text" in event:
            self._text.append(self.say(event["text"]))
        elif "data" in event:
            self._reasoning.append(Opaque(event))
        elif "name" in event:
            self._calls.append(Call(event["id"], event["name"], arguments_text(event["arguments"])))
        else:
            self.whole(event)

    def whole(self, body: Json) -> None:
        self.stop = body.pop("stop")
        self.usage = body
        self.over = self.complete = True

    def parts(self) -> list[Part]:
        return [*self._reasoning, *([Text("".join(self._text))] if self._text else []), *self._calls]

    def count(self, usage: Json) -> Tokens:
        names = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
        return Tokens(*(usage[name] for name in names))


class _Own(Wire):
    path = ""
    limit_key = "max_output_tokens"
    reader = _OwnReader
    framing = (128, 900)

    def head(self) -> Json:
        return {}

    def options(self) -> Json:
        return {}

    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        model = self.target.model
        return {
            "model": model.id or model.name,
            "instructions": preamble.instructions,
            "tools": preamble.tools,
            "may_call_tools": bool(preamble.tools) and not tools_off,
            "schema": preamble.schema if native_schema else None,
            "reasoning": model.reasoning,
            "temperature": model.temperature,
            "options": model.options,
        }

    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        reply = {
            "role": "assistant",
            "content": self.content("".join(one.text for one in parts if isinstance(one, Text)), ()),
            "calls": [[one.name, one.parse(), one.id] for one in parts if isinstance(one, Call)],
            "reasoning": [one.extra["data"] for one in parts if isinstance(one, Opaque)],
        }
        answers = [
            {"role": "tool", "content": self.content(one.text, one.images), "call_id": one.id}
            | {"failed": one.failed}
            for one in results
        ]
        return [reply, *answers]

    def content(self, text: str, images: Sequence[File]) -> list[Json]:
        return [{"text": text}, *({"type": one.media_type, "data": encoded(one)} for one in images)]


def _message(
    content: list[Json], calls: Sequence[Any] = (), reasoning: Sequence[Json] = (), **rest: Any
) -> Message:
    return Message(
        text=content[0]["text"],
        images=[File(base64.b64decode(one["data"]), one["type"]) for one in content[1:]],
        calls=[ToolCall(*call) for call in calls],
        reasoning=[Reasoning(data) for data in reasoning],
        **rest,
    )


class OwnTransport:
    def __init__(self, provider: Provider, idle_timeout: float) -> None:
        self._provider = provider
        self._idle_timeout = idle_timeout

    async def post(self, body: bytes, reader: Reader) -> None:
        fields = json.loads(body)
        request = Request(**fields | {"messages": [_message(**one) for one in fields["messages"]]})
        idle = asyncio.timeout(self._idle_timeout)
        try:
            async with idle, contextlib.AsyncExitStack() as stack:
                events = self._provider.stream(request)
                if isinstance(events, AsyncGenerator):
                    stack.push_async_callback(events.aclose)
                elif not isinstance(events, AsyncIterator):
                    if asyncio.iscoroutine(events):
                        events.close()
                    raise _misused("stream must be an `async def` that yields.")
                await self._read(events, reader, idle)
        except ModelFailure:
            raise
        except ProviderError as error:
            page = jsontext.wire({"error": {"message": str(error)}})
            wait = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
            refusal = failure.from_response(error.status, wait, page, body)
            refusal.billed |= reader.begun
            raise refusal from None
        except (Exception, SystemExit) as error:
            if reader.complete:
                return
            if idle.expired():
                raise ModelFailure(
                    f"The provider gave nothing for {self._idle_timeout:g} seconds. "
                    "If the model is only slow, raise its idle_timeout."
                ) from None
            raise ModelFailure(f"The provider raised {type(error).__name__}: {error}") from None

    async def _read(self, events: AsyncIterator[object], reader: Reader, idle: asyncio.Timeout) -> None:
        loop, count = asyncio.get_running_loop(), 0
        async for event in events:
            reader.feed(b"data: %b\n\n" % _as_json(event))
            if reader.over:
                return
            idle.reschedule(loop.time() + self._idle_timeout)
            if (count := count + 1) % _EVENTS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        reader.feed(b"data: %b\n\n" % _as_json(Finish()))


def _as_json(event: object) -> bytes:
    if not isinstance(event, str | ToolCall | Reasoning | Finish):
        raise _misused(f"stream must yield text, ToolCall, Reasoning or Finish, not {type(event).__name__}.")
    if isinstance(event, Finish) and event.stop not in ("end", "cut_off", "refused"):
        raise _misused(f"Finish.stop must be 'end', 'cut_off' or 'refused', not {event.stop!r}.")
    try:
        return json.dumps(
            {"text": event} if isinstance(event, str) else vars(event), allow_nan=False
        ).encode()
    except (TypeError, ValueError) as error:
        raise _misused(f"{type(event).__name__} must hold only JSON values: {error}.") from None


def _misused(how: str) -> ModelFailure:
    return ModelFailure(f"The provider's {how}", "rejected")
