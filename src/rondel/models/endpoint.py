"""A model that is ready to be called."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from rondel.core.errors import ConfigError
from rondel.core.messages import Call, Pin, Reply
from rondel.core.model import Model
from rondel.core.secrets import named_as_secret
from rondel.models import local, providers
from rondel.models.anthropic import Anthropic
from rondel.models.chat import Chat
from rondel.models.draft import Draft, Heads
from rondel.models.failure import ModelFailure
from rondel.models.http import Http
from rondel.models.prices import Tariff
from rondel.models.responses import Responses
from rondel.models.wire import OnText, Reader, Received, Wire, arguments_text

_WIRES: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses, "anthropic": Anthropic}
_OUTPUT_TOKENS = 4096
_IDLE_SECONDS = 120
# On a small CPU, reading a long prompt takes minutes.
_LOCAL_IDLE_SECONDS = 600


@runtime_checkable
class Transport(Protocol):
    """Carries a request to a model. A `Model` that is one itself, as a scripted model is, needs no HTTP."""

    async def post(self, body: bytes, reader: Reader) -> None: ...


class Endpoint:
    def __init__(self, model: Model, env: Mapping[str, str]) -> None:
        """Checks the settings, and starts and connects nothing."""
        self.model = model
        self.name = model.name
        self.target = providers.locate(model, env)
        self.wire = _WIRES[self.target.provider.wire](self.target)
        self.tariff = Tariff(self.target)
        self.window = model.context_window or self.tariff.window
        self.is_local = model.provider == "local"
        self._transport: Transport | None = model if isinstance(model, Transport) else None
        self._heads: dict[str, Heads] = {}
        self._server: local.Server | None = None
        self._reviving = asyncio.Lock()

    @property
    def max_output(self) -> int:
        return self.model.max_output_tokens or min(_OUTPUT_TOKENS, max(1, (self.window or 10**6) // 4))

    @property
    def secrets(self) -> list[str]:
        return [self.target.api_key or "", *named_as_secret(self.model.headers)]

    @property
    def gguf(self) -> Path | None:
        return Path(self.model.id).expanduser() if self.model.id else None

    def start_local(self) -> None:
        """Blocks, on first use for as long as the download takes."""
        self._server = server = local.start(self.gguf, self.model.context_window)
        self.window = server.window
        self.target = replace(self.target, base_url=server.base_url, api_key=server.api_key)
        self.wire = Chat(self.target)

    def connect(self) -> None:
        idle = self.model.idle_timeout or (_LOCAL_IDLE_SECONDS if self.is_local else _IDLE_SECONDS)
        self._transport = self._transport or Http(self.wire, idle)

    async def close(self) -> None:
        if isinstance(self._transport, Http):
            http, self._transport = self._transport, None
            await http.close()

    def draft(self, pin: Pin) -> Draft:
        if pin.hash not in self._heads:
            self._heads[pin.hash] = Heads(self.wire, pin)
        return Draft(self._heads[pin.hash])

    async def send(self, body: bytes, on_text: OnText) -> Received:
        """One attempt. Raises ModelFailure."""
        if self._server:
            await self._revive_local()
        assert self._transport is not None
        reader = self.wire.reader(self.name, on_text)
        try:
            await self._transport.post(body, reader)
            return reader.finish()
        except ModelFailure as failure:
            if failure.detail.get("code") == "tool_use_failed":
                return Received(Reply(self.name, (_refused_call(failure),)), None)
            failure.message = self._advise(failure)
            raise

    async def _revive_local(self) -> None:
        """llama.cpp may have been killed for its memory."""
        async with self._reviving:
            if self._server and not self._server.alive:
                try:
                    await asyncio.to_thread(self.start_local)
                except ConfigError as error:
                    raise ModelFailure(str(error), "rejected", billed=False) from None
                dead, self._transport = self._transport, None
                self.connect()
                if isinstance(dead, Http):
                    await dead.close()

    async def probe(self) -> str | None:
        """What is wrong with the address or the key, if anything. It costs nothing."""
        try:
            if isinstance(self._transport, Http):
                await self._transport.probe()
        except ModelFailure as failure:
            return self._advise(failure)
        return None

    def _advise(self, failure: ModelFailure) -> str:
        said, status = failure.message.strip().rstrip("."), failure.status
        if status is None:
            return failure.message
        if failure.is_about_the_key:
            if not self.target.api_key:
                cause, fix = "The server wants an API key", "Give the model an api_key."
            else:
                cause, fix = "The API key was rejected", f"Check {self.target.key_source}."
        elif status == 402:
            cause, fix = "The account is out of credit", "Check its billing."
        elif failure.fault == "overflow":
            cause, fix = "The request is too long for the model", "Send less, or set its context_window."
        elif status == 404 or status < 400:
            cause, fix = "No such model or address", "Check the model's name and base_url."
        elif failure.fault == "transient":
            cause, fix = "The provider is busy or failing", "Try again later, or add a fallback model."
        else:
            cause, fix = "The request was rejected", "Check the model's name and options."
        return f"{cause} (HTTP {status}). {fix} It said: {said}."


def _refused_call(failure: ModelFailure) -> Call:
    """Groq turns a call with bad arguments into an error. It is the model's mistake, and goes back to it."""
    try:
        call = json.loads(failure.detail["failed_generation"])
        return Call("", str(call["name"]), arguments_text(call.get("arguments")), fault=failure.message)
    except (ValueError, LookupError, TypeError, RecursionError):
        return Call("", "unnamed", "", fault=failure.message)
