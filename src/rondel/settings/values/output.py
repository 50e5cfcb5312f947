"""Rebuilds a committed output as its pydantic type, without the validators that have already passed it."""

import functools
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator

from rondel.common.ids import digest

_AROUND_A_SCHEMA = ("function-before", "function-after", "function-wrap")
_NO_SCHEMA = ("default", "metadata", "serialization")


@functools.lru_cache(256)
def without_validators(model: type[BaseModel]) -> SchemaValidator:
    """A validator of the model's types and constraints alone.

    A user's own validators are left out, because they may be slow, have effects or read the clock.
    """
    # By default, pydantic would use each class's finished validator in place of the schema that it is given.
    return SchemaValidator(_stripped(model.__pydantic_core_schema__, []), _use_prebuilt=False)


@functools.lru_cache(256)
def type_digest(model: type[BaseModel]) -> str:
    """A digest that changes with the type's fields, and with the names of its validators."""
    _stripped(model.__pydantic_core_schema__, names := list[str]())
    return digest(model.model_json_schema(), names)[:16]


def _stripped(schema: Any, names: list[str]) -> Any:
    """The schema without the user's validators. The name of each is added to `names`."""
    if type(schema) in (list, tuple):
        return type(schema)(_stripped(part, names) for part in schema)
    if type(schema) is not dict:
        return schema
    kind = schema.get("type")
    if kind in _AROUND_A_SCHEMA and not _is_pydantics(schema["function"]["function"]):
        names.append(getattr(schema["function"]["function"], "__name__", ""))
        return _stripped(schema["schema"], names) | {key: schema[key] for key in ("ref",) if key in schema}
    kept = _NO_SCHEMA if isinstance(kind, str) else ()  # A table of fields may have any keys.
    return {key: part if key in kept else _stripped(part, names) for key, part in schema.items()}


def _is_pydantics(function: Any) -> bool:
    """Pydantic builds some types and constraints from functions of its own."""
    function = function.func if isinstance(function, functools.partial) else function
    return (getattr(function, "__module__", None) or "").partition(".")[0].startswith("pydantic")
