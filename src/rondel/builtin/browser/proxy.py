"""The browser's only way out: a SOCKS5 proxy on loopback that applies the host rules to each connection.

Chromium hands it names, never looks one up, and sends redirects, frames, workers and WebSockets through it
alike. Playwright's own interception misses several of those, and cannot pin the address.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from ipaddress import ip_address

from rondel.builtin.http.addresses import Address, Hosts, Refused, authority, canonical_host
from rondel.common.errors import ToolError

_CONNECT, _NO_LOGIN = 1, b"\x05\x00"
_IPV4, _NAME = 1, 3
_GRANTED, _NOT_ALLOWED, _UNREACHABLE = (b"\x05%c\x00\x01\0\0\0\0\0\0" % code for code in (0, 2, 4))
_SECONDS_TO_GREET = 30
_SECONDS_PER_ADDRESS = 10
_MOST_CONNECTIONS = 256
_MOST_NOTED = 20


class Proxy:
    """Without `hosts` it refuses everything."""

    def __init__(self, hosts: Hosts | None) -> None:
        self._hosts = hosts
        self._tasks: set[asyncio.Task[None]] = set()
        self.failures: dict[str, ToolError] = {}  # By host and port. Whoever reports them clears them.

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tasks) >= _MOST_CONNECTIONS or not self._server.is_serving():
            writer.transport.abort()
            return
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError):
            async with asyncio.timeout(_SECONDS_TO_GREET):
                host, port = await _destination(reader, writer)
            try:
                if self._hosts is None:
                    raise Refused("No host is allowed.")
                addresses = await self._hosts.resolve(canonical_host(host), port)
                far_reader, far_writer = await _connect(host, port, addresses)
            except ToolError as error:
                if len(self.failures) < _MOST_NOTED:
                    self.failures[authority(host, port)] = error
                writer.write(_NOT_ALLOWED if isinstance(error, Refused) else _UNREACHABLE)
                return
            with contextlib.closing(far_writer):
                writer.write(_GRANTED)
                await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    version, methods = await reader.readexactly(2)
    if version != 5:
        raise EOFError
    await reader.readexactly(methods)
    writer.write(_NO_LOGIN)
    _, command, _, kind = await reader.readexactly(4)
    if command != _CONNECT:
        raise EOFError
    if kind == _NAME:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii", "replace")
    else:
        host = str(ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _connect(
    host: str, port: int, addresses: Sequence[Address]
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_SECONDS_PER_ADDRESS):
                return await asyncio.open_connection(str(address), port)
    raise ToolError(f"{authority(host, port)} did not accept the connection.")


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
