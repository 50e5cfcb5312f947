"""The JSON Schema of rondel.toml, for editors."""

import dataclasses
import pkgutil
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from rondel.common.checks import STRICT
from rondel.config.layout import TopLevel, keys_of


def json_schema() -> dict[str, Any]:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "rondel.toml", **_of(TopLevel)}


def _of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, str):
        return _of(pkgutil.resolve_name(kind))
    if isinstance(kind, dict):
        return _table({name: _of(one) for name, one in kind.items()})
    if not dataclasses.is_dataclass(kind):
        return TypeAdapter(kind, config=STRICT).json_schema(schema_generator=_Toml)
    fields = keys_of(kind)
    required = [name for name, one in fields.items() if one.default is dataclasses.MISSING]
    return _table({name: _field(one) for name, one in fields.items()}) | {"required": required}


def _field(field: dataclasses.Field[Any]) -> dict[str, Any]:
    default = {"default": field.default} if isinstance(field.default, str | int | float) else {}
    return {**_of(field.type), **field.metadata, **default}


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, "properties": properties}


class _Toml(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> dict[str, Any]:
        if written := schema.get("metadata", {}).get("toml"):
            return _of(written)
        match schema["type"]:
            case "nullable":  # TOML has no null.
                return self.generate_inner(schema["schema"])
            case "decimal":
                return _of(float | str)
            case "dict" if keys := schema["keys_schema"].get("expected"):
                return _table(dict.fromkeys(keys, self.generate_inner(schema["values_schema"])))
            case "literal":
                return {"anyOf": [{"enum": schema["expected"]}, {"type": "string", "pattern": r"\$\{\w+\}"}]}
        return super().generate_inner(schema)
