"""Lines from standard input, read so that a signal can interrupt the wait."""

import asyncio
import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator

from rondel.cli.signals import Signals
from rondel.cli.terminal import Terminal
from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.common.threads import Threads
from rondel.reading import decode

MOST_BYTES = 4 * limits.INPUT_CHARS
_TYPED_BYTES = 65_536  # More than a terminal holds of one line.


async def read_line(terminal: Terminal, signals: Signals, prompt: str) -> str | None:
    """None at the end of the input."""
    if sys.stdin.isatty():
        terminal.note((prompt, "cyan"), end="")
    # Unbuffered, because a thread that is still waiting in sys.stdin would hold its lock at exit.
    with io.FileIO(0, closefd=False) as stdin, contextlib.closing(Threads()) as threads:
        data = await signals.race(threads.run(lambda: stdin.readline(MOST_BYTES + 1)))
    if not data and sys.stdin.isatty():
        terminal.note()
    return text_of(data) if data else None


@contextlib.contextmanager
def listening(on_line: Callable[[str], None]) -> Iterator[None]:
    """Passes on each line that is typed meanwhile. A line that is not ended stays for the next prompt."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    loop = asyncio.get_running_loop()

    def read() -> None:
        if not (data := os.read(0, _TYPED_BYTES)):
            loop.remove_reader(0)
        elif (line := text_of(data)).strip():
            on_line(line)

    loop.add_reader(0, read)
    try:
        yield
    finally:
        loop.remove_reader(0)


async def is_typed_within(seconds: float) -> bool:
    """Whether a whole line comes by then. It is left for the next read. A pipe is taken to have one."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        return True
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(typed.wait(), seconds)
        return typed.is_set()
    finally:
        loop.remove_reader(0)


def argument(given: str) -> str:
    """A text from the command line, where - stands for standard input."""
    return text_of(sys.stdin.buffer.read(MOST_BYTES + 1)) if given == "-" else given


def discard_typed() -> None:
    """Drops what was typed before a question appeared, which is no answer to it."""
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)


def text_of(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise ConfigError(f"The message is longer than {limits.INPUT_CHARS:,} characters.")
    return decode(data).replace("\r\n", "\n").removesuffix("\n")
