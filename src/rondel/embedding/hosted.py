"""Any server with OpenAI's `/embeddings`."""

import asyncio
from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError, RondelError
from rondel.common.secrets import Secrets
from rondel.models import failure
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.http import HttpTransport
from rondel.models.wires.chat import Chat
from rondel.models.wires.wire import Reader
from rondel.settings.embedder import Embedder
from rondel.settings.model import Model

_WAITS = (0.5, 2.0)
_LONGEST_WAIT = 30
_IDLE_SECONDS = 120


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
        model = Model(f"{provider}:{embedder.id}", base_url=embedder.base_url, api_key=embedder.api_key)
        try:
            endpoint = Endpoint(model, env)
        except ConfigError as error:
            raise ConfigError(str(error).replace(model.name, f"The embedder {embedder.name}")) from None
        self.secrets = [secret for secret in endpoint.secrets if secret]
        self._embedder = embedder
        self._wire = _Embeddings(endpoint.target)
        self._http: HttpTransport | None = None

    async def embed(self, texts: list[str]) -> NDArray[np.float32]:
        request = jsontext.wire({"model": self._embedder.id, "input": texts, "encoding_format": "float"})
        self._http = self._http or HttpTransport(self._wire, _IDLE_SECONDS)
        waits = list(_WAITS)
        while True:
            body = _Body()
            try:
                await self._http.post(request, cast(Reader, body))
                return await asyncio.to_thread(_vectors_in, bytes(body.data), len(texts))
            except ModelFailure as failed:
                if failed.fault != "transient" or not waits:
                    raise self._explain(failed) from None
                await asyncio.sleep(min(max(waits.pop(0), failed.retry_after or 0), _LONGEST_WAIT))

    def _explain(self, failed: ModelFailure) -> EmbeddingFailed:
        said = " ".join(Secrets(self.secrets).redact(jsontext.well_formed(failed.message)).split())[:500]
        if failed.status is not None:
            fix = "api_key" if failed.is_about_the_key else "name and base_url, or try again later"
            said = f"HTTP {failed.status}: {said.rstrip('.')}. Check its {fix}."
        return EmbeddingFailed(f"The embedder {self._embedder.name} failed. {said}")

    async def close(self) -> None:
        if self._http:
            http, self._http = self._http, None
            await http.close()


def _vectors_in(body: bytes, count: int) -> NDArray[np.float32]:
    try:
        rows = sorted(failure.read_body(body)["data"], key=lambda row: row.get("index", 0))
        with np.errstate(over="ignore"):
            vectors = np.array([row["embedding"] for row in rows], np.float32)
        if vectors.ndim == 2 and len(vectors) == count and vectors.size and np.isfinite(vectors).all():
            return vectors
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise ModelFailure("Its reply does not hold one vector for each text. Check its base_url.", "rejected")
