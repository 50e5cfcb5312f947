"""A named body of documents that agents share."""

import os
from collections.abc import Sequence
from pathlib import Path

from rondel.common import checks, limits
from rondel.common.errors import ConfigError


class Knowledge:
    """`paths` are folders or files. With none, it is whatever was last stored under its name."""

    def __init__(self, name: str, *, paths: Sequence[str | os.PathLike[str]] = ()) -> None:
        self.name = checks.text("The name of knowledge", name)
        if not name.strip() or len(name) > limits.NAME_CHARS:
            raise ConfigError(f"The name of knowledge must have 1 to {limits.NAME_CHARS:,} characters.")
        self.paths = [_path(path) for path in checks.listed("paths", paths)]

    def __repr__(self) -> str:
        return f"Knowledge({self.name!r}, paths={[str(path) for path in self.paths]})"


def _path(path: object) -> Path:
    written = os.fspath(path) if isinstance(path, os.PathLike) else path
    # An empty one, as from an unset variable, would take in the whole working folder.
    if not isinstance(written, str) or not written or "\x00" in written:
        raise ConfigError(f"Each of paths must name a folder or a file, not {path!r}.")
    return Path(os.path.expanduser(written)).absolute()  # noqa: PTH111 (Path's raises for an unknown ~name)
