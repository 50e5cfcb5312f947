"""The application on a socket, with a stop in two steps."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Callable, Iterator

import uvicorn
from fastapi import FastAPI

from rondel.common.errors import ConfigError
from rondel.server.api import Api
from rondel.service.base import parts_of

_BACKLOG = 2_048
# Longer than the minute for which load balancers keep a connection, or they would reuse a closed one.
_IDLE_SECONDS = 75
_LONGEST_STALL = 86_400
_REQUEST_GRACE = 2
_LAST_GRACE = 1


def bind(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address[:2], family=family, backlog=_BACKLOG) as made:
            # asyncio turns Nagle's algorithm off only on sockets that name their protocol.
            return socket.socket(family, kind, protocol, made.detach())
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            problem = (
                f"Port {port} on {host} is already in use. Stop what uses it, or choose another with --port."
            )
        elif number == errno.EACCES:
            problem = f"This user may not listen on port {port}. Choose one above 1023 with --port."
        else:
            problem = f"Cannot listen on {host!r}: {error}. Give one of this machine's addresses with --host."
        raise ConfigError(problem) from None


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpListener:
    def __init__(self, app: FastAPI, bound: socket.socket) -> None:
        self.url = url_of(*bound.getsockname()[:2])
        self._api: Api = app.state.api
        self._socket = bound
        if not self._api.settings.url:
            parts_of(self._api.runtime).work.vault.url = self.url
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Closing a connection waits for its last bytes, which a client that has stopped never takes.
            seconds = min(self._api.settings.stall_seconds + _IDLE_SECONDS, _LONGEST_STALL)
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        self._uvicorn = _UvicornWithoutSignals(config)
        self._serving: asyncio.Task[None] | None = None

    async def start(self) -> None:
        serving = self._serving = asyncio.create_task(self._uvicorn.serve([self._socket]))
        await _until(lambda: self._uvicorn.started or serving.done(), None)
        if serving.done():
            serving.result()

    async def stop_accepting(self) -> None:
        """Gives ordinary requests a moment to finish. Streams stay, to see what the worker still finishes."""
        self._uvicorn.should_exit = True
        await _until(lambda: not any(one.is_serving() for one in self._uvicorn.servers), _REQUEST_GRACE)
        await _until(lambda: self._api.requests <= len(self._api.held), _REQUEST_GRACE)

    async def close(self) -> None:
        if self._serving is None:
            return
        self._uvicorn.should_exit = True
        self._api.let_go()
        await asyncio.wait([self._serving], timeout=_LAST_GRACE)
        # Those that are left have stopped reading or writing.
        for connection in list(self._uvicorn.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([self._serving], timeout=_LAST_GRACE)
        for task in (self._serving, *self._uvicorn.server_state.tasks):
            task.cancel()


class _UvicornWithoutSignals(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals are the command's to handle.


async def _until(condition: Callable[[], bool], seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)
