"""Runs a command under the supervisor, and keeps the start and end of what it prints."""

import asyncio
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rondel.builtin.workspace import refusing
from rondel.common.errors import OutcomeUnknown

PROCESSES = 512
# A command that has printed this much is taken to be in a loop.
FLOOD_BYTES = 100_000_000


class Limits(NamedTuple):
    seconds: float
    memory: int
    output: int


async def run(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path, limits: Limits, *, hold: Sequence[int] = ()
) -> dict[str, Any]:
    """Runs a command to its end.

    The descriptors in `hold`, and their locks, stay open until its last process has gone.
    """
    with tempfile.TemporaryFile() as report:
        with refusing("The command could not start"):
            supervisor = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=(report.fileno(), *hold),
                start_new_session=True,  # Ctrl-C is for the worker, which may want to drain.
            )
        control = supervisor.stdin
        assert control and supervisor.stdout and supervisor.stderr
        plan = {"argv": argv, "env": env, "cwd": str(cwd), "report": report.fileno(), "hold": hold}
        plan |= {"seconds": limits.seconds, "memory": limits.memory, "processes": PROCESSES}
        control.write(f"{json.dumps(plan)}\n".encode())
        out, err = _Capture(limits.output), _Capture(limits.output)
        ended = asyncio.gather(
            out.fill(supervisor.stdout, control), err.fill(supervisor.stderr, control), supervisor.wait()
        )
        try:
            await asyncio.shield(ended)
        finally:
            _stop(control)
            await ended
        report.seek(0)
        if not (verdict := report.read()):
            raise OutcomeUnknown("the process that watched the command was killed")
    code, stopped = json.loads(verdict)
    if stopped and max(out.size, err.size) > FLOOD_BYTES:
        stopped = "output"
    return {
        "exit_code": code,
        "stdout": out.text(),
        "stderr": err.text(),
        "truncated": max(out.size, err.size) > limits.output,
        "stopped": stopped,
    }


def _stop(control: asyncio.StreamWriter) -> None:
    # Closing is not enough where a fork of the worker holds the pipe too.
    if not control.is_closing():
        control.write(b"stop\n")
        control.close()


class _Capture:
    def __init__(self, most: int) -> None:
        self.size = 0
        self._most = most
        self._data = bytearray()

    async def fill(self, stream: asyncio.StreamReader, control: asyncio.StreamWriter) -> None:
        while chunk := await stream.read(1 << 18):
            self.size += len(chunk)
            self._data += chunk
            if (excess := len(self._data) - self._most) > 0:
                del self._data[self._most // 2 : self._most // 2 + excess]
            if self.size > FLOOD_BYTES:
                _stop(control)

    def text(self) -> str:
        data, half = self._data, self._most // 2
        if self.size > self._most:
            data = data[:half] + f"\n[{self.size - self._most:,} bytes left out]\n".encode() + data[half:]
        return data.decode(errors="replace")
