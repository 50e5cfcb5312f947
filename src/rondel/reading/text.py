"""From a file's bytes to its text."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from rondel.common import limits
from rondel.common.errors import ConfigError

# UTF-32's mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


_FENCE = re.compile(r"\s*```\w*\n")


class Unreadable(ConfigError):
    """Its message goes on from the file's name: "is empty."."""


@contextlib.contextmanager
def naming(name: str | None) -> Iterator[None]:
    try:
        yield
    except Unreadable as problem:
        raise ConfigError(f"{name or 'The file'} {problem}") from None


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > most_bytes:
        raise ConfigError(f"{path} is larger than {most_bytes:,} bytes.")
    return data


def read_text(path: Path, most_bytes: int = limits.SETTINGS_FILE_BYTES) -> str:
    data = read_bytes(path, most_bytes)
    # Old DOS tools end a file with Ctrl-Z.
    return decode(data, str(path)).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def unfenced(text: str) -> str:
    """Data that was copied from a chat comes inside a code fence. The lines keep their numbers."""
    if (fence := _FENCE.match(text)) and text.rstrip().endswith("\n```"):
        return "\n" * fence[0].count("\n") + text.rstrip()[fence.end() : -3]
    return text


def decode(data: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None) or _unmarked(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{name}, line {line}: the encoding is mixed or unknown. Save it as UTF-8."
        ) from None


def _unmarked(data: bytes) -> str:
    # In UTF-16, every other byte of Latin text is zero.
    even, odd = data[0:2000:2], data[1:2000:2]
    if len(data) >= 4 and len(data) % 2 == 0:
        if odd.count(0) > len(odd) * 0.6 and even.count(0) < len(even) * 0.1:
            return "utf-16-le"
        if even.count(0) > len(even) * 0.6 and odd.count(0) < len(odd) * 0.1:
            return "utf-16-be"
    # Windows-1252 hardly ever forms valid UTF-8 by chance, so one such character settles it.
    return "utf-8" if data.isascii() or not data.decode("utf-8", "ignore").isascii() else "cp1252"
