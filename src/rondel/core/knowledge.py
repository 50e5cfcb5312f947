"""A named body of documents that agents share."""

import os
from collections.abc import Sequence
from pathlib import Path

from rondel.core import checks


class Knowledge:
    """`paths` are folders or files."""

    def __init__(self, name: str, *, paths: Sequence[str | os.PathLike[str]] = ()) -> None:
        self.name = checks.text("The name of knowledge", name)
        self.paths = [Path(path).expanduser().absolute() for path in checks.listed("paths", paths)]
