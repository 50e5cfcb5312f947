"""JSON Schema's patterns are JavaScript's, and `jsonschema` runs them with `re`, which lacks some forms."""

import functools
import re
import sys
from typing import Any

# Its last choices step over every other escape, and find where a class starts and ends.
_PIECE = re.compile(
    r"(?P<property>\\[pP]\{[^}]*\})|\\u\{(?P<point>[0-9a-fA-F]{1,6})\}|\\c(?P<control>[A-Za-z])"
    r"|\\k<(?P<again>\w+)>|(?P<group>\(\?<)(?![=!])|\\.|[\[\]]",
    re.DOTALL,
)
_DATA = ("const", "enum", "default", "examples")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class _Translated(str):
    """An error message shows the pattern as it was written."""

    original: str

    def __repr__(self) -> str:
        return repr(self.original)


def for_python(node: Any) -> Any:
    """The schema, with every pattern in a form that `re` reads."""
    if isinstance(node, list):
        return [for_python(one) for one in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key == "pattern" and isinstance(value, str):
            copy[key] = _translated(value)
        elif key in _NAMED and isinstance(value, dict):
            named = _translated if key == "patternProperties" else str
            copy[key] = {named(name): for_python(one) for name, one in value.items()}
        elif key not in _DATA:
            copy[key] = for_python(value)
    return copy


@functools.lru_cache(maxsize=1024)
def _translated(pattern: str) -> str:
    in_class = False

    def piece(found: re.Match[str]) -> str:
        nonlocal in_class
        match found.lastgroup:
            case "property" if ranges := _ranges(found[0]):
                return ranges if in_class else f"[{ranges}]"
            case "point":
                return f"\\U{found['point']:0>8}"
            case "control":
                return f"\\x{ord(found['control']) % 32:02x}"
            case "again":
                return f"(?P={found['again']})"
            case "group" if not in_class:
                return "(?P<"
        in_class = {"[": True, "]": False}.get(found[0], in_class)
        return found[0]

    if (text := _PIECE.sub(piece, pattern)) == pattern:
        return pattern
    translated = _Translated(text)
    translated.original = pattern
    return translated


@functools.lru_cache(maxsize=256)
def _ranges(property: str) -> str:
    r"""The characters of a class such as `\p{Letter}`. Empty for an unknown one, which `re` then refuses."""
    import numpy as np
    import regex

    every = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    try:
        runs = regex.finditer(f"{property}+", every)
    except regex.error:
        return ""
    return "".join(f"\\U{run.start():08x}-\\U{run.end() - 1:08x}" for run in runs)
