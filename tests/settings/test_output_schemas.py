"""References and patterns in an output's JSON Schema."""

import json

import pytest

from rondel import Agent, ConfigError
from rondel.settings.tools.schema import output_schema, validator

from helpers.recordings import DATA
from helpers.running import run_once

SUITE = DATA / "json-schema"
NUMBER = {"type": "integer"}


def under_id(id):
    return {"$id": id, "$defs": {"n": NUMBER}, "$ref": "#/$defs/n"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"items": under_id("inner.json")}, [1], ["a"]),
        ({"$ref": "urn:example:n", "$defs": {"a": under_id("urn:example:n")}}, 1, "a"),
        ({"$ref": "#n", "$defs": {"a": NUMBER | {"$anchor": "n"}}}, 1, "a"),
        ({"$ref": "https://json-schema.org/draft/2020-12/schema"}, {"minimum": 1}, {"minimum": "a"}),
        ({"$ref": "#/components/n", "components": {"n": {"pattern": r"^\p{Lu}"}}}, "É", "é"),
        ({"pattern": r"^\p{Letter}+$"}, "Grüße東京", "a1"),
        ({"pattern": r"^[\p{Script=Greek}\p{Nd}-]+$"}, "ω-٣", "w"),
        ({"pattern": r"^[^\P{Ll}]\P{L}$"}, "é1", "É1"),
        ({"pattern": r"^\\p\{L\}$"}, r"\p{L}", "a"),
        ({"pattern": r"^(?<x>\u{1F600})\k<x>\cJ"}, "😀😀\n", "😀\n"),
        ({"patternProperties": {r"^\p{Lu}": NUMBER}, "additionalProperties": False}, {"É": 1}, {"é": 1}),
        ({"patternProperties": {r"^\p{Lu}": NUMBER}, "unevaluatedProperties": False}, {"É": 1}, {"é": 1}),
        ({"properties": {"enum": {"pattern": r"\p{Lu}"}}}, {"enum": "É"}, {"enum": "é"}),
        ({"const": {"pattern": r"\p{L}", "$ref": "#/no"}}, {"pattern": r"\p{L}", "$ref": "#/no"}, {}),
    ],
)
def test_a_valid_schema_is_accepted_and_holds(schema, good, bad):
    check = validator(output_schema(schema))
    assert (check.is_valid(good), check.is_valid(bad)) == (True, False)


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": r"\p{NoSuchClass}"},
        {"properties": {"default": {"$ref": "#/$defs/missing"}}},
        {"$dynamicRef": "#missing"},
        {"$ref": "#/allOf/first", "allOf": [{}]},
        {"$ref": "#/components/a", "components": {"a": {"$ref": "#/components/missing"}}},
        {"$defs": {"n": NUMBER}, "items": {"$id": "inner.json", "$ref": "#/$defs/n"}},
    ],
)
def test_a_schema_that_could_not_be_checked_is_refused(schema):
    with pytest.raises(ConfigError, match="output"):
        output_schema(schema)


async def test_a_model_is_told_the_pattern_as_it_was_written(provider):
    provider.play('{"name": "R2"}', '{"name": "Zoë"}')
    schema = {"type": "object", "properties": {"name": {"type": "string", "pattern": r"^\p{L}+$"}}}
    run, _ = await run_once(Agent("a", model=provider.model(), output=schema))
    assert run.output == {"name": "Zoë"}
    assert repr(r"^\p{L}+$") in provider.requests[1].messages[-1]["content"]


@pytest.mark.skipif(not SUITE.is_dir(), reason="Needs the JSON Schema Test Suite.")
def test_the_test_suites_schemas_are_accepted_and_judge_as_it_does():
    wrong, count = [], 0
    # Rondel asserts formats, and knows no vocabularies but the standard ones.
    for file in (one for one in SUITE.glob("*.json") if one.stem not in ("format", "vocabulary")):
        for case in (one for one in json.loads(file.read_bytes()) if isinstance(one["schema"], dict)):
            try:
                check = validator(output_schema(case["schema"]))
            except ConfigError as error:
                is_remote = "never fetched" in str(error) and "localhost:1234" in json.dumps(case["schema"])
                if not is_remote and "checks nothing" not in str(error):
                    wrong.append((file.stem, case["description"], str(error)))
                continue
            count += 1
            if any(check.is_valid(one["data"]) != one["valid"] for one in case["tests"]):
                wrong.append((file.stem, case["description"]))
    assert (wrong, count > 300) == ([], True)
