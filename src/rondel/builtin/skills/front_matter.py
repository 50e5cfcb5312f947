"""Reads a SKILL.md into its name, its description and its body."""

import re
from typing import NamedTuple

from rondel.reading import Unreadable, unfenced

_PARTS = re.compile(r"\A(\s*)---+[^\S\n]*\n(.*?)^(?:---+|\.\.\.)[^\S\n]*$(.*)", re.S | re.M)
# A key at the margin whose value is no block, with the indented lines that carry it on.
_BARE_VALUE = re.compile(r"^([\w-]+):[^\S\n]*+(?![|>])(.*(?:\n\s*[ \t]\S.*)*)", re.M)
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')\s*(#.*)?""", re.S)
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_NAME_CHARS, _COMPATIBILITY_CHARS = 64, 500
DESCRIPTION_CHARS = 1_024


class SkillFile(NamedTuple):
    name: str
    description: str
    body: str
    faults: list[str]  # Where it breaks the specification, and can be used all the same.


def parse(text: str, folder: str) -> SkillFile:
    """Raises Unreadable. `allowed-tools` is never read: only the gate says what runs unasked."""
    if not (parts := _PARTS.match(unfenced(text))):
        if text.lstrip().startswith("---"):
            raise Unreadable("has no line of --- to end its front matter.")
        raise Unreadable("does not start with front matter: a name and a description between lines of ---.")
    fields = _fields(parts[2], first_line=parts[1].count("\n") + 2)
    name, description = _line(fields, "name") or folder, _line(fields, "description")
    if not description:
        raise Unreadable("has no description, by which a model would know when to use it.")
    if not re.fullmatch(r"\w[\w .-]{0,127}", name):
        raise Unreadable(f"has the name {name[:100]!r}. Use lower-case letters, digits and hyphens.")
    faults = {
        "has no name, so its folder's is used.": not _line(fields, "name"),
        f"has the name {name!r}, which must be up to {_NAME_CHARS} lower-case letters, digits and single "
        "inner hyphens.": not _NAME.fullmatch(name) or name != name.lower() or len(name) > _NAME_CHARS,
        f"has the name {name!r}, which must be its folder's, {folder!r}.": name != folder,
        f"has a description of {len(description):,} characters. Only {DESCRIPTION_CHARS:,} are used.": (
            len(description) > DESCRIPTION_CHARS
        ),
        f"has a compatibility of more than {_COMPATIBILITY_CHARS} characters.": (
            len(str(fields.get("compatibility", ""))) > _COMPATIBILITY_CHARS
        ),
    }
    broken = [fault for fault, holds in faults.items() if holds]
    return SkillFile(name, description[:DESCRIPTION_CHARS], parts[3].strip(), broken)


def _fields(text: str, first_line: int) -> dict[str, object]:
    import yaml

    try:
        fields = yaml.load(_BARE_VALUE.sub(_quoted, text), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + first_line}" if mark else ""
        why = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise Unreadable(f"has front matter that is not valid YAML{where}: {why}.") from None
    if not isinstance(fields, dict):
        raise Unreadable("has front matter with no `name:` and `description:` lines.")
    return fields


def _quoted(found: re.Match[str]) -> str:
    """People write prose here. Bare, YAML would refuse it for a colon, and would cut it at a #."""
    key, value = found[1], found[2].rstrip()
    if not value:
        return found[0]
    if _QUOTED.fullmatch(value.lstrip()):
        return f"{key}: {value}"
    if key == "name":
        value = re.sub(r"\s+#.*", "", value)
    elif value.startswith("#"):
        return found[0]
    return "{}: '{}'".format(key, value.replace("'", "''"))


def _line(fields: dict[str, object], key: str) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise Unreadable(f"has a {key} that is a list or a table. It must be text.")
    return " ".join(value.split())
