"""Keeps secrets out of the journal and the logs."""

import contextlib
import functools
import json
import logging
import re
import threading
import traceback
import weakref
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from rondel.common import fingerprints, handles
from rondel.common.errors import ConfigError

# Shorter values are placeholders such as "ollama", and would match ordinary words.
_SHORTEST = 8
_SHORTEST_DECLARED = 4  # What a user declares to be secret is no placeholder, and may be a PIN.
REDACTED = "[secret]"
_SECRET_NAME = re.compile(r"(^|[_-])(API)?(KEY|SECRET|TOKEN|PASSWORD|AUTHORIZATION|COOKIE)($|[_-])", re.I)


def named_as_secret(values: Mapping[str, str]) -> list[str]:
    """The values of variables or headers with names such as STRIPE_KEY."""
    return [value.removeprefix("Bearer ") for name, value in values.items() if _SECRET_NAME.search(name)]


def without_placeholders(values: Iterable[str]) -> list[str]:
    return [value for value in values if len(value) >= _SHORTEST]


def declared(values: Iterable[str]) -> list[str]:
    """The setting `secrets`. An empty value is that of a variable which is not set."""
    values = [*filter(None, values)]
    if any(len(value) < _SHORTEST_DECLARED for value in values):
        raise ConfigError(
            f"One of the secrets has fewer than {_SHORTEST_DECLARED} characters, and cannot be told from "
            "ordinary text. Make it longer, or take it off the list."
        )
    return values


def without_named_secrets(value: Any) -> Any:
    """A copy of JSON, in which the value under each such name is replaced."""
    if isinstance(value, dict):
        return {
            name: REDACTED if _SECRET_NAME.search(name) else without_named_secrets(one)
            for name, one in value.items()
        }
    return [*map(without_named_secrets, value)] if isinstance(value, list) else value


class Secrets:
    """The values to hide.

    A runtime's set never changes, and each run has a `copy` that `ctx.secret` adds to.
    """

    def __init__(self, values: Iterable[str] = (), *, listed: Iterable[str] = ()) -> None:
        """`values` were found in the settings, and `listed` were declared to be secret."""
        self.forms: tuple[str, ...] = ()
        self.added: frozenset[str] = frozenset()
        self.times_added = 0
        self._escapable: tuple[str, ...] = ()
        if values or listed:
            self._include(without_placeholders(values) + declared(listed))

    def include(self, configured: Iterable[str]) -> None:
        self._include(without_placeholders(configured))

    def copy(self) -> "Secrets":
        twin = Secrets()
        vars(twin).update(vars(self))
        return twin

    def add(self, value: str) -> None:
        """Adds a secret. While this object lives, it is also kept out of every log record of the process."""
        if len(value := value.strip().removeprefix("Bearer ")) >= _SHORTEST_DECLARED:
            with _adding:
                self._include([value])
                self.added, self.times_added = self.added | {value}, self.times_added + 1
                _redact_log_records()
                _added_to.add(self)

    def fingerprints(self) -> list[str]:
        """Of the secrets that were added, for `recognise` in another process."""
        return fingerprints.of(_forms_of(self.added))

    def recognise(self, text: str, known: Iterable[str]) -> None:
        """Adds whichever of those secrets the text holds. It is slow on a long text."""
        unknown = [one for one in known if not any(fingerprints.matches(one, form) for form in self.forms)]
        # An address inside another is escaped twice.
        for reading in dict.fromkeys((text, once := unquote(text), unquote(once))):
            for value in fingerprints.found_in(reading, unknown):
                self.add(value)

    def redact(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, REDACTED)
        for value in self._escapable if "%" in text else ():
            text = re.sub(_however_escaped(value), REDACTED, text)
        # A handle is known by its form, since a tool may come across that of another run.
        return handles.FORM.sub(REDACTED, text) if handles.PREFIX in text else text

    def _include(self, values: list[str]) -> None:
        self.forms = _longest_first({*self.forms, *_forms_of(values)})
        escapable = (value for value in values if not (value.isascii() and value.isalnum()))
        self._escapable = _longest_first({*self._escapable, *escapable})


def _forms_of(values: Iterable[str]) -> set[str]:
    return {
        form
        for value in values
        for form in (
            value,
            json.dumps(value)[1:-1],
            quote(value, safe="", errors="replace"),
            quote_plus(value, errors="replace"),
        )
    }


def _longest_first(values: set[str]) -> tuple[str, ...]:
    """In this order, a secret that contains another is replaced whole."""
    return tuple(sorted(values, key=lambda value: (-len(value), value)))


def _however_escaped(value: str) -> str:
    """HTTP clients differ in which characters they escape, and an address inside another is escaped twice."""

    def either(char: str) -> str:
        escaped = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
        return f"(?:{'[ +]' if char == ' ' else re.escape(char)}|(?i:{escaped}))"

    return "".join(char if char.isascii() and char.isalnum() else either(char) for char in value)


_adding = threading.RLock()
_added_to: weakref.WeakSet[Secrets] = weakref.WeakSet()


@functools.cache
def _redact_log_records() -> None:
    """Redacts records as they are made, because an HTTP client logs its URLs to others' handlers."""
    make = logging.getLogRecordFactory()

    def redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        with _adding:
            live = list(_added_to)
        if live:
            with contextlib.suppress(Exception):  # A malformed record is for its handler to report.
                _redact_record(record, live)
        return record

    logging.setLogRecordFactory(redacted)


def _redact_record(record: logging.LogRecord, live: list[Secrets]) -> None:
    def redact(text: str) -> str:
        return functools.reduce(lambda text, secrets: secrets.redact(text), live, text)

    # Some formatters, such as that of uvicorn's access log, need the arguments apart.
    if isinstance(record.args, tuple):
        record.args = tuple(redact(one) if type(one) is str else one for one in record.args)
    if (clean := redact(message := record.getMessage())) != message:
        record.msg, record.args = clean, ()
    if record.exc_info and record.exc_info[1]:
        trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if (clean := redact(trace)) != trace:
            record.exc_info, record.exc_text = None, clean
