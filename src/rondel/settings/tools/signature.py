"""Reads a function's signature and docstring into a JSON Schema, and checks arguments against it."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.settings.tools import foreign_parameters, leniency, notes
from rondel.settings.tools.leniency import Problem
from rondel.settings.tools.schema import schema_of, summarize, validator

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
# How pydantic's codes end for a value of the wrong kind.
_WRONG_TYPE = ("_type", "_parsing", "enum", "literal_error")


class WrongArguments(ValueError):
    """Says what is wrong in words that a model or a person can act on."""


class _Validated(dict[str, Any]):
    given: Mapping[str, Any]  # The arguments as JSON, with the model's slips mended.


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], *, injected: type) -> None:
        source, fixed = _source(function)
        self.description, documented = notes.read_docstring(inspect.getdoc(source) or "")
        self.names: list[str] = []
        self._injected: list[str] = []
        self._positional: list[str] = []

        fields: dict[str, Any] = {}
        for parameter in _parameters(name, function):
            if parameter.name in fixed:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(parameter.name)
            annotation = _annotation(name, parameter, source, injected)
            if _is_a(annotation, injected) or (parameter.name == "ctx" and annotation is Any):
                self._injected.append(parameter.name)
                continue
            foreign_parameters.refuse_injected(name, parameter, annotation)
            default = ... if parameter.default is parameter.empty else parameter.default
            # Fields go by an alias, because pydantic reserves names such as `json` and `_id`.
            fields[f"f{len(fields)}"] = (Annotated[annotation, Field(alias=parameter.name)], default)
            self.names.append(parameter.name)

        try:
            self._model = create_model(name, __config__=_CONFIG, **fields)
            self.schema = schema_of(self._model)
        except PydanticUserError as error:
            raise foreign_parameters.not_json(name, error.message) from None
        for argument, schema in self.schema["properties"].items():
            notes.describe(schema, [documented.get(argument)])
            # In pydantic's order of keys, on which the hash of a recorded request depends.
            self.schema["properties"][argument] = dict(sorted(schema.items()))

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function's own types, with its defaults. Raises WrongArguments."""
        given, values, problems = leniency.accept(arguments, self._check, self._model)
        _raise_any(problems)
        validated = _Validated({name: values[f"f{place}"] for place, name in enumerate(self.names)})
        validated.given = given
        return validated

    def _check(self, given: dict[str, Any]) -> tuple[dict[str, Any], list[Problem]]:
        try:
            return vars(self._model.model_validate(given)), []
        except ValidationError:
            pass
        try:  # A strict model takes text for a date, a UUID or an enum only when it reads JSON itself.
            return vars(self._model.model_validate_json(jsontext.wire(given))), []
        except ValidationError as error:
            return {}, [
                Problem(one["loc"], one["msg"], one["input"], one["type"].endswith(_WRONG_TYPE))
                for one in error.errors(include_url=False, include_context=False)
            ]

    @property
    def takes_context(self) -> bool:
        return bool(self._injected)

    def spelling(self, validated: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments in one canonical form, so that two equal calls can be recognised.

        It has 80 for "80", and a default whether or not that was written out. Only plain values are taken as
        validated, since serializing others can lose what tells two calls apart.
        """
        assert isinstance(validated, _Validated)
        given, fields = validated.given, self._model.__pydantic_fields__.values()
        same = dict(given)
        for (name, value), field in zip(validated.items(), fields, strict=True):
            if name not in given and field.default_factory not in (None, list, dict):
                continue
            if value is None or type(value) in (str, int, float, bool):
                same[name] = value
            elif isinstance(value, Decimal):
                same[name] = str(value.as_integer_ratio()) if abs(value.adjusted()) < 100 else str(value)
            elif isinstance(value, date):
                same[name] = value.isoformat()
            elif type(value) in (list, dict, tuple) and not value:
                same[name] = value
        return same

    def bind(self, function: Callable[..., Any], arguments: Mapping[str, Any], ctx: object) -> Any:
        values = {**arguments, **dict.fromkeys(self._injected, ctx)}
        positional = [values.pop(name) for name in self._positional]
        return functools.partial(function, *positional, **values)


class SchemaSignature:
    """The same, for a tool that comes with a schema in place of annotations."""

    description = ""
    checks_formats = True
    takes_context = True

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema
        self.names = list(schema.get("properties") or ())

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given, _, problems = leniency.accept(arguments, self._check)
        _raise_any(problems)
        return given

    def _check(self, given: dict[str, Any]) -> tuple[None, list[Problem]]:
        from referencing.exceptions import Unresolvable

        checker = validator(self.schema)
        if not self.checks_formats:
            checker = checker.evolve(format_checker=None)
        try:
            errors = list(islice(checker.iter_errors(given), 100))
        except Unresolvable:
            errors = []  # Remote references are never fetched. The tool checks what we cannot.
        kinds = ("type", "anyOf", "oneOf", "enum")
        return None, [
            Problem(one.absolute_path, one.message, one.instance, one.validator in kinds) for one in errors
        ]

    def spelling(self, validated: Mapping[str, Any]) -> dict[str, Any]:
        return dict(validated)

    def bind(self, function: Callable[..., Any], arguments: Mapping[str, Any], ctx: object) -> Any:
        return functools.partial(function, dict(arguments), ctx)


def _raise_any(problems: list[Problem]) -> None:
    if problems:
        raise WrongArguments(summarize([(problem.path, problem.message) for problem in problems]))


def check_early(name: str, function: Callable[..., Any], *, injected: type) -> None:
    """Refuses, as the tool is defined, the parameters that are not the model's to choose."""
    source, fixed = _source(function)
    for parameter in _parameters(name, function):
        try:
            annotation = _annotation(name, parameter, source, injected)
        except ConfigError:
            annotation = Any  # It may name a class further down its module. `Signature` reads it again.
        if parameter.name not in (*fixed, "self") and not _is_a(annotation, injected):
            foreign_parameters.refuse_injected(name, parameter, annotation)
            foreign_parameters.refuse_objects(name, annotation)


def _source(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """The function that holds the annotations, and the arguments that a partial keeps from the model."""
    if isinstance(function, functools.partial):
        return _source(function.func)[0], set(function.keywords)
    if inspect.isroutine(function) or inspect.isclass(function):
        return inspect.unwrap(function), set()
    return function.__call__, set()  # type: ignore[operator]


def _parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise ConfigError(f"The tool {name} has no signature to read. Wrap it in a function.") from None
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ConfigError(f"The tool {name} takes {parameter}. Name each of its parameters instead.")
    return parameters


def _annotation(name: str, parameter: inspect.Parameter, source: Any, injected: type) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # `ToolContext[Pool]` often names a class that is imported for the type checker alone.
    if isinstance(parameter.annotation, str):
        if parameter.annotation.strip("'\"").split("[")[0].split(".")[-1] == injected.__name__:
            return injected
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return typing.get_type_hints(holder, getattr(source, "__globals__", {}), include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f"The type of {parameter.name} in the tool {name} cannot be read: {error}. "
            "Define or import it at the top level of the module."
        ) from None


def _is_a(annotation: Any, cls: type) -> bool:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType, Annotated):
        return any(_is_a(member, cls) for member in typing.get_args(annotation))
    return (origin or annotation) is cls
