"""Saves a run's outputs. A model chose their names, so they get a folder of their own and replace nothing."""

import asyncio
import itertools
import os
from pathlib import Path
from typing import Annotated

import typer

from rondel.cli.terminal import Terminal
from rondel.common.errors import ConfigError
from rondel.core.outputs import safe_name
from rondel.core.run import Run
from rondel.runtime import Runtime

DEFAULT = Path("rondel-outputs")
Folder = Annotated[
    Path, typer.Option("--outputs", metavar="DIR", help="Where to save the files that the run hands back.")
]


async def save(terminal: Terminal, runtime: Runtime, run: Run, folder: Path) -> dict[str, str]:
    """The path of each output, by its id."""
    paths = {}
    for output in run.outputs:
        file = await runtime.file(run.id, output.id)
        try:
            path = await asyncio.to_thread(_write, folder, safe_name(output.name), file.data)
        except OSError as error:
            raise ConfigError(
                f"{output.name} cannot be saved in {folder}: {error.strerror}. "
                f"It is still stored: rondel runs save {run.id} --outputs DIR"
            ) from None
        terminal.note((f"Saved {path} ({output.size:,} bytes).", "green"))
        paths[output.id] = str(path)
    return paths


def with_paths(run: Run, paths: dict[str, str]) -> dict[str, object]:
    return run.to_json() | {"outputs": [one.to_json() | {"path": paths.get(one.id)} for one in run.outputs]}


def _write(folder: Path, name: str, data: bytes) -> Path:
    """A file that is there already, with the same bytes, is not saved twice."""
    folder.mkdir(parents=True, exist_ok=True)
    stem, dot, suffixes = name.partition(".")
    numbers, path = itertools.count(2), folder / name
    while not (_is_same(path, data) or _create(path, data)):
        path = folder / f"{stem}-{next(numbers)}{dot}{suffixes}"
    return path


def _is_same(path: Path, data: bytes) -> bool:
    is_alike = path.is_file() and not path.is_symlink() and path.stat().st_size == len(data)
    return is_alike and os.access(path, os.R_OK) and path.read_bytes() == data


def _create(path: Path, data: bytes) -> bool:
    try:
        file = path.open("xb")  # It follows no link.
    except FileExistsError:
        return False
    try:
        with file:
            file.write(data)
    except OSError:
        path.unlink()
        raise
    return True
