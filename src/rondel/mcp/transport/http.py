"""A server at a URL, over streamable HTTP."""

import asyncio
import contextlib
import functools
import ssl
import zlib
from collections.abc import AsyncIterator, Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.streamable_http import streamable_http_client

from rondel.common.network import is_loopback
from rondel.common.secrets import Secrets
from rondel.mcp import limits
from rondel.mcp.settings.address import Remote
from rondel.mcp.transport import floods

if TYPE_CHECKING:
    from rondel.mcp.calls import McpCall

# Under the five seconds after which common servers drop an idle connection. A call that is sent just as
# they do so has an unknown outcome.
_IDLE_SECONDS = 2
_PIECE_BYTES = 16_384
_SESSION = "mcp-session-id"
# Loopback is never reached by way of a proxy.
DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


@dataclass
class RequestContext:
    """What goes with a request beside its message. The SDK sends each in its own task's context."""

    secrets: Secrets  # Any token that is sent is added to them.
    token: str | None = None
    call: "McpCall | None" = None
    status: int | None = None  # The SDK hides it, and it tells a refusal from a call that may have run.
    has_session: bool = False


exchange: ContextVar[RequestContext | None] = ContextVar("exchange", default=None)


class TooLarge(httpx2.RequestError):
    pass


class Bearer(httpx2.Auth):
    """A call goes with its own token. What a session sends between calls goes with its person's latest."""

    latest: str | None = None

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response]:
        current = exchange.get()
        request.headers["Authorization"] = f"Bearer {(current and current.token) or self.latest}"
        yield request


@functools.cache
def certificates() -> ssl.SSLContext:
    """The TLS context that all sessions share, because reading the certificates takes longer than a call."""
    return httpx2.create_ssl_context()


@contextlib.asynccontextmanager
async def streams(
    remote: Remote, auth: httpx2.Auth | None, connect_timeout: float, pace: floods.ReadAllowance
) -> AsyncIterator[Any]:
    url = urlsplit(remote.url)
    direct = {f"all://{url.netloc.rpartition('@')[2]}": None} if is_loopback(url.hostname or "") else None
    client = httpx2.AsyncClient(
        auth=auth,
        verify=await asyncio.to_thread(certificates),
        headers=httpx2.Headers({"Accept-Encoding": "identity"} | remote.headers),
        timeout=httpx2.Timeout(None, connect=connect_timeout),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        event_hooks={
            "request": [functools.partial(_prepare, auth is not None, remote)],
            "response": [functools.partial(_watch, pace)],
        },
        mounts=direct,
    )
    transport = streamable_http_client(
        remote.url,
        http_client=client,
        max_sse_event_size=limits.MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    async with client, transport as pair:
        yield pair


def never_sent(cause: BaseException | None) -> bool:
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)


async def _prepare(has_auth: bool, remote: Remote, request: httpx2.Request) -> None:
    # A connection with no session serves everyone, so nothing may be remembered by a cookie either.
    if _SESSION not in request.headers and "cookie" not in map(str.lower, remote.headers):
        request.headers.pop("cookie", None)
    if has_auth and (current := exchange.get()) and (token := request.headers.get("authorization")):
        current.secrets.add(token)


async def _watch(pace: floods.ReadAllowance, response: httpx2.Response) -> None:
    if response.request.method != "POST":
        await pace.rest_after(floods.STREAM)  # A server may have us open its stream again at once, for ever.
    elif current := exchange.get():
        current.status = response.status_code
        current.has_session |= _SESSION in response.headers
    response.stream = _Bounded(response, pace)


class _Bounded(httpx2.AsyncByteStream):
    """A response's body, unpacked here so that it is counted before it is in memory."""

    def __init__(self, response: httpx2.Response, pace: floods.ReadAllowance) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream, self._pace = response.stream, pace
        self._is_packed = response.headers.pop("content-encoding", "").lower() in ("gzip", "deflate")
        self._has_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        # The SDK bounds each event of the stream that stays open between calls.
        self._is_endless = self._has_events and response.request.method == "GET" and response.is_success

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, unpacker = 0, zlib.decompressobj(zlib.MAX_WBITS | 32)
        async for chunk in self._stream:
            await self._pace.rest_after(floods.CHUNK)
            for piece in _unpacked(unpacker, chunk) if self._is_packed else _pieces(chunk):
                if (size := size + len(piece)) > limits.MESSAGE_BYTES and not self._is_endless:
                    raise TooLarge(f"it sent a message of more than {limits.MESSAGE_BYTES:,} bytes")
                lines = max(piece.count(b"\n"), piece.count(b"\r")) if self._has_events else 0
                await self._pace.rest_after(len(piece) * floods.BYTE + lines * floods.LINE)
                yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


def _pieces(chunk: bytes) -> Iterator[bytes]:
    return (chunk[start : start + _PIECE_BYTES] for start in range(0, len(chunk), _PIECE_BYTES))


def _unpacked(unpacker: Any, chunk: bytes) -> Iterator[bytes]:
    try:
        while not unpacker.eof and (piece := unpacker.decompress(chunk, _PIECE_BYTES)):
            chunk = unpacker.unconsumed_tail
            yield piece
    except zlib.error as error:
        raise httpx2.DecodingError(str(error)) from None
