"""Declares settings. A field's one line gives its argument, attribute, check and entry in the JSON Schema."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, dataclass_transform

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from rondel.common import checks
from rondel.common.errors import ConfigError

T = TypeVar("T")
Given = TypeVar("Given")


class Kept(Generic[T, Given]):
    """Tells the type checker that a field is passed as `Given`, and then kept as `T`."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> T: ...
        def __set__(self, instance: object, value: T | Given) -> None: ...

    def __class_getitem__(cls, types: tuple[Any, Any]) -> Any:
        return types[1]


Table = Kept[dict[str, T], Mapping[str, T] | None]


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """A dataclass whose repr shows no field, since some are secrets."""
    return dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def frozen_settings(cls: type[T]) -> type[T]:
    return dataclasses.dataclass(cls, frozen=True, kw_only=True)


@settings
class Named:
    name: str = dataclasses.field(kw_only=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def setting(default: object, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"description": description})


def check_fields(instance: Any, name: str = "{}") -> None:
    """For `__post_init__`. Defaults are not checked, so a setting that is not used builds no validator."""
    values = vars(instance)
    for key, label, default, check in _fields(instance.__class__, name):
        if values[key] is not default:
            values[key] = check(label, values[key])
        elif default == ():
            values[key] = []


@functools.lru_cache(256)
def _fields(cls: Any, name: str) -> list[tuple[str, str, object, checks.Check[Any]]]:
    fields: Any = dataclasses.fields(cls)
    return [(one.name, name.format(one.name), one.default, checks.checker(one.type)) for one in fields]


def written(toml: Any, read: Callable[[Any], Any] = lambda value: value) -> GetPydanticSchema:
    """For `Annotated`, on a setting whose type in rondel.toml is `toml`, and not its type in Python.

    `read` checks and converts the value. Pydantic does neither.
    """
    return GetPydanticSchema(
        lambda *_: core_schema.no_info_plain_validator_function(read, metadata={"toml": toml})
    )


def checked_as(kind: Any) -> GetPydanticSchema:
    """For `Annotated`: the value is checked as `kind`, which is narrower than its declared type."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(kind))


def table_of(cls: Any, needs: str = "") -> GetPydanticSchema:
    """For `Annotated`: one of `cls`, or a table of its fields. `needs` names those with no default."""
    name, fields = cls.__name__.lower(), cls.__dataclass_fields__

    def read(value: object) -> Any:
        if isinstance(value, cls):
            return value
        try:
            given = checks.known_keys(name, value, fields)
            if any(one.default is dataclasses.MISSING and key not in given for key, one in fields.items()):
                raise ValueError(f"needs {needs}.")
            # A None may come from an unset variable, so it must not pass for a default.
            for key in [key for key in given if given[key] is None]:
                checks.checker(fields[key].type)(f"{name}.{key}", None)
            return cls(**given)
        except ConfigError as error:
            if not str(error).startswith(name):
                raise
            # Pydantic knows the table's place, which says more than its class's name.
            raise ValueError(str(error).removeprefix(name)) from None

    return written(cls, read)
