"""Where a command's output goes: data to standard output, and everything else to standard error."""

import asyncio
import contextlib
import json
import logging
import os
import re
import sys
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol, TextIO, TypeVar

from rondel.common import jsontext
from rondel.common.errors import ConfigError, RondelError, StoreError

# Control characters could drive the terminal, and these marks could reorder what a line seems to say.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Fillers and variation selectors, which take no room although they are not format characters.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)
# Some scripts and emoji need a joiner or a selector after a character of their own.
_OUTSIDE_ASCII = re.compile("([^\x00-\x7f])(\ufe0f?[\u200c\u200d]?)")
_ERASE_LINE = "\r\x1b[K"
_COLOURS = {"dim": "2", "bold": "1", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


def harmless(text: str) -> str:
    """Text from a person, a model or a tool, made safe to show."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], jsontext.well_formed(text).replace("\r\n", "\n"))


def revealed(text: str) -> str:
    """For whoever approves it: characters that cannot be seen are spelled out."""

    def spelled(found: re.Match[str]) -> str:
        is_unseen = unicodedata.category(found[1]) in ("Cf", "Zl", "Zp") or _BLANK.match(found[1])
        return ascii(found[0])[1:-1] if is_unseen else found[0]

    return _OUTSIDE_ASCII.sub(spelled, text)


def one_line(text: str, most: int) -> str:
    line = " ".join(text[: 20 * most].split())
    return line if len(line) <= most and len(text) <= 20 * most else f"{line[: most - 1]}…"


class _HasJson(Protocol):
    def to_json(self) -> Any: ...


Listed = TypeVar("Listed", bound=_HasJson)


class Terminal:
    def __init__(self, out: TextIO, as_json: bool) -> None:
        self.out = out
        self.as_json = as_json
        self.live = out.isatty() and not as_json
        self._mid_line = False
        self._has_status = False

    def json(self, value: Any) -> None:
        self._write(self.out, json.dumps(value, indent=2 if self.out.isatty() else None) + "\n")

    def result(self, value: Any, line: str, note: str = "") -> None:
        """The value with --json, and otherwise the line and the note."""
        if self.as_json:
            self.json(value)
        else:
            self.print(line)
            if note:
                self.note(note)

    def listing(self, items: Sequence[Listed], if_none: str) -> Sequence[Listed]:
        """With --json it prints them all. It gives those that are still to be shown as text."""
        if self.as_json:
            self.json([item.to_json() for item in items])
        elif not items:
            self.note(if_none)
        return () if self.as_json else items

    def note_if_full(self, page: Sequence[Any], limit: int) -> None:
        """After a page of a list that is newest first, says how to get the next."""
        if len(page) == limit:
            self.note((f"There may be more. Add --before {page[-1].id}, or raise --limit.", "dim"))

    def confirm(self, question: str, *, is_final: bool = False) -> bool:
        """For a command that has --yes."""
        question += " It cannot be undone." * is_final
        if not sys.stdin.isatty():
            raise ConfigError(f"{question} There is no terminal to ask on. Add --yes.")
        self.note(f"{question} [y/N] ", end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def answer(self, text: str) -> None:
        """Exact when it goes to a file or a pipe."""
        self._write(self.out, harmless(text) if self.live else jsontext.well_formed(text))
        self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.answer("\n")

    def print(self, *pieces: str | tuple[str, str]) -> None:
        """A line of data. A piece is text, or text and its style."""
        self._write(self.out, "".join(_styled(self.out, piece) for piece in pieces).rstrip(" ") + "\n")

    def note(self, *pieces: str | tuple[str, str], end: str = "\n") -> None:
        self.end_line()
        self._write(sys.stderr, "".join(_styled(sys.stderr, piece) for piece in pieces) + end)

    def status(self, text: str) -> None:
        """A line that shows until anything else is written. A file or a pipe gets none."""
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not self._mid_line:
            self._write(sys.stderr, text and _styled(sys.stderr, (text, "dim")))
            self._has_status = bool(text)

    def _write(self, stream: TextIO, text: str) -> None:
        if self._has_status:
            self._has_status = False
            self._write(sys.stderr, _ERASE_LINE)
        encoding = stream.encoding or "utf-8"
        try:
            stream.write(text.encode(encoding, "replace").decode(encoding))
            stream.flush()
        except BrokenPipeError:
            # The reader has left, as `head` does. The run goes on.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _styled(stream: TextIO, piece: str | tuple[str, str]) -> str:
    text, style = (piece, "") if isinstance(piece, str) else piece
    plain = not style or not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return harmless(text) if plain else f"\x1b[{_COLOURS[style]}m{harmless(text)}\x1b[0m"


class _Notes(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        is_error, is_warning = record.levelno >= logging.ERROR, record.levelno >= logging.WARNING
        style = "red" if is_error else "yellow" if is_warning else ""
        self._terminal.note((record.getMessage(), style))


def run_and_exit(work: Callable[[Terminal], Awaitable[int | None]], as_json: bool) -> NoReturn:
    """Runs a command and exits. An error that Rondel knows is one message, with no traceback."""

    async def main() -> int:
        return await work(terminal) or 0

    with _own_stdout() as out:
        terminal = Terminal(out, as_json)
        log = logging.getLogger("rondel")
        log.handlers, log.propagate = [_Notes(terminal)], False
        log.setLevel(logging.DEBUG if os.environ.get("RONDEL_DEBUG") else logging.WARNING)
        try:
            code = asyncio.run(main())
        except KeyboardInterrupt:
            code = 130
        except (RondelError, OSError) as error:
            message = str(error) if isinstance(error, RondelError) else _os_message(error)
            terminal.note(("error: ", "red"), message)
            if as_json:
                with contextlib.suppress(OSError):
                    terminal.json({"error": message})
            code = 1 if isinstance(error, StoreError | OSError) else 2
    sys.exit(code)


def _os_message(error: OSError) -> str:
    return f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."


@contextlib.contextmanager
def _own_stdout() -> Iterator[TextIO]:
    """Keeps standard output for data. What a tool or its child process prints goes to standard error."""
    out: TextIO = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        out.flush()
        try:
            descriptor = os.dup(out.fileno())
        except OSError:  # It is no file, as under a test runner.
            yield out
            return
        os.dup2(sys.stderr.fileno(), out.fileno())
        own = os.fdopen(descriptor, "w", encoding=out.encoding)
        try:
            yield own
        finally:
            with contextlib.suppress(OSError):  # A failed write has been reported.
                own.close()
