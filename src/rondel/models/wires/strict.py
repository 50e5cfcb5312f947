"""Narrows an output schema to what providers can enforce while they generate.

What is left out still holds: the whole schema is in the instructions, and step 10 checks against it.
"""

import re
from typing import Any

_KEPT = ("type", "enum", "const", "description")
_NOT_EXPRESSIBLE = {"patternProperties", "prefixItems", "allOf", "definitions", "$dynamicRef"} | {
    # These may ask for a property that a closed object lacks, or forbid one that it must have.
    *("if", "not", "dependencies", "dependentRequired", "dependentSchemas"),
    *("minProperties", "maxProperties", "unevaluatedProperties"),
    "$id",  # Below the top, it changes what a reference means.
}
# Any other reference may point at something that narrowing drops or renames.
_PLAIN_REFERENCE = re.compile(r"#(/\$defs/[^/]+)?")


class _TooFree(Exception):
    """Narrowing this schema would rule out answers that it allows."""


def narrow(schema: dict[str, Any], *, require_all: bool) -> dict[str, Any] | None:
    """`require_all` is for OpenAI, which knows no optional property."""
    try:
        narrowed = _narrow({key: one for key, one in schema.items() if key != "$id"}, require_all)
    except _TooFree:
        return None
    return narrowed if narrowed.get("type") == "object" else None


def _narrow(node: Any, require_all: bool) -> dict[str, Any]:
    if not isinstance(node, dict) or node.keys() & _NOT_EXPRESSIBLE:
        raise _TooFree
    if "$ref" in node:
        if "properties" in node or not _PLAIN_REFERENCE.fullmatch(node["$ref"]):
            raise _TooFree
        return {"$ref": node["$ref"]}
    out = {key: node[key] for key in _KEPT if key in node}
    if "$defs" in node:
        out["$defs"] = {name: _narrow(inner, require_all) for name, inner in node["$defs"].items()}
    types = node.get("type", [])
    if choices := node.get("anyOf") or node.get("oneOf"):
        if types:
            raise _TooFree
        out["anyOf"] = [_narrow(inner, require_all) for inner in choices]
    elif not types and not out.keys() & {"enum", "const"}:
        raise _TooFree
    if "array" in types:
        out["items"] = _narrow(node.get("items"), require_all)
    if "object" in types:
        out |= _closed(node, require_all)
    return out


def _closed(node: dict[str, Any], require_all: bool) -> dict[str, Any]:
    properties, required = node.get("properties"), node.get("required", [])
    is_open = node.get("additionalProperties", False) is not False
    if not properties or is_open or not set(required) <= properties.keys():
        raise _TooFree
    narrowed = {name: _narrow(inner, require_all) for name, inner in properties.items()}
    if require_all:
        # A model that must fill in a property needs a way to say "nothing".
        if not all(name in required or _has_blank(inner) for name, inner in properties.items()):
            raise _TooFree
        required = list(properties)
    return {"properties": narrowed, "required": required, "additionalProperties": False}


def _has_blank(node: dict[str, Any]) -> bool:
    """Whether a model can say "nothing" here: by a default, a null or an empty list."""
    if node.get("default") is not None:
        return True
    if "const" in node or "enum" in node:
        return None in node.get("enum", [node.get("const")])
    types = node.get("type", "")
    if "null" in types or ("array" in types and not node.get("minItems") and "contains" not in node):
        return True
    return any(_has_blank(inner) for inner in node.get("anyOf", ()))


def openai_format(schema: dict[str, Any]) -> dict[str, Any] | None:
    if narrowed := narrow(schema, require_all=True):
        return {"name": "answer", "schema": narrowed, "strict": True}
    return {"name": "answer", "schema": schema, "strict": False} if schema.get("type") == "object" else None
