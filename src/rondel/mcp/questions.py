"""From a server's request for input to a question for the run's person, and from their answer back."""

from typing import Any

from mcp import types

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.core.entries import Json
from rondel.core.waits.pauses import Pause, Resumed
from rondel.mcp import limits
from rondel.settings.values.web import is_url

CANNOT_GIVE = "The server asked for something during the call that Rondel cannot give."

_TYPES = ("string", "number", "integer", "boolean", "array")
# What the protocol allows in a field. Anything else, such as a pattern, is left for the server to check.
_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(("title", "description"), str),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), int),
    **dict.fromkeys(("minimum", "maximum"), int | float),
    "default": str | int | float | list,
}


class Unaskable(RondelError):
    """It is no question that a person could be put."""


def read(request: object) -> Json:
    """Its `text`, `schema` and `url`, as plain data that the journal can keep."""
    params = request.params if isinstance(request, types.ElicitRequest) else request
    if isinstance(params, types.ElicitRequestFormParams):
        question = {"text": params.message, "schema": _form(params.requested_schema), "url": None}
    elif isinstance(params, types.ElicitRequestURLParams) and is_url(params.url):
        question = {"text": params.message, "schema": _form({}), "url": params.url}
    else:
        raise Unaskable(CANNOT_GIVE)
    try:
        if len(text := jsontext.dumps(question)) <= limits.QUESTION_CHARS:
            return dict(jsontext.parse(text))
    except ValueError:
        pass
    raise Unaskable(CANNOT_GIVE)


def pause_for(question: Json, state: Json, seconds: float | None = None) -> Pause:
    fields = list(question["schema"]["properties"].values())
    choices = [] if fields else ["accept", "decline"]
    if len(fields) == 1:
        choices = ["yes", "no"] if fields[0]["type"] == "boolean" else fields[0].get("enum", [])
    return Pause("question", then="continue", choices=choices, state=state, seconds=seconds, **question)


def response_to(question: Json, resumed: Resumed) -> Json:
    if resumed.status != "answered":
        return {"action": "decline" if resumed.status == "declined" else "cancel"}
    return {"action": "accept"} if question["url"] else {"action": "accept", "content": resumed.answer}


def _form(schema: Json) -> Json:
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    if not (isinstance(properties, dict) and isinstance(required, list)):
        raise Unaskable(CANNOT_GIVE)
    fields = {name: _field(field) for name, field in properties.items()}
    return {"type": "object", "properties": fields, "required": [name for name in fields if name in required]}


def _field(given: object) -> Json:
    if not isinstance(given, dict) or given.get("type", "string") not in _TYPES:
        raise Unaskable(CANNOT_GIVE)
    field = {key: given[key] for key, kind in _KEYWORDS.items() if isinstance(given.get(key), kind)}
    field["type"] = given.get("type", "string")
    if field["type"] == "array":
        return field | {"items": {"type": "string", **_choices(given.get("items"))}}
    return field | (_choices(given) if field["type"] == "string" else {})


def _choices(field: object) -> Json:
    """The protocol has several ways to write them, and this gives one."""
    if not isinstance(field, dict):
        return {}
    values, names = field.get("enum"), field.get("enumNames")
    if isinstance(titled := field.get("oneOf") or field.get("anyOf"), list):
        values, names = (
            [one.get(key) for one in titled if isinstance(one, dict)] for key in ("const", "title")
        )
    if not (values and isinstance(values, list) and all(isinstance(value, str) for value in values)):
        return {}
    return {"enum": values} | ({"enumNames": names} if isinstance(names, list) else {})
