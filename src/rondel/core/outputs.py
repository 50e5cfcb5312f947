"""The files that a run hands back: how they are named, described and kept within bounds."""

import mimetypes
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from rondel.common import limits

ATTACH_TOOL = "attach_file"
UNKNOWN_TYPE = "application/octet-stream"
_NAME_BYTES = 200
_SUFFIX_CHARS = 16
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,99}/[a-z0-9][a-z0-9.+_-]{0,99}")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)\s*(\.|$)")


@dataclass(frozen=True, kw_only=True)
class OutputFile:
    """A file that a run hands back. `runtime.file(run.id, id)` reads it."""

    id: str
    name: str  # Safe to use as a file's name on any system. Two outputs may have the same.
    media_type: str
    size: int  # In bytes.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def safe_name(name: str | None, media_type: str = UNKNOWN_TYPE) -> str:
    """One plain part of a path, which is not hidden, is no option of a command, and reads as what it is."""
    last = re.split(r"[/\\]", (name or "").rstrip("/\\"))[-1]
    plain = "".join("_" if _is_unsafe(char) else char for char in last).lstrip(". -").rstrip(". ")
    if not plain:
        return f"file{mimetypes.guess_extension(plain_type(media_type)) or ''}"
    suffix = PurePosixPath(plain).suffix
    suffix = suffix if len(suffix) <= _SUFFIX_CHARS else ""
    stem = plain.removesuffix(suffix).encode()[: _NAME_BYTES - len(suffix.encode())].decode(errors="ignore")
    return f"{'_' if _WINDOWS_DEVICE.match(plain) else ''}{stem}{suffix}"


def _is_unsafe(char: str) -> bool:
    # The two joiners are part of ordinary spelling, as in Persian. Other invisible marks can disguise a name.
    is_invisible = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") and char not in "\u200c\u200d"
    return is_invisible or char in '<>:"|?*'


def plain_type(media_type: str) -> str:
    """Without its parameters, and fit to go in a header."""
    bare = media_type.partition(";")[0].strip().lower()
    return bare if _MEDIA_TYPE.fullmatch(bare) else UNKNOWN_TYPE


def why_no_room(size: int, so_far: Sequence[dict[str, Any]]) -> str | None:
    """Why a run that has these outputs cannot take one more."""
    if size > limits.OUTPUT_BYTES:
        return f"it has {size:,} bytes, and the limit is {limits.OUTPUT_BYTES:,}"
    if len(so_far) >= limits.OUTPUTS_PER_RUN:
        return f"a run may hand back at most {limits.OUTPUTS_PER_RUN} files"
    if size + sum(one["size"] for one in so_far) > limits.OUTPUT_BYTES_PER_RUN:
        return f"a run's files may have {limits.OUTPUT_BYTES_PER_RUN:,} bytes in all"
    return None
