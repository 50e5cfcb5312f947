"""TOML, with a hint for the slips that people make in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from rondel.common.errors import ConfigError
from rondel.reading.text import read_text

_HINTS = {
    "[\u201c\u201d\u2018\u2019]": 'That line has curly quotes. Use straight ones, like "this".',
    "[\u00a0\u200b\u202f]": "That line has a no-break or invisible space. Type it again.",
    r"\\": "Write a path with / or in 'single quotes'.",
    r"=\s*\d+,\d": "Write a decimal with a point, and a large number without commas.",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        hint = next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
        raise ConfigError(f"{path} is not valid TOML: {error}.{hint}") from None
