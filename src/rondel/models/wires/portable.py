"""Rewrites a schema in the part of JSON Schema that providers take for a tool's parameters.

It only ever allows more, and says in a description what it leaves out. Calls are checked against the whole.
"""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from rondel.common import jsontext
from rondel.core.calls.messages import Preamble
from rondel.core.entries import Json

_CHOICES = ("anyOf", "oneOf")
# OpenAI and Anthropic refuse these at the top, or there they keep it from being a plain object.
_NOT_AT_THE_TOP = (*_CHOICES, "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
_HOLD_SCHEMAS = frozenset(
    {*_CHOICES, "allOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
)
_PLAIN_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def with_portable_tools(preamble: Preamble, *, plain_names: bool) -> Preamble:
    tools = [
        tool | {"parameters": portable(tool["parameters"], plain_names=plain_names)}
        for tool in preamble.tools
    ]
    return preamble if tools == preamble.tools else replace(preamble, tools=tools)


def portable(schema: Json, *, plain_names: bool = False) -> Json:
    top = _each(_flat(schema), _plain)
    if plain_names:
        top = _without_odd_names(top)
    return _each(top, lambda node: _without_stale_reference(node, schema, top))  # type: ignore[no-any-return]


def _each(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` made to every schema in it, from the inside out."""
    if isinstance(node, list):
        return [_each(one, change) for one in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = _each(value, change)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: _each(one, change) for name, one in value.items()}
    return change(copy)


def _flat(schema: Json) -> Json:
    """One object, with the properties of all the schemas that it is made of."""
    top = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    top |= {"type": "object", "properties": schema.get("properties", {})}
    if not (left_out := {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}):
        return top
    choices, required = _members(schema, schema, {})
    top["properties"] = {name: _any_of(found) for name, found in choices.items()}
    top |= {"required": required} if required else {}
    top.pop("unevaluatedProperties", None)
    return _with_rule(top, left_out)


_Members = tuple[dict[str, list[Any]], list[str]]


def _members(node: Any, root: Json, known: dict[int, _Members]) -> _Members:
    """The schemas that an object's properties may have, and the names that it must have."""
    if not isinstance(node, dict):
        return {}, []
    if id(node) in known:
        return known[id(node)]
    known[id(node)] = {}, []  # For a schema that refers to itself.
    found = {name: [one] for name, one in node.get("properties", {}).items()}
    required = list(node["required"]) if isinstance(node.get("required"), list) else []
    groups = [[one] for one in (*node.get("allOf", ()), _target(node.get("$ref"), root))]
    groups += [node.get(key, []) for key in _CHOICES] + [[node.get("then"), node.get("else")]]
    for group in filter(None, groups):
        members = [_members(one, root, known) for one in group]
        required += [name for name in members[0][1] if all(name in names for _, names in members)]
        for name in dict.fromkeys(name for properties, _ in members for name in properties):
            if not any(found.get(name, ())):
                found[name] = _unique([one for properties, _ in members for one in properties.get(name, ())])
    known[id(node)] = found, _unique(required)
    return known[id(node)]


def _plain(node: Json) -> Json:
    node.pop("$schema", None)
    types = node.get("type", "")
    if isinstance(node.get("items"), list):  # A tuple, before the draft of 2020.
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if places := node.pop("prefixItems", None):
        rest, most = node.get("items", True), node.get("maxItems")
        if rest is False or (most is not None and most <= len(places)):
            node["maxItems"], rest = len(places) if most is None else min(most, len(places)), False
        node["items"] = _any_of([*places, rest])
        if len(_unique(places if rest is False else [*places, rest])) > 1:
            node = _with_rule(node, {"prefixItems": places})
    # OpenAI and Gemini refuse an array that has no schema for its items.
    if "array" in types and not isinstance(node.get("items"), dict):
        node["items"] = {}
    if isinstance(node.get("properties"), dict):
        given = node["properties"].items()
        node["properties"] = {name: {} if one is True else one for name, one in given if one is not False}
    # Older drafts have true or false here, which Anthropic refuses.
    for key in ("exclusiveMinimum", "exclusiveMaximum", "required"):
        if isinstance(node.get(key), bool):
            del node[key]
    if "pattern" in node and not _compiles(node["pattern"]):
        node = _with_rule(node, {"pattern": node.pop("pattern")})
    if not all(map(_compiles, node.get("patternProperties", ()))):
        node.pop("additionalProperties", None)
        node = _with_rule(node, {"patternProperties": node.pop("patternProperties")})
    return node


def _compiles(pattern: str) -> bool:
    r"""OpenAI refuses a pattern that Python's `re` does, such as one with `\p{L}`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _without_odd_names(top: Json) -> Json:
    odd = {name: one for name, one in top["properties"].items() if not _PLAIN_NAME.fullmatch(name)}
    if not odd:
        return top
    required = top.get("required", [])
    plain = top | {
        "properties": {name: one for name, one in top["properties"].items() if name not in odd},
        "required": [name for name in required if name not in odd],
        "additionalProperties": True,
    }
    return _with_rule(plain, {"properties": odd, "required": [name for name in required if name in odd]})


def _without_stale_reference(node: Json, original: Json, top: Json) -> Json:
    """Drops a `$ref` that pointed into something which has been rewritten."""
    reference = node.get("$ref")
    if _target(reference, top) is None and isinstance(target := _target(reference, original), dict | bool):
        del node["$ref"]
        return _with_rule(node, target)
    return node


def _target(reference: Any, root: Json) -> Any:
    """What a JSON pointer leads to, or None."""
    if not isinstance(reference, str) or not re.match("#(/|$)", reference):
        return None
    node: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def _any_of(choices: list[Any]) -> Any:
    choices = _unique([one for one in choices if one is not False])
    if not choices or any(one in (True, {}) for one in choices):
        return {}
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _unique(values: list[Any]) -> list[Any]:
    return list({jsontext.dumps(one): one for one in values}.values())


def _with_rule(node: Json, rule: Any) -> Json:
    said = f"It must also match this schema: {jsontext.dumps(rule)}"
    return node | {"description": f"{node.get('description', '')} {said}".lstrip()}
