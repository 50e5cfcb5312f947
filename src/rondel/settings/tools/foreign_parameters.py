"""Finds parameters that another framework would fill in. In a tool, the model would choose their values."""

import contextlib
import dataclasses
import enum
import inspect
import re
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from rondel.common.errors import ConfigError

_DATA = (str, bytes, int, float, list, tuple, dict, set, frozenset, enum.Enum, BaseModel, type(None))
_CONSTRAINTS = ("pydantic", "pydantic_core", "annotated_types", "typing", "typing_extensions")
# A marker that holds only plain data, such as a container's key, differs from a note by its name alone.
_MARKER_NAME = re.compile(r"Inject|Depend|Provide|^_?From[A-Z]")
_CONTEXT_NAME = re.compile(r"Context|Runtime")


def refuse_injected(tool: str, parameter: inspect.Parameter, annotation: Any) -> None:
    found = [one for one in metadata_in(annotation) if _is_marker(one)]
    found += [parameter.default] if _is_marker_default(parameter, annotation) else []
    found += [one for one in types_in(annotation) if _is_foreign_context(one, parameter.name)]
    found += _markers_on_fields(annotation, set())
    if found:
        what = getattr(found[0], "__name__", type(found[0]).__name__)
        raise ConfigError(
            f"The tool {tool} takes {parameter.name} through {what}, which Rondel does not fill in, so the "
            "model would choose its value. Take `ctx: ToolContext` instead, and read ctx.user, ctx.context "
            "or ctx.deps."
        )


def not_json(tool: str, why: str) -> ConfigError:
    return ConfigError(
        f"The tool {tool} takes something that a model cannot send as JSON. Take `ctx: ToolContext`, and "
        f"pass objects of your own through ctx.deps. ({why.split('. ')[0]})"
    )


def refuse_objects(tool: str, annotation: Any) -> None:
    """Such as a web framework's request, or a database session."""
    if inspect.isclass(annotation) and not issubclass(annotation, _DATA):
        try:
            TypeAdapter(annotation)
        except PydanticSchemaGenerationError as error:
            raise not_json(tool, error.message) from None


def metadata_in(annotation: Any) -> Iterator[Any]:
    """What `Annotated` holds, at any depth."""
    for one in types_in(annotation):
        if typing.get_origin(one) is Annotated:
            yield from one.__metadata__


def types_in(annotation: Any, aliases: tuple[Any, ...] = ()) -> Iterator[Any]:
    yield annotation
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from types_in(annotation.__origin__, aliases)
    elif origin is not Literal:
        for argument in typing.get_args(annotation):
            yield from types_in(argument, aliases)
    alias = origin or annotation
    if type(alias).__name__ == "TypeAliasType" and alias not in aliases:
        yield from types_in(alias.__value__, (*aliases, alias))


def fields_of(cls: Any) -> dict[str, Any]:
    """The annotations of a model, a dataclass or a typed dict, by the names that a model sends."""
    cls = typing.get_origin(cls) or cls
    if inspect.isclass(cls) and issubclass(cls, BaseModel):
        # The field itself may be a `Header()`, and its default a `Depends()`.
        return {
            field.alias or name: Annotated[field.rebuild_annotation(), field, field.default]
            for name, field in cls.model_fields.items()
        }
    if dataclasses.is_dataclass(cls) or is_typeddict(cls):
        with contextlib.suppress(NameError):
            hints = typing.get_type_hints(cls, include_extras=True)
            return {name: Annotated[hint, getattr(cls, name, None)] for name, hint in hints.items()}
    return {}


def _markers_on_fields(annotation: Any, seen: set[type]) -> Iterator[Any]:
    """A class may be shared with code that puts tags of its own on fields, so only a known marker counts."""
    for cls in (typing.get_origin(one) or one for one in types_in(annotation)):
        if inspect.isclass(cls) and cls not in seen:
            seen.add(cls)
            for field in fields_of(cls).values():
                for one in metadata_in(field):
                    if _is_marker(one) and (isinstance(one, FieldInfo) or _has_marker_name(type(one))):
                        yield one
                yield from _markers_on_fields(field, seen)


def _is_marker(one: Any) -> bool:
    """Text, data and pydantic's constraints describe a value. A bare tag, or code to call, supplies one."""
    if isinstance(one, FieldInfo):
        return _is_from_request(one)
    cls = one if inspect.isclass(one) else type(one)
    if any(
        base.__module__.partition(".")[0] in _CONSTRAINTS
        for base in cls.__mro__
        if base is not typing.Generic
    ):
        return False
    if hasattr(one, "__get_pydantic_core_schema__") or hasattr(one, "__get_pydantic_json_schema__"):
        return False
    if _has_marker_name(cls):
        return True
    return not isinstance(one, _DATA) and (callable(one) or not _held(one) or any(map(callable, _held(one))))


def _is_marker_default(parameter: inspect.Parameter, annotation: Any) -> bool:
    default = parameter.default
    if isinstance(default, FieldInfo):
        return _is_from_request(default)
    if default is parameter.empty or isinstance(default, _DATA):
        return False
    if any(one in type(default).__mro__ for one in types_in(annotation)):
        return False
    return _has_marker_name(type(default)) or any(map(callable, _held(default)))


def _is_from_request(field: FieldInfo) -> bool:
    """A header or a cookie says who is calling. A query or a body is the caller's choice anyway."""
    place = getattr(field, "in_", None)
    return getattr(place, "value", place) in ("header", "cookie")


def _is_foreign_context(annotation: Any, name: str) -> bool:
    cls = typing.get_origin(annotation) or annotation
    if not inspect.isclass(cls) or issubclass(cls, enum.Enum):
        return False
    if issubclass(cls, BaseModel) and cls.__private_attributes__ and not cls.model_fields:
        return True  # It has nothing that a model could fill in.
    return bool(_CONTEXT_NAME.search(cls.__name__)) and (name == "ctx" or typing.Generic in cls.__mro__)


def _has_marker_name(cls: type) -> bool:
    return any(_MARKER_NAME.search(base.__name__) for base in cls.__mro__)


def _held(one: object) -> list[Any]:
    slots = getattr(one, "__slots__", ())
    return [*getattr(one, "__dict__", {}).values(), *(getattr(one, name, None) for name in slots)]
