"""A server at a URL, over streamable HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.streamable_http import streamable_http_client

from rondel.mcp import limits
from rondel.mcp.address import Remote
from rondel.settings.server import is_loopback

# Under the five seconds after which common servers drop an idle connection. A call that is sent just as
# they do so has an unknown outcome.
_IDLE_SECONDS = 2


@dataclass
class RequestStatus:
    """The SDK hides a response's status, which tells a refusal from a call that may have run."""

    status: int | None = None


# The SDK sends each request in the context of the task that made it.
exchange: ContextVar[RequestStatus | None] = ContextVar("exchange", default=None)


class TooLarge(httpx2.RequestError):
    pass


@contextlib.asynccontextmanager
async def streams(remote: Remote, connect_timeout: float) -> AsyncIterator[Any]:
    url = urlsplit(remote.url)
    # Loopback is never reached by way of a proxy.
    direct = {f"all://{url.netloc.rpartition('@')[2]}": None} if is_loopback(url.hostname or "") else None
    client = await asyncio.to_thread(  # In a thread, since making a client reads the certificates.
        httpx2.AsyncClient,
        # Only what is not compressed can be counted before it is in memory.
        headers=httpx2.Headers({"Accept-Encoding": "identity"} | remote.headers),
        timeout=httpx2.Timeout(None, connect=connect_timeout),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        event_hooks={"response": [_watch]},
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


async def _watch(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        if current := exchange.get():
            current.status = response.status_code
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > limits.MESSAGE_BYTES:
                raise TooLarge(f"it sent a message of more than {limits.MESSAGE_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
