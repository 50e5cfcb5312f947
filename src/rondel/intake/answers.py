"""Checks a person's answer against its question, while they can still put it right."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import FiniteFloat, TypeAdapter

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError, nearest
from rondel.core.entries import Json, LegPaused, PauseStatus
from rondel.intake import decisions
from rondel.settings.tools.signature import SchemaSignature, WrongArguments
from rondel.store.journals.waiting import pauses

_KINDS: dict[str, Any] = {"integer": int, "number": FiniteFloat, "boolean": bool}


def given(found: pauses.StoredPause, answer: object) -> tuple[PauseStatus, Any]:
    """What to resolve a question with. Raises Conflict if it is no longer open."""
    pauses.check_open(found)
    return _checked(found.asked, answer)


def declined(reason: str | None) -> tuple[PauseStatus, Any]:
    return "declined", decisions.reason(reason)


def _checked(pause: LegPaused, answer: object) -> tuple[PauseStatus, Any]:
    if pause.kind != "question":
        raise ConfigError(f"{pause.wait} is not a question. For a sign-in, its person opens the link.")
    try:
        text = jsontext.dumps(dict(answer) if isinstance(answer, Mapping) else answer)
        answer = jsontext.parse(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"An answer must be text or plain data: {error}.") from None
    if len(text) > limits.ANSWER_CHARS:
        raise ConfigError(f"An answer may have at most {limits.ANSWER_CHARS:,} characters.")
    if answer is None or (isinstance(answer, str) and not answer.strip()):
        raise ConfigError("The answer is empty. To give none, decline the question.")
    if pause.schema is None:
        return "answered", answer
    if pause.schema.get("properties"):
        return "answered", _filled(pause.schema, answer)
    # A form with no fields asks only for consent, which nothing but a plain yes may give.
    if answer in ("accept", {}) or answer is True:
        return "answered", {}
    if answer == "decline" or answer is False:
        return "declined", None
    raise ConfigError("This question takes 'accept' or 'decline'.")


def _filled(schema: Json, answer: Any) -> Json:
    fields = schema["properties"]
    if isinstance(answer, str):
        with contextlib.suppress(ValueError):
            if isinstance(parsed := jsontext.parse(answer), dict) and parsed.keys() <= fields.keys():
                answer = parsed
    if not isinstance(answer, dict):
        needed = list(fields) if len(fields) == 1 else schema.get("required", [])
        if len(needed) != 1:
            raise ConfigError(f"This question takes an object, with the fields {', '.join(fields)}.")
        answer = {needed[0]: answer}
    if unknown := [name for name in answer if name not in fields]:
        raise ConfigError(f"This question has no field {unknown[0][:100]!r}. {nearest(unknown[0], fields)}")
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    try:
        return SchemaSignature(schema).validate(
            defaults | {name: _typed(fields[name], value) for name, value in answer.items()}
        )
    except WrongArguments as error:
        raise ConfigError(f"The answer does not fit the question: {error}.") from None


def _typed(field: Json, value: Any) -> Any:
    """A person types text, whatever the field holds."""
    if isinstance(value, str) and field.get("type") == "array":
        return [item.strip() for item in value.split(",")]
    if isinstance(value, str) and (kind := _KINDS.get(str(field.get("type")))):
        with contextlib.suppress(ValueError):
            return TypeAdapter(kind).validate_python(value.strip())
    return value
