"""One model's endpoint: its wire format, transport, throttle and prices, and one attempt at a call."""

import asyncio
import functools
import importlib
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable
from urllib.parse import parse_qsl, urlsplit

from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.common.secrets import named_as_secret
from rondel.core.calls.messages import Call, Preamble, Reply
from rondel.models import local, providers
from rondel.models.advice import explained
from rondel.models.dialect import NO_TEMPERATURE, Dialect
from rondel.models.draft import Draft, RequestPrefix
from rondel.models.failure import ModelFailure
from rondel.models.http import HttpTransport
from rondel.models.local.wire import LocalChat, with_progress
from rondel.models.own import OwnTransport
from rondel.models.prices import Tariff
from rondel.models.sizes import SAFE_OUTPUT, Sizes
from rondel.models.throttle import Throttle
from rondel.models.watch import Watch
from rondel.models.wires.anthropic import Anthropic
from rondel.models.wires.chat import Chat
from rondel.models.wires.reader import OnText, Reader, Received, arguments_text
from rondel.models.wires.responses import Responses
from rondel.models.wires.wire import Wire
from rondel.settings.model import Model

log = logging.getLogger("rondel")

_WIRES: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses, "anthropic": Anthropic}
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
        self.wire = _wire_for(model, env)
        self.target = self.wire.target
        self.tariff = Tariff(self.target)
        self.window = model.context_window or self.tariff.window
        self.is_local = model.provider == "local"
        self._transport: Transport | None = model if isinstance(model, Transport) else None
        self.is_scripted = self._transport is not None
        self.throttle = Throttle(model.concurrency)
        self.sizes = Sizes()
        self._dialect = Dialect(model)
        self._prefixes: dict[str, RequestPrefix] = {}
        self._server: local.LlamaServer | None = None
        self._reviving = asyncio.Lock()

    @property
    def max_output(self) -> int:
        quarter = max(1, (self.window or 10**6) // 4)
        return self.model.max_output_tokens or min(self.sizes.default_output, quarter)

    @property
    def least_output(self) -> int:
        """What the window must keep free. Room to reason gives way to the conversation."""
        return self.model.max_output_tokens or min(self.max_output, SAFE_OUTPUT)

    @property
    def secrets(self) -> list[str]:
        query = dict(parse_qsl(urlsplit(self.target.base_url).query))
        keys = self.target.credentials.secrets if self.target.credentials else [self.target.api_key or ""]
        return [*keys, *named_as_secret(self.model.headers), *named_as_secret(query)]

    @property
    def gguf(self) -> Path | None:
        return Path(self.model.id).expanduser() if self.model.id else None

    def start_local(self) -> None:
        """Blocks, on first use for as long as the download takes."""
        self._server = server = local.start(self.gguf, self.model.context_window)
        self.window = server.window
        self.target = replace(self.target, base_url=server.base_url, api_key=server.api_key)
        self.wire = LocalChat(self.target)

    def connect(self) -> None:
        idle = self.model.idle_timeout or (_LOCAL_IDLE_SECONDS if self.is_local else _IDLE_SECONDS)
        if self._transport is None:
            via = self.model.via
            self._transport = OwnTransport(via, idle) if via else HttpTransport(self.wire, idle)
        if self.model.temperature is not None and isinstance(self.wire, Anthropic):
            log.warning(NO_TEMPERATURE, self.name)

    async def close(self) -> None:
        if isinstance(self._transport, HttpTransport):
            http, self._transport = self._transport, None
            await http.close()

    def draft(self, preamble: Preamble, *, sees: bool = True) -> Draft:
        if preamble.is_personal:  # It is one person's, so it is not kept.
            return Draft(RequestPrefix(self.wire, preamble), sees=sees and self.model.images)
        if preamble.hash not in self._prefixes:
            self._prefixes[preamble.hash] = RequestPrefix(self.wire, preamble)
        return Draft(self._prefixes[preamble.hash], sees=sees and self.model.images)

    async def send(self, body: bytes, on_text: OnText, watch: Watch) -> Received:
        """One attempt, by a caller that has a place in the throttle. Raises ModelFailure."""
        era = self.throttle.era
        if self._server:
            await self._revive_local()
        try:
            received = await self._dialect.send(body, functools.partial(self._post, on_text, watch))
        except ModelFailure as failure:
            if failure.detail.get("code") != "tool_use_failed":
                failure.message = explained(failure, self.target, self.secrets)
                if failure.is_rate_limit and not self.is_scripted:
                    self.throttle.refused(era, failure.retry_after)
                raise
            call = _refused_call(failure, failure.quoted(self.secrets) or "The provider rejected the call.")
            received = Received(Reply(self.name, (call,)), None)
        self.throttle.answered()
        # vLLM has labelled a call as finished when the output limit cut it off.
        reply, tokens, _ = received
        if tokens and tokens.output >= watch.output and _ends_in_mid_call(reply):
            return received._replace(reply=replace(reply, stop="cut_off"))
        return received

    async def _post(self, on_text: OnText, watch: Watch, body: bytes) -> Received:
        assert self._transport is not None
        reader = self.wire.reader(self.name, on_text)
        sent = with_progress(body) if self._server else body
        await watch.over(reader, self._transport.post(sent, reader))
        return reader.finish()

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
                if isinstance(dead, HttpTransport):
                    await dead.close()

    async def probe(self) -> str | None:
        """What is wrong with the address or the key, if anything. It costs nothing."""
        try:
            if isinstance(self._transport, HttpTransport):
                await self._transport.probe()
        except ModelFailure as failure:
            return explained(failure, self.target, self.secrets)
        return None


def _wire_for(model: Model, env: Mapping[str, str]) -> Wire:
    name = providers.provider_of(model).wire
    if name in _WIRES:
        return _WIRES[name](providers.locate(model, env))
    wire: Wire = importlib.import_module(name).wire_for(model, env)
    return wire


def _ends_in_mid_call(reply: Reply) -> bool:
    if reply.stop != "end" or not reply.parts or not isinstance(last := reply.parts[-1], Call):
        return False
    try:
        jsontext.parse(last.arguments)
    except ValueError:
        return True
    return False


def _refused_call(failure: ModelFailure, why: str) -> Call:
    """Groq turns a call with bad arguments into an error. It is the model's mistake, and goes back to it."""
    try:
        call = json.loads(failure.detail["failed_generation"])
        return Call("", str(call["name"]), arguments_text(call.get("arguments")), fault=why)
    except (ValueError, LookupError, TypeError, RecursionError):
        return Call("", "unnamed", "", fault=why)
