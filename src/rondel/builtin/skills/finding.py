"""Finds the skills in the folders that an agent names. It blocks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rondel.builtin.skills import front_matter
from rondel.builtin.walk import BULKY
from rondel.common.errors import ConfigError
from rondel.reading import naming, read_text

FILE = "SKILL.md"
MOUNT = "/skills"  # Where the sandbox shows each, under its name.
_FILE_BYTES = 1_000_000
_DEPTH = 4


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    folder: Path  # With links resolved.


class FoundSkills(NamedTuple):
    skills: dict[str, Skill]
    skipped: list[str]  # Why each skill that is left out cannot be used.
    faults: list[str]  # Where the skills that are used break the specification.


def find(paths: Sequence[Path]) -> FoundSkills:
    """Each path is a skill's folder, or holds such folders. Of two with one name, the first is used."""
    found = FoundSkills({}, [], [])
    for path in paths:
        top = path.parent if path.name == FILE else path
        if not top.is_dir():
            raise ConfigError(f"There is no folder {path}, which is among the skills. Correct the path.")
        if not (files := list(_files_in(top, _DEPTH, found))):
            found.faults.append(f"{path} holds no folder with a {FILE}.")
        for file in files:
            try:
                _add(file, found)
            except ConfigError as error:
                found.skipped.append(str(error))
    return found


def _files_in(folder: Path, depth: int, found: FoundSkills) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
        own = [one for one in entries if one.name.casefold() == FILE.casefold() and one.is_file()]
        below = [one for one in entries if one.name not in BULKY and one.is_dir()]
    except OSError as error:
        found.skipped.append(f"Cannot read {folder}: {error.strerror}.")
        return
    yield from own[:1]
    for one in below if depth and not own else ():
        yield from _files_in(one, depth - 1, found)


def _add(file: Path, found: FoundSkills) -> None:
    with naming(str(file)):
        name, description, body, faults = front_matter.parse(read_text(file, _FILE_BYTES), file.parent.name)
    first = found.skills.setdefault(name, skill := Skill(name, description, body, file.parent.resolve()))
    if first is skill:
        found.faults.extend(f"{file} {fault}" for fault in faults)
    elif first.folder != skill.folder:
        raise ConfigError(f"{file} has the name {name!r}, as has the skill in {first.folder}. Rename one.")
