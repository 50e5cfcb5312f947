"""From a file's bytes to its text."""

import contextlib
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.core.files import File

_AS_BROWSERS_READ = {"ascii": "cp1252", "iso8859-1": "cp1252", "euc_kr": "cp949", "utf-8": None}
_HEAD_START = {"Windows-1252": 0.01}  # chardet scores letters, so by a hair it reads £120 as Ł120.
_OLDER = ("iso8859-2", "iso8859-5", "iso8859-7", "mac-roman", "mac-cyrillic")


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


def read_file(path: Path, *, untrusted: bool) -> File:
    """To attach it to a message."""
    media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return File(read_bytes(path, limits.DOCUMENT_BYTES), media_type, name=path.name, untrusted=untrusted)


def read_text(path: Path, most_bytes: int = limits.SETTINGS_FILE_BYTES) -> str:
    return plain_text(read_bytes(path, most_bytes))


def plain_text(data: bytes, declared: str | None = None) -> str:
    return re.sub(r"\r\n?", "\n", decode(data, declared)).removesuffix("\x1a")  # DOS ends files with Ctrl-Z.


def unfenced(text: str) -> str:
    """Data that was copied from a chat comes inside a code fence. The lines keep their numbers."""
    return re.sub(r"(?s)\A(\s*)```\w*(\n(?:.*\n)?)```\s*\Z", r"\1\2", text)


def decode(data: bytes, declared: str | None = None) -> str:
    return data.decode(encoding_of(data, declared), "replace").lstrip("\ufeff")


def encoding_of(data: bytes, declared: str | None = None) -> str:
    """`declared` is the charset in a header that came with the bytes."""
    import chardet
    from chardet.registry import get_candidates, lookup_encoding

    codec = _AS_BROWSERS_READ.get(named := lookup_encoding(declared or "") or "", named)
    everyday = [*(one.name for one in get_candidates(chardet.EncodingEra.MODERN_WEB)), *_OLDER]
    among = [codec, "utf-8", "utf-8-sig"] if codec else everyday
    how: Any = {"max_bytes": len(data) + 1, "prefer_superset": True, "no_match_encoding": None}
    ranked = chardet.detect_all(data, ignore_threshold=True, include_encodings=among, **how)
    best = max(ranked, key=lambda one: one["confidence"] + _HEAD_START.get(one["encoding"] or "", 0))
    return best["encoding"] or codec or "utf-8"
