"""A server as a child process.

The SDK's own transport passes on more of our environment, buffers a line of any length and logs whatever
it cannot parse, secrets included.
"""

import asyncio
import contextlib
import json
import math
import os
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, cast

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets
from rondel.mcp import limits
from rondel.mcp.settings.address import Command
from rondel.mcp.transport import floods

_INHERITED = ("HOME", "SYSTEMROOT")  # Without SYSTEMROOT, nothing starts on Windows.
_GRACE_SECONDS = 2.0
_UNREAD_MESSAGES = 16
_UNSENT_BYTES = 1_000_000
_LOOK_AGAIN_SECONDS = 0.01


class ChildProcess(asyncio.SubprocessProtocol):
    """`on_end` is told why, as soon as the child can answer no more."""

    _process: asyncio.SubprocessTransport

    def __init__(
        self, command: Command, secrets: Secrets, pace: floods.ReadAllowance, on_end: Callable[[str], None]
    ) -> None:
        self._command, self._secrets, self._pace, self._on_end = command, secrets, pace, on_end
        self._line = bytearray()
        self._stderr = b""
        self._exited, self._stderr_closed = asyncio.Event(), asyncio.Event()
        self._ended = False
        self.exit_code: int | None = None

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        env = environment(self._command)
        program = await asyncio.to_thread(_find, self._command, env["PATH"])
        self._incoming, reader = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        writer, outgoing = anyio.create_memory_object_stream[SessionMessage](0)
        with self._incoming, reader, writer, outgoing:
            with anyio.CancelScope(shield=True):
                process, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    program,
                    *self._command.words[1:],
                    env=env,
                    cwd=self._command.cwd,
                    start_new_session=True,  # Ctrl-C misses the child, and its whole group can be ended.
                )
            stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(_write, outgoing, stdin)
                    yield reader, writer
                    group.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await self._stop(process, stdin)

    def stderr_tail(self) -> str:
        """The end of its standard error, which is all that is kept of it."""
        text = self._secrets.redact(self._stderr.decode(errors="replace"))[-limits.STDERR_BYTES :]
        return " ".join("".join(sign if sign.isprintable() else " " for sign in text).split())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        began = time.thread_time()
        self._take(fd, data)
        rest = self._pace.spend(time.thread_time() - began + floods.CHUNK + len(data) * floods.BYTE)
        if rest or self._is_backed_up(fd):
            self._pipe(fd).pause_reading()
            asyncio.get_running_loop().call_later(rest, self._read_on, fd)

    def _read_on(self, fd: int) -> None:
        if self._is_backed_up(fd):
            asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, self._read_on, fd)
        else:
            self._pipe(fd).resume_reading()

    def _is_backed_up(self, fd: int) -> bool:
        unread = self._incoming.statistics().current_buffer_used
        return fd == 1 and not self._ended and unread > _UNREAD_MESSAGES

    def _pipe(self, fd: int) -> asyncio.ReadTransport:
        return cast(asyncio.ReadTransport, self._process.get_pipe_transport(fd))

    def _take(self, fd: int, data: bytes) -> None:
        if fd == 2:
            # More is kept than shown, so that a secret on the edge is still whole when it is redacted.
            self._stderr = (self._stderr + data)[-8 * limits.STDERR_BYTES :]
            return
        for place, piece in enumerate(data.split(b"\n")):
            if self._ended:
                return
            if place:
                line, self._line = bytes(self._line), bytearray()
                if (message := _parse(line)) and floods.is_heeded(message.message):
                    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                        self._incoming.send_nowait(message)
            self._line += piece
            if len(self._line) > limits.MESSAGE_BYTES:
                self._end(f"it sent a message of more than {limits.MESSAGE_BYTES:,} bytes")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end("it exited")
        elif fd == 2:
            self._stderr_closed.set()

    def process_exited(self) -> None:
        self._exited.set()
        if not self._ended:
            self._on_end("it exited")
        # Its last answer may still be in the pipe, which a process that it started may hold open for ever.
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, "it exited")

    def _end(self, why: str) -> None:
        if not self._ended:
            self._ended, self._line = True, bytearray()
            self._on_end(why)
            self._incoming.close()

    async def _stop(self, process: asyncio.SubprocessTransport, stdin: asyncio.WriteTransport) -> None:
        self._ended = True
        try:
            stdin.close()
            await _within_grace(self._exited)
            self.exit_code = process.get_returncode()
            _signal(process, "SIGTERM")
            await _within_grace(self._exited)
        finally:
            _signal(process, "SIGKILL")
            try:
                await _within_grace(self._exited)
                await _within_grace(self._stderr_closed)
            finally:
                process.close()


def environment(command: Command) -> dict[str, str]:
    """The running Python's folder comes first, so that a server in the same virtual environment is found."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH") or os.defpath])
    return (
        {"PATH": path} | {name: os.environ[name] for name in _INHERITED if name in os.environ} | command.env
    )


def _find(command: Command, path: str) -> str:
    word, folder = command.words[0], command.cwd or Path.cwd()
    if not folder.is_dir():
        raise ConfigError(f"its cwd, {folder}, is not a folder")
    is_path = Path(word).name != word
    if found := shutil.which(folder / Path(word).expanduser() if is_path else word, path=path):
        return str(Path(found).absolute())
    if " " in word:
        raise ConfigError(f"there is no program {word!r}. Give each word of command as an item of its own")
    raise ConfigError(f"there is no program {word!r} that can be run. Install it, or give its full path")


async def _write(outgoing: AsyncIterator[SessionMessage], stdin: asyncio.WriteTransport) -> None:
    async for one in outgoing:
        while stdin.get_write_buffer_size() > _UNSENT_BYTES:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        if not stdin.is_closing():
            stdin.write(one.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def _parse(line: bytes) -> SessionMessage | None:
    """Servers print banners and log lines among their messages. Those are passed over."""
    if b'"jsonrpc"' not in line:
        return None
    with contextlib.suppress(ValueError):
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
    with contextlib.suppress(ValueError, RecursionError):
        mended = jsontext.wire(json.loads(line.decode("utf-8-sig", "replace")))
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(mended, by_name=False))
    return None


async def _within_grace(event: asyncio.Event) -> None:
    with anyio.move_on_after(_GRACE_SECONDS):
        await event.wait()


def _signal(process: asyncio.SubprocessTransport, name: str) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.get_pid(), signal.Signals[name])
