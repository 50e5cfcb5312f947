"""One HTTP request, sent at most once, to addresses that have been checked."""

import asyncio
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from rondel.builtin.http.addresses import Address, Hosts, authority, host_and_port
from rondel.common.errors import OutcomeUnknown, ToolError

REDIRECTS = (301, 302, 303, 307, 308)


@dataclass
class Response:
    status: int
    headers: dict[str, str]  # Names are in lower case.
    media_type: str
    charset: str | None
    body: bytes = b""
    problem: str | None = None  # Why there is no body.


class _Pinned(AbstractResolver):
    def __init__(self, addresses: Sequence[Address]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=str(address),
                port=port,
                family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


class _Broken(Exception):
    """Never holds aiohttp's own text, which may quote a URL with its credentials."""


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Hides failures from aiohttp, which would send a PUT or a DELETE again when the connection drops."""
    try:
        return await send(request)
    except aiohttp.ClientSSLError:
        raise _Broken("its TLS certificate or handshake is not valid") from None
    except aiohttp.ClientConnectorError:
        raise _Broken("it did not accept the connection") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise _Broken("the connection ended without a valid response") from None


async def exchange(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    hosts: Hosts,
    tls: ssl.SSLContext,
    deadline: float,
    max_bytes: int,
) -> Response:
    """Raises ToolError if nothing was sent, and OutcomeUnknown if no status came back."""
    connected = False
    response = None

    async def on_connected(*_: object) -> None:
        nonlocal connected
        connected = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(on_connected)
    try:
        async with asyncio.timeout_at(deadline):
            resolver = _Pinned(await hosts.resolve(*host_and_port(url)))
            # A session of its own shares no cookie, and has no stale connection to leave a write in doubt.
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(resolver=resolver, ssl=tls, use_dns_cache=False),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    timeout=aiohttp.ClientTimeout(),
                    trust_env=False,
                    trace_configs=[trace],
                    middlewares=[_once],
                    max_field_size=64_000,  # Content security policies are often longer than the default.
                ) as session,
                session.request(method, url, headers=headers, data=body, allow_redirects=False) as reply,
            ):
                names = dict.fromkeys(name.lower() for name in reply.headers)
                received = {name: ", ".join(reply.headers.getall(name, ())) for name in names}
                response = Response(reply.status, received, reply.content_type, reply.charset)
                if reply.status not in REDIRECTS:
                    response.body = await _read(reply, max_bytes)
                return response
    except TimeoutError:
        problem = "time ran out"
    except _Broken as error:
        problem = str(error)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        problem = "the response was cut off or malformed"
    where = authority(*host_and_port(url))
    if response:
        response.problem = f"{where} answered {response.status}, but the body was not read: {problem}."
        return response
    if connected:
        raise OutcomeUnknown(f"The request went to {where} and got no answer: {problem}.")
    raise ToolError(f"Nothing was sent to {where}: {problem}.")


async def _read(reply: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """aiohttp inflates only as much as is read, so the limit holds for a compressed body too."""
    body = bytearray()
    async for chunk in reply.content.iter_chunked(2**16):
        body += chunk
        if len(body) > max_bytes:
            raise _Broken(f"it is larger than {max_bytes:,} bytes")
    return bytes(body)
