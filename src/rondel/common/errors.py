"""Every error that Rondel raises. A message names the cause and, where there is one, the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class RondelError(Exception):
    """The base of all of Rondel's errors."""


class ConfigError(RondelError):
    """A setting or an argument is wrong, or something that it needs is missing."""


class NotFound(RondelError):
    """There is no such run, or it belongs to someone else."""


class Conflict(RondelError):
    """The request contradicts what is already stored."""


class ThreadFull(RondelError):
    """The thread has too many messages that are not answered yet."""


class LookupFailed(RondelError):
    """The function that finds tenants raised, or did not answer in time."""


class StoreError(RondelError):
    """The database cannot be read or written."""


class RunError(RondelError):
    """`Run.result()` was asked of a run that has no output, or a workflow's sub-agent gave none."""

    def __init__(self, message: str, run: Any = None) -> None:
        super().__init__(message)
        self.run = run  # The sub-agent's.


class ToolError(RondelError):
    """Raise this in a tool to tell the model that the call failed and that nothing happened."""


class OutcomeUnknown(RondelError):
    """Raise this in a tool whose request was sent but never answered. It counts as a time-out does."""


class Retry(RondelError):
    """Raise this in a validator to send the answer back to the model, with this text."""


class Refuse(RondelError):
    """Raise this in a hook to refuse the run or deny the leg. The person or the model is told this text."""


def missing_extra(what: str, extra: str) -> ConfigError:
    return ConfigError(f"{what} needs the `{extra}` extra. Run: pip install 'rondel[{extra}]'")


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence to follow the report of an unknown name."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {', '.join(names)}." if names else "There are none."
