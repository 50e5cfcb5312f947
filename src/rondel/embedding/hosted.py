"""Any server with OpenAI's `/embeddings`."""

import asyncio
import logging
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError, RondelError
from rondel.common.network import is_loopback
from rondel.core.costs.money import Price
from rondel.models import failure
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.http import HttpTransport
from rondel.models.wires.chat import Chat
from rondel.models.wires.reader import Reader
from rondel.settings.embedder import Embedder
from rondel.settings.model import Model
from rondel.store.spend import accounts

log = logging.getLogger("rondel")

_WAITS = (0.5, 2.0)
_LONGEST_WAIT = 30
_IDLE_SECONDS = 120
_FRAMING = 4  # The most tokens that a server adds to a text.
_SHORTEST_TEXT = 500  # In characters. Every model takes one of half this length.


class EmbeddingFailed(RondelError):
    """The embedder's server could not be reached, or gave no vectors."""


class _Embeddings(Chat):
    path = "/embeddings"


class _Body:
    """As much of a `Reader` as `HttpTransport` uses."""

    over = complete = False

    def __init__(self) -> None:
        self.data = bytearray()

    def feed(self, chunk: bytes) -> None:
        self.data += chunk
        if len(self.data) > limits.REPLY_BYTES:
            raise ModelFailure(f"Its reply is larger than {limits.REPLY_BYTES:,} bytes.", "rejected")


class Hosted:
    def __init__(self, embedder: Embedder, env: Mapping[str, str]) -> None:
        # As `openai-chat:`, someone else's server is not sent OPENAI_API_KEY.
        provider = "openai-chat" if embedder.provider == "openai" else embedder.provider
        price = None if embedder.price is None else Price(input=embedder.price, output=0)
        model = Model(
            f"{provider}:{embedder.id}", base_url=embedder.base_url, api_key=embedder.api_key, price=price
        )
        try:
            endpoint = Endpoint(model, env)
        except ConfigError as error:
            raise ConfigError(str(error).replace(model.name, f"The embedder {embedder.name}")) from None
        self.secrets = [secret for secret in endpoint.secrets if secret]
        self._embedder = embedder
        self._wire = _Embeddings(endpoint.target)
        self._http: HttpTransport | None = None
        self._tariff = endpoint.tariff
        self._may_cost = not is_loopback(endpoint.target.host)
        self._most_texts: int | None = None  # In one request, once the server has refused more.

    def require_price(self) -> None:
        """For a deployment that has a spend cap. A server on this machine is taken to be free."""
        if self._may_cost and self._tariff.input_rate(time.time()) is None:
            raise ConfigError(
                f"The price of the embedder {self._embedder.name} is not known, so a spend cap could not be "
                "kept. Give it a price in dollars per million tokens, such as price = 0.02. It may be 0."
            )

    async def embed(self, texts: list[str]) -> NDArray[np.float32]:
        size, batches, done = self._most_texts or len(texts), [], 0
        while batch := texts[done : done + size]:
            try:
                batches.append(await self._with_retries(batch))
                done += len(batch)
            except ModelFailure as failed:
                # Servers word their limits in many ways, so any refusal of the content is tried smaller.
                may_be_size = failed.status in (400, 413, 422) and not failed.is_about_the_key
                if not (may_be_size or failed.excess) or (len(batch) == 1 and len(batch[0]) < _SHORTEST_TEXT):
                    raise self._explain(failed) from None
                if len(batch) > 1:
                    size = len(batch) // 2
                else:
                    texts = [*texts[:done], batch[0][: len(batch[0]) // 2], *texts[done + 1 :]]
                    size = self._most_texts or len(texts)  # It was this text, and not their number.
        if size < len(texts):
            self._most_texts = size
        if len({batch.shape[1] for batch in batches}) > 1:
            raise self._explain(ModelFailure("Its vectors differ in length."))
        return np.concatenate(batches)

    async def _with_retries(self, texts: list[str]) -> NDArray[np.float32]:
        waits = list(_WAITS)
        while True:
            try:
                return await self._charged(texts)
            except ModelFailure as failed:
                if failed.fault != "transient" or not waits:
                    raise
                await asyncio.sleep(min(max(waits.pop(0), failed.retry_after or 0), _LONGEST_WAIT))

    async def _charged(self, texts: list[str]) -> NDArray[np.float32]:
        if (account := accounts.current.get()) is None:
            return (await self._post(texts))[0]
        rate = self._tariff.input_rate(time.time())
        if rate is None and self._may_cost and account.caps():
            self._may_cost = False
            log.warning("Give the embedder %s a price, or spend caps cannot count it.", self._embedder.name)
        most = sum(len(text.encode()) + _FRAMING for text in texts)  # No token is shorter than a byte.
        advance = await account.charge(most, rate and rate * most)
        try:
            vectors, tokens = await self._post(texts)
        except ModelFailure as failed:
            if not failed.billed:
                await account.correct(advance, 0, Decimal(0))
            raise
        if tokens:
            await account.correct(advance, tokens, rate and rate * tokens)
        return vectors

    async def _post(self, texts: list[str]) -> tuple[NDArray[np.float32], int | None]:
        request = jsontext.wire({"model": self._embedder.id, "input": texts, "encoding_format": "float"})
        self._http = self._http or HttpTransport(self._wire, _IDLE_SECONDS)
        await self._http.post(request, cast(Reader, body := _Body()))
        reply = await asyncio.to_thread(failure.read_body, bytes(body.data))
        return await asyncio.to_thread(_vectors_in, reply, len(texts)), _tokens_in(reply)

    def _explain(self, failed: ModelFailure) -> EmbeddingFailed:
        said = failed.quoted(self.secrets)[:500]
        if failed.status is not None:
            fix = "api_key" if failed.is_about_the_key else "name and base_url, or try again later"
            said = f"HTTP {failed.status}: {said.rstrip('.')}. Check its {fix}."
        return EmbeddingFailed(f"The embedder {self._embedder.name} failed. {said}")

    async def close(self) -> None:
        if self._http:
            http, self._http = self._http, None
            await http.close()


def _tokens_in(reply: dict[str, Any]) -> int | None:
    usage = reply.get("usage")
    count = usage.get("prompt_tokens") or usage.get("total_tokens") if isinstance(usage, dict) else None
    return count if type(count) is int and 0 < count < 10**10 else None


def _vectors_in(reply: Any, count: int) -> NDArray[np.float32]:
    try:
        rows = sorted(reply["data"], key=lambda row: row.get("index", 0))
        with np.errstate(over="ignore"):
            vectors = np.array([row["embedding"] for row in rows], np.float32)
        if vectors.ndim == 2 and len(vectors) == count and vectors.size and np.isfinite(vectors).all():
            return vectors
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise ModelFailure("Its reply does not hold one vector for each text. Check its base_url.", "rejected")
