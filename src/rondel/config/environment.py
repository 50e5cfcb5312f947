"""`.env`, and `${NAME}` in settings."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rondel.common.errors import ConfigError
from rondel.reading import read_text

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")


def read_dotenv(folder: Path) -> dict[str, str]:
    path = folder / ".env"
    # Some people give that name to a virtual environment.
    if not path.is_file():
        return {}
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        if binding.key is None and not binding.error:
            continue
        # The line itself is never shown, since it may hold a secret.
        text = binding.original.string
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        if binding.key is None or binding.value is None or "\x00" in text or "=" in binding.key:
            raise ConfigError(f"{path}, line {line}: write it as NAME=value, and close any quotes.")
        if binding.value.startswith(("\u201c", "\u2018")):
            raise ConfigError(
                f"{path}, line {line}: the value is in curly quotes. Use straight ones, or none."
            )
        values[binding.key] = binding.value
    return values


def expand(value: Any, env: Mapping[str, str], used: dict[str, str]) -> Any:
    """Fills in every `${NAME}`, and notes it in `used`. `$${NAME}` stays as `${NAME}`."""

    def fill(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if name not in env:
            raise ConfigError(f"{name} is not set. Set it in the environment or in .env.")
        used[name] = env[name]
        return env[name]

    if isinstance(value, str):
        return _VARIABLE.sub(fill, value)
    if isinstance(value, list):
        return [expand(item, env, used) for item in value]
    if isinstance(value, dict):
        return {key: expand(item, env, used) for key, item in value.items()}
    return value
