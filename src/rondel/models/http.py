"""Posts a request and feeds the response to a reader."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from rondel.common.network import CONNECT_SECONDS, cause_of, proxy_for
from rondel.models import failure
from rondel.models.credentials import Token
from rondel.models.failure import ModelFailure
from rondel.models.wires.reader import Reader
from rondel.models.wires.wire import Wire

if TYPE_CHECKING:
    import aiohttp
    from yarl import URL

# How long to wait for a finished response to close, which lets its connection be used again.
_CLOSING_SECONDS = 0.25


class HttpTransport:
    def __init__(self, wire: Wire, idle_timeout: float) -> None:
        import aiohttp
        from yarl import URL

        target = wire.target
        self._wire = wire
        self._credentials = target.credentials
        self._url = URL(wire.address())
        self._origin = target.origin
        self._idle_timeout = idle_timeout
        self._proxy = proxy_for(target.base_url)
        self._headers = self._with(wire.headers())
        self._session = aiohttp.ClientSession(
            # llama.cpp closes a connection after a stream without saying so.
            connector=aiohttp.TCPConnector(limit=0, force_close=target.model.provider == "local"),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=idle_timeout),
        )

    def _with(self, headers: dict[str, str]) -> dict[str, str]:
        return {"content-type": "application/json", **headers, **self._wire.target.model.headers}

    def _authorized(self, method: str, url: "URL", body: bytes, token: Token) -> tuple["URL", dict[str, str]]:
        from yarl import URL

        address, headers = self._wire.authorize(method, str(url), body, token)
        # A signature covers the address letter for letter, so it must not be encoded again.
        return URL(address, encoded=True), self._with(headers)

    async def post(self, body: bytes, reader: Reader) -> None:
        if self._credentials is None:
            return await self._post(self._url, self._headers, body, reader)
        token = await self._credentials.token()
        try:
            await self._post(*self._authorized("POST", self._url, body, token), body, reader)
        except ModelFailure as refusal:
            if refusal.in_stream or not refusal.is_about_the_key:
                raise
            if (fresh := await self._credentials.token(refused=token)) == token:
                raise
            await self._post(*self._authorized("POST", self._url, body, fresh), body, reader)

    async def _post(self, url: "URL", headers: dict[str, str], body: bytes, reader: Reader) -> None:
        import aiohttp

        try:
            # A redirect is not followed, because it would carry the key and the conversation elsewhere.
            async with self._session.post(
                url,
                data=aiohttp.BytesPayload(body) if len(body) < 2**20 else _large(body),
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    page = await _start_of(response)
                    raise failure.from_response(response.status, response.headers, page, body)
                await _read(response, reader)
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            raise self._unreachable(error) from None
        except TimeoutError:
            if not reader.complete:
                raise ModelFailure(
                    f"{self._origin} sent nothing for {self._idle_timeout:g} seconds. "
                    "If the model is only slow, raise its idle_timeout."
                ) from None
        except (aiohttp.ClientError, OSError) as error:
            if not reader.complete:
                raise ModelFailure(
                    f"The connection to {self._origin} broke ({cause_of(error)}). "
                    "Try again, or add a fallback model."
                ) from None

    async def probe(self) -> None:
        """Asks for the list of models, which costs nothing. Raises if the server or the key is no good."""
        import aiohttp
        from yarl import URL

        url, headers = URL(self._wire.free_address()), self._headers
        if self._credentials:
            url, headers = self._authorized("GET", url, b"", await self._credentials.token())
        try:
            async with self._session.get(
                url,
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=CONNECT_SECONDS),
            ) as response:
                if self._wire.may_refuse_key(response.status, response.headers):
                    refusal = failure.from_response(
                        response.status, response.headers, await _start_of(response)
                    )
                    if refusal.is_about_the_key:
                        raise refusal
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> ModelFailure:
        return ModelFailure(
            f"Cannot reach {self._origin} ({cause_of(error)}). "
            "Check the model's base_url, the network, and that the server is running.",
            billed=False,
        )

    async def close(self) -> None:
        if self._credentials:
            self._credentials.close()
        await self._session.close()


def _large(body: bytes) -> "aiohttp.Payload":
    """aiohttp writes a file in pieces, and so leaves the loop free."""
    import io

    import aiohttp

    return aiohttp.BytesIOPayload(io.BytesIO(body))


async def _read(response: "aiohttp.ClientResponse", reader: Reader) -> None:
    while not reader.over and (chunk := await response.content.readany()):
        reader.feed(chunk)
    if not response.content.is_eof():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await response.content.readany()


async def _start_of(response: "aiohttp.ClientResponse") -> bytes:
    import aiohttp

    body = b""
    # The status alone says that the request was rejected.
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while len(body) < failure.PAGE_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return body[: failure.PAGE_BYTES]
