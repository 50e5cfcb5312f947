"""Each provider is sent a tool's schema in a form that it takes, and calls are held to the whole one."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from rondel import Agent
from rondel.models.wires.portable import portable

from helpers.provider import WIRES, calls
from helpers.recordings import DATA
from helpers.running import outcomes, run_once

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_ID = {"properties": {"id": NUMBER, "kind": {"const": "id"}}, "required": ["id", "kind"]}
BY_NAME = {"properties": {"name": TEXT, "kind": {"const": "name"}}, "required": ["kind", "name"]}


def nodes(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(inner)


def assert_taken(schema):
    """The rules that OpenAI's and Anthropic's errors state."""
    Draft202012Validator.check_schema(schema)
    assert (schema["type"], type(schema["properties"])) == ("object", dict)
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not", "$ref"}
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name) for name in schema["properties"])
    assert all(isinstance(node.get("items"), dict) for node in nodes(schema) if node.get("type") == "array")


def taking(one):
    return {"type": "object", "properties": {"x": one}}


@pytest.mark.parametrize(
    ("schema", "valid"),
    [
        ({"type": "object"}, {}),
        ({"oneOf": [BY_ID, BY_NAME]}, {"kind": "name", "name": "a"}),
        ({"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}),
        ({"allOf": [{"$ref": "#/$defs/id"}, taking(TEXT)], "$defs": {"id": BY_ID}}, {"id": 1, "kind": "id"}),
        ({"$ref": "#/$defs/t", "$defs": {"t": taking({"$ref": "#/$defs/t"})}}, {"x": {"x": {}}}),
        ({"anyOf": [BY_ID, taking({"$ref": "#/anyOf/0"})]}, {"x": {"id": 1, "kind": "id"}}),
        (taking({"type": "array"}), {"x": [1]}),
        (taking({"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}), {"x": ["a", 1]}),
        (taking({"type": "array", "prefixItems": [TEXT], "items": NUMBER}), {"x": ["a", 1, 2]}),
        (taking({"type": "number", "minimum": 0, "exclusiveMinimum": True}), {"x": 1}),
        (taking({"type": "string", "pattern": r"^\p{L}+$"}), {"x": "é"}),
        ({"properties": {"$top": NUMBER}, "required": ["$top"], "additionalProperties": False}, {"$top": 1}),
    ],
)
def test_a_schema_is_rewritten_to_one_that_is_taken_and_allows_as_much(schema, valid):
    before, sent = json.dumps(schema), portable(schema, plain_names=True)
    assert_taken(sent)
    Draft202012Validator(sent).validate(valid)
    assert json.dumps(schema) == before


def test_the_model_is_still_told_of_each_choice():
    sent = portable({"description": "A person.", "oneOf": [BY_ID, BY_NAME]})
    kinds = {"anyOf": [{"const": "id"}, {"const": "name"}]}
    assert (sent["properties"], sent["required"]) == ({"id": NUMBER, "kind": kinds, "name": TEXT}, ["kind"])
    assert json.loads(sent["description"].partition(": ")[2]) == {"oneOf": [BY_ID, BY_NAME]}


def test_a_plain_schema_is_sent_as_it_is():
    schema = {"type": "object", "properties": {"oneOf": TEXT, "items": {"default": {"type": "array"}}}}
    assert portable(schema) == schema


@pytest.mark.skipif(not (DATA / "json-schema").is_dir(), reason="Needs the JSON Schema Test Suite.")
def test_no_schema_of_the_test_suite_breaks_the_rewriting():
    files = (DATA / "json-schema").glob("*.json")
    schemas = [case["schema"] for file in files for case in json.loads(file.read_bytes())]
    for schema in (one for one in schemas if isinstance(one, dict)):
        assert_taken(portable(schema, plain_names=True))


@pytest.mark.parametrize("wire", WIRES)
async def test_a_tuple_is_sent_as_an_array_and_checked_as_a_tuple(provider, wire):
    def move(to: tuple[int, int], named: tuple[str, int] = ("a", 1)) -> str:
        return repr(to)

    provider.play(calls("move", to=[1, 2], named=[1, "a"]), calls("move", to=[1, 2]), "Moved.")
    _, events = await run_once(Agent("a", model=provider.model(wire), tools=[move]))

    [sent] = [node for node in nodes(provider.requests[0].json["tools"]) if "properties" in node]
    assert_taken(sent)
    assert sent["properties"]["to"] == {"type": "array", "items": NUMBER, "minItems": 2, "maxItems": 2}
    assert outcomes(events) == ["invalid", "ok"]
