"""Read the header of a GGUF file. The `gguf` package takes seconds to do so, and it needs numpy."""

import os
from pathlib import Path
from typing import BinaryIO

from rondel.common.errors import ConfigError

_STRING, _ARRAY = 8, 9
_INTEGER_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 10: 8, 11: 8}
_SIZES = _INTEGER_SIZES | {6: 4, 7: 1, 12: 8}


def trained_window(path: Path) -> int | None:
    """The window that the model was trained for, if it says. Raises `ConfigError` for an unusable file."""
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a file. Give the path of a .gguf file.")
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"{path} is not a GGUF file. Give the path of a model in that format.")
            return _Header(file).window()
    except FileNotFoundError:
        raise ConfigError(f"There is no model file at {path}. Give the path of a .gguf file.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error
    except ValueError as error:
        raise ConfigError(f"{path} is damaged: {error}. Delete it and download it again.") from error


class _Header:
    """Walks the header, trusting no length in it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.left = os.fstat(file.fileno()).st_size - file.tell()

    def window(self) -> int | None:
        if (version := self.integer(4)) not in (2, 3):
            raise ValueError(f"its format version is {version}, not 2 or 3")
        tensors, fields = self.integer(8), self.integer(8)
        window = None
        for _ in range(fields):
            name, kind = self.string(), self.integer(4)
            if name.partition(b".")[2] == b"context_length" and kind in _INTEGER_SIZES:
                window = self.integer(_SIZES[kind])
            else:
                self.skip(kind)
        for _ in range(tensors):
            self.string()
            self.take(8 * self.integer(4) + 4)  # The tensor's shape and type.
            if self.integer(8) >= self.left:
                raise ValueError("it is cut short")
        return window

    def skip(self, kind: int) -> None:
        count = 1
        if kind == _ARRAY:
            kind, count = self.integer(4), self.integer(8)
        if kind == _STRING:
            for _ in range(count):
                self.string()
        elif kind in _SIZES:
            self.take(_SIZES[kind] * count)
        else:
            raise ValueError(f"its header has a field of unknown type {kind}")

    def string(self) -> bytes:
        return self.take(self.integer(8))

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise ValueError("it is cut short")
        if size > 2**28:
            raise ValueError("its header has a field of impossible size")
        self.left -= size
        return self.file.read(size)
