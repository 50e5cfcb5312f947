"""JSON: one value, or one on each line."""

from typing import Any

from rondel.common import jsontext
from rondel.common.errors import ConfigError


def every_value(name: str, text: str, line: int = 0) -> list[tuple[str, Any]]:
    """Each with its place. `line` is given where the text is one line of a file."""
    try:
        return [(f"{name}, line {line}" if line else name, jsontext.parse(text))] if text.strip() else []
    except ValueError as error:
        cause, at = getattr(error, "msg", error), line or getattr(error, "lineno", 1)
        if cause != "Extra data" or line:
            raise ConfigError(f"{name}, line {at} is not JSON: {cause}.") from None
    # More after one whole value means JSON Lines.
    return [value for at, one in enumerate(text.split("\n"), 1) for value in every_value(name, one, at)]
