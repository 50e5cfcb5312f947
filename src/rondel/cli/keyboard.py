"""Lines from standard input, read so that a signal can interrupt the wait."""

import contextlib
import io
import sys

from rondel.cli.signals import Signals
from rondel.cli.terminal import Terminal
from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.common.threads import Threads
from rondel.reading import decode

MOST_BYTES = 4 * limits.INPUT_CHARS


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


def discard_typed() -> None:
    """What was typed before a question appeared is no answer to it."""
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)


def text_of(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise ConfigError(f"The message is longer than {limits.INPUT_CHARS:,} characters.")
    return decode(data).replace("\r\n", "\n").removesuffix("\n")
