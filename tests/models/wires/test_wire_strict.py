"""Narrowing an output schema to what a provider can enforce."""

import copy
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from openai.lib._pydantic import _ensure_strict_json_schema
from pydantic import BaseModel, Field

from rondel.models.wires.strict import narrow, openai_format
from rondel.settings.tools.schema import schema_of

TEXT = {"type": "string"}


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = []


class Home(BaseModel):
    name: str = Field(max_length=5, description="Short.")
    pet: Cat | Dog = Field(discriminator="kind")
    rooms: int = Field(1, ge=1)
    note: str | None = None


def table(required=("a",), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize("require_all", [True, False])
def test_a_narrowed_schema_keeps_the_shape_and_drops_the_limits(require_all):
    schema = schema_of(Home)
    narrowed = narrow(schema, require_all=require_all)
    fits = Draft202012Validator(narrowed).is_valid
    home = {"name": "Far too long", "pet": {"kind": "dog", "tricks": []}, "rooms": 0, "note": None}

    assert schema == schema_of(Home)
    assert narrowed["properties"]["name"] == {"type": "string", "description": "Short."}
    assert fits(home)
    assert fits({"name": "Den", "pet": {"kind": "cat"}}) != require_all
    for wrong in ({"more": 1}, {"rooms": "1"}, {"pet": {"kind": "fox"}}, {"pet": {"kind": "cat", "more": 1}}):
        assert not fits(home | wrong)


def test_openais_own_tightening_finds_nothing_left_to_do():
    format = openai_format(schema_of(Home))
    theirs = copy.deepcopy(format["schema"])
    assert format["strict"]
    assert _ensure_strict_json_schema(theirs, path=(), root=theirs) == format["schema"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        table(a={}),
        table(a=True),
        table(a={"type": "array"}),
        table(a={"type": "array", "prefixItems": [TEXT], "items": TEXT}),
        table(a={"allOf": [TEXT]}),
        table(a=TEXT, required=["a", "b"]),
        table(a=TEXT) | {"additionalProperties": TEXT},
        table(a=TEXT) | {"additionalProperties": {}},
        table(a=TEXT) | {"minProperties": 2},
        table(a=TEXT) | {"dependentRequired": {"a": ["b"]}},
        table(a=TEXT) | {"if": {"required": ["a"]}, "then": {"required": ["b"]}},
        table(a={"oneOf": [TEXT]}, b={"$ref": "#/properties/a/oneOf/0"}, required="ab"),
        table(a={"$ref": "#/$defs/x", "properties": {"c": TEXT}}) | {"$defs": {"x": table(a=TEXT)}},
    ],
)
def test_a_schema_that_narrowing_would_make_too_tight_is_not_enforced(schema):
    assert narrow(schema, require_all=False) is None
    assert openai_format(schema) == {"name": "answer", "schema": schema, "strict": False}


@pytest.mark.parametrize(
    ("optional", "strict"),
    [
        (TEXT, False),
        (TEXT | {"default": "x"}, True),
        (TEXT | {"default": None}, False),
        ({"type": ["string", "null"]}, True),
        ({"type": ["string", "null"], "enum": ["x"]}, False),
        ({"anyOf": [TEXT, {"type": "null"}]}, True),
        ({"type": "array", "items": TEXT}, True),
        ({"type": "array", "items": TEXT, "minItems": 1}, False),
    ],
)
def test_an_optional_property_is_made_required_only_if_it_can_say_nothing(optional, strict):
    assert openai_format(table(a=TEXT, b=optional))["strict"] == strict


@pytest.mark.parametrize("schema", [TEXT, {"type": "array", "items": TEXT}, {"anyOf": [table(a=TEXT)]}])
def test_a_schema_that_is_not_an_object_is_left_to_the_instructions(schema):
    assert (narrow(schema, require_all=False), openai_format(schema)) == (None, None)


def test_a_property_may_have_a_keywords_name():
    schema = table(required=["if", "allOf"], **{"if": TEXT, "allOf": TEXT})
    assert narrow(schema, require_all=True) == schema | {"additionalProperties": False}
