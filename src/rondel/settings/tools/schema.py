"""JSON Schemas: made from pydantic models, or given by the user."""

import contextlib
import inspect
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.settings.tools import notes, patterns

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MOST_PROBLEMS = 10


class _Plain(GenerateJsonSchema):
    """Leaves titles out, since they only repeat the names and cost tokens, and adds what authors wrote."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        made = super().generate_inner(schema)
        if schema.get("type") == "enum":  # Pydantic would write over a description from `enum_schema`.
            notes.describe(self.resolve_ref_schema(made), [notes.names_in(schema["members"])])
        return made

    def model_schema(self, schema: Any) -> dict[str, Any]:
        made = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            key = field.validation_alias if isinstance(field.validation_alias, str) else name
            notes.describe(
                made.get("properties", {}).get(key, {}), notes.texts_in(field.rebuild_annotation())
            )
        return made

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        made, cls = super().dataclass_schema(schema), schema["cls"]
        # A dataclass with no docstring is given its signature as one.
        if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):
            notes.describe(made, [inspect.cleandoc(cls.__doc__)])
        return _with_field_notes(made, cls)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _with_field_notes(super().typed_dict_schema(schema), schema.get("cls"))


def _with_field_notes(made: dict[str, Any], cls: type | None) -> dict[str, Any]:
    # Pydantic also resolves names that are local to a function, which `typing` cannot.
    with contextlib.suppress(NameError):
        for name, annotation in (typing.get_type_hints(cls, include_extras=True) if cls else {}).items():
            notes.describe(made.get("properties", {}).get(name, {}), notes.texts_in(annotation))
    return made


def same_shape(one: Any, other: Any) -> bool:
    """Whether two schemas differ in their wording at most."""
    return bool(one == other or _shape(one) == _shape(other))


def _shape(node: Any) -> Any:
    if isinstance(node, list):
        return [_shape(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _shape(value)
        for key, value in node.items()
        if not (key in ("description", "title") and isinstance(value, str))
    } | ({"required": sorted(node["required"])} if isinstance(node.get("required"), list) else {})


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Plain)
    schema.pop("title", None)
    return schema


def output_schema(output: object) -> dict[str, Any] | None:
    """Checks an agent's `output` and gives its JSON Schema, or None for text."""
    if output is None or output is str:
        return None
    if isinstance(output, type) and issubclass(output, BaseModel):
        try:
            return schema_of(output)
        except PydanticUserError as error:
            raise ConfigError(f"output has no JSON Schema: {error.message.splitlines()[0]}") from None
    if not isinstance(output, Mapping):
        raise ConfigError(f"output must be a pydantic model or a JSON Schema, not {output!r}.")
    try:
        schema: dict[str, Any] = jsontext.parse(jsontext.dumps(dict(output)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"output is not JSON: {error}.") from None
    _check_schema(schema)
    return schema


def validator(schema: Mapping[str, Any]) -> "Validator":
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    cls = validators.validator_for(schema, default=Draft202012Validator)
    # With a registry of its own, jsonschema fetches no remote reference.
    return cls(patterns.for_python(dict(schema)), registry=Registry(), format_checker=cls.FORMAT_CHECKER)


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError

    # JSON Schema ignores words that it does not know, so this would let every answer through.
    if schema and not schema.keys() & validator(schema).VALIDATORS.keys():
        raise ConfigError(
            'output has no "type" or "properties", so it checks nothing. '
            "It must be a JSON Schema, not an example of an answer."
        )
    try:
        validator(schema).check_schema(patterns.for_python(schema))
    except SchemaError as error:
        raise ConfigError(f"output is not a valid JSON Schema: {error.json_path}: {error.message}.") from None

    _check_references(schema)


def _check_references(schema: dict[str, Any]) -> None:
    """Each is resolved from where it stands, since an `$id` changes what those under it mean."""
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
    from referencing import Resource, exceptions
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, DRAFT202012)
    left, seen = [(root, REGISTRY.resolver_with_root(root))], set()
    while left:
        resource, resolver = left.pop()
        if not isinstance(node := resource.contents, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        left += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        for reference in (node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str)):
            try:
                found = resolver.lookup(reference)
            except (exceptions.Unresolvable, ValueError, TypeError):
                raise ConfigError(
                    f"output refers to {reference!r}, which is not in the schema. "
                    "Other files and addresses are never fetched, so put it under $defs."
                ) from None
            # It may lie under a word that JSON Schema does not know, such as OpenAPI's `components`.
            left.append((Resource.from_contents(found.contents, DRAFT202012), found.resolver))


def explain(error: ValidationError) -> str:
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return summarize([(problem["loc"], problem["msg"]) for problem in found])


def summarize(problems: list[tuple[Any, str]]) -> str:
    """Paths and their problems, short enough to send back to a model."""
    lines = [
        f"{'.'.join(map(str, path))[:100]}: {message[:300]}" if path else message[:300]
        for path, message in problems[:_MOST_PROBLEMS]
    ]
    more = len(problems) - _MOST_PROBLEMS
    return "; ".join(lines) + (f"; and {more} more" if more > 0 else "")
