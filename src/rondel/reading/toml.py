"""TOML, with a hint for the slips that people make in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from rondel.common.errors import ConfigError
from rondel.reading.text import read_text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.{_hint(text, str(error))}") from None


def _hint(text: str, error: str) -> str:
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        return ' That line has curly quotes. Use straight ones, like "this".'
    if re.search("[\u00a0\u200b\u202f]", line):
        return " That line has a no-break or invisible space. Type it again."
    if "\\" in line:
        return " Write a path with / or in 'single quotes'."
    if re.search(r"=\s*\d+,\d", line):
        return " Write a decimal with a point, and a large number without commas."
    return ""
