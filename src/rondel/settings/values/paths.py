"""The paths that settings hold."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from rondel.common.checks import Many
from rondel.common.declare import Kept, checked_as, written


def _full(path: object) -> Path:
    # An empty one, as from an unset variable, would stand for the whole working folder.
    if not isinstance(text := _text(path), str) or not text or "\x00" in text:
        raise ValueError(f"must be a path to a folder or a file, not {path!r}.")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises for an unknown ~name)


def _text(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


PathText = Annotated[str | os.PathLike[str], checked_as(str), BeforeValidator(_text)]
_Path = Annotated[str | os.PathLike[str], written(str, _full)]
OptionalPath = Kept[Path | None, _Path | None]
Paths = Kept[list[Path], Many[_Path]]
