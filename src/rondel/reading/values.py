"""JSON: one value, or one on each line."""

import json
from typing import Any

from rondel.common import jsontext
from rondel.common.errors import ConfigError


def every_value(name: str, text: str) -> list[tuple[str, Any]]:
    """Each with its place."""
    try:
        return [(name, jsontext.parse(text))] if text.strip() else []
    except ValueError as error:
        # More after one whole value means JSON Lines.
        if not isinstance(error, json.JSONDecodeError) or error.msg != "Extra data":
            raise _not_json(name, 1, error) from None
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [(f"{name}, line {number}", jsontext.parse(line))] if line.strip() else []
        except ValueError as error:
            raise _not_json(name, number, error) from None
    return values


def _not_json(name: str, line: int, error: ValueError) -> ConfigError:
    if isinstance(error, json.JSONDecodeError):
        return ConfigError(f"{name}, line {line + error.lineno - 1} is not JSON: {error.msg}.")
    return ConfigError(f"{name}, line {line} is not JSON: {error}.")
