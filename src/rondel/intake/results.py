"""Checks a deferred result before it is stored."""

from typing import Any

from rondel.common import checks, jsontext, limits
from rondel.common.errors import ConfigError
from rondel.core.entries import PauseStatus
from rondel.tools.plain import Flattener
from rondel.tools.results import describe_error


def checked(result: object, error: str | None) -> tuple[PauseStatus, Any]:
    """The result as JSON. It may be anything that a tool may return, except a file. This may block."""
    if error is not None and result is not None:
        raise ConfigError("Give a result or an error, not both.")
    flattener = Flattener(lambda: True)
    try:
        value = flattener.plain(result) if error is None else checks.text("error", error)
    except ConfigError:
        raise
    except Exception as problem:  # Reading the user's own object may raise anything.
        raise ConfigError(f"The result cannot be shown to a model: {describe_error(problem)}") from None
    if flattener.files:
        raise ConfigError("A deferred result cannot hold a file. Give its address, for a tool to fetch.")
    size = len(jsontext.as_text(value))
    if flattener.cut or size > limits.DEFERRED_RESULT_CHARS:
        raise ConfigError(f"A deferred result may have at most {limits.DEFERRED_RESULT_CHARS:,} characters.")
    return "answered" if error is None else "declined", value
