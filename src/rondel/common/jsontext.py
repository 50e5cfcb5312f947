"""JSON as Rondel writes it, and as it reads it from a model."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from rondel.common import limits

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Joins split surrogate pairs and replaces lone halves, which no provider or terminal accepts."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def join_pairs(text: str) -> str:
    """Joins surrogate pairs that came in two pieces, and keeps lone halves as they are."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def parse(text: str) -> Any:
    """Strict JSON of bounded depth. Raises ValueError with words that a model can act on."""
    too_deep = f"it is nested more than {limits.JSON_DEPTH} levels deep"
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(too_deep) from None
    if text.count("[") + text.count("{") > limits.JSON_DEPTH and _depth(value) > limits.JSON_DEPTH:
        raise ValueError(too_deep)
    return value


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:20]} is not a finite number")
    return value


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth


def is_strict(value: dict[str, Any] | list[Any], depth: int = limits.JSON_DEPTH) -> bool:
    """Whether `parse` would take this value, which a more lenient parser has read."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, float) and not math.isfinite(item):
            return False
        if isinstance(item, (dict, list)) and not (depth > 1 and is_strict(item, depth - 1)):
            return False
    return True


def canonical(value: Any) -> Any:
    """One spelling for equal JSON values: sorted keys, and 20 for 20.0."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def wire(value: Any) -> bytes:
    """For a reader that insists on valid UTF-8."""
    return well_formed(dumps(value)).encode()


def texts_in(value: Any) -> Iterator[str]:
    """Every text in JSON data, with its keys."""
    return (leaf for leaf in leaves(value, keys=True) if isinstance(leaf, str))


def leaves(value: Any, *, keys: bool = False) -> Iterator[Any]:
    """Its texts and numbers."""
    if isinstance(value, dict):
        value = [*(value if keys else ()), *value.values()]
    if isinstance(value, list):
        yield from (leaf for item in value for leaf in leaves(item, keys=keys))
    elif value is not None and not isinstance(value, bool):
        yield value


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)
