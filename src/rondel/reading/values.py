"""JSON: one value, or one on each line."""

from typing import Any

from rondel.common import jsontext
from rondel.common.errors import ConfigError


def every_value(name: str, text: str) -> list[tuple[str, Any]]:
    """Each with its place."""
    try:
        return [(name, jsontext.parse(text))] if text.strip() else []
    except ValueError as error:
        # More after one whole value means JSON Lines.
        if (cause := getattr(error, "msg", error)) != "Extra data":
            raise ConfigError(f"{name}, line {getattr(error, 'lineno', 1)} is not JSON: {cause}.") from None
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [(f"{name}, line {number}", jsontext.parse(line))] if line.strip() else []
        except ValueError as error:
            raise ConfigError(f"{name}, line {number} is not JSON: {getattr(error, 'msg', error)}.") from None
    return values
