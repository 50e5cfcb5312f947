"""Checks values against their types with pydantic, and words what it finds as a `ConfigError`."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, GetPydanticSchema, TypeAdapter
from pydantic_core import CoreSchema, ErrorDetails, ValidationError, core_schema

from rondel.common.errors import ConfigError, nearest

T = TypeVar("T")
Check = Callable[[str, object], T]  # Takes what to call the value in an error, and the value.

STRICT = ConfigDict(strict=True, hide_input_in_errors=True)
LARGEST = 10**15
# A value in one of these places may be a secret, so an error names only its type.
_SHAPES = {
    "string_type": "text",
    "string_unicode": "well-formed text",
    "dict_type": "a table of names and values",
    "list_type": "a list, in square brackets",
    "callable_type": "a function",
}


@functools.cache
def checker(kind: Any) -> Check[Any]:
    validator = functools.cache(lambda: TypeAdapter(kind, config=STRICT).validator)
    plain = kind if kind in (str, bool) else ()  # These need no validator.

    def check(name: str, value: object) -> Any:
        try:
            return value if isinstance(value, plain) else validator().validate_python(value)
        except ValidationError as error:
            raise ConfigError(_explain(name, error.errors()[0])) from None

    return check


def _explain(name: str, error: ErrorDetails) -> str:
    path, kind, value = error["loc"], error["type"], error["input"]
    if is_key := path[-1:] == ("[key]",):
        name, path = name if kind == "literal_error" else f"A name in {name}", path[:-2]
    if path and isinstance(path[-1], int):
        name = f"Each of {name}"
    name += "".join(f".{step}" for step in path if isinstance(step, str))
    if kind == "value_error":
        words = str(error["ctx"]["error"])
        return name + words if words.startswith((".", " ")) else f"{name} {words}"
    if kind in _SHAPES:
        return f"{name} must be {_SHAPES[kind]}, not {type(value).__name__}."
    if kind == "literal_error":
        hint = nearest(str(value), error["ctx"]["expected"].split("'")[1::2])
        return f"{name} {'has no setting' if is_key else 'cannot be'} {value!r}. {hint}"
    wanted = "true or false" if kind == "bool_type" else error["msg"].removeprefix("Input should be ")
    return f"{name} must be {wanted}, not {value!r}."


def must_be(what: str, schema: CoreSchema) -> GetPydanticSchema:
    """For `Annotated`: `schema` checks the value, and `what` words its failure."""
    worded = core_schema.custom_error_schema(schema, "must_be", custom_error_message=what)
    return GetPydanticSchema(lambda *_: worded.copy())


def at_least(least: int) -> GetPydanticSchema:
    return must_be(f"a whole number, {least} or more", core_schema.int_schema(ge=least, le=LARGEST))


def duration(*, zero: bool = False, most: float = LARGEST) -> GetPydanticSchema:
    bounds = ("0 or more" if zero else "above 0") + (f" and at most {most:,}" if most < LARGEST else "")
    schema = core_schema.float_schema(ge=0, gt=None if zero else 0, le=most)
    return must_be(f"a number of seconds, {bounds}", schema)


def rule(holds: Callable[[Any], object], otherwise: str) -> AfterValidator:
    """For `Annotated`: `holds` checks the value, and `otherwise` follows the setting's name in an error."""

    def check(value: T) -> T:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return AfterValidator(check)


Whole = Annotated[int, at_least(1)]
Count = Annotated[int, at_least(0)]
Seconds = Annotated[float, duration()]
Pause = Annotated[float, duration(zero=True)]
Filled = Annotated[str, rule(str.strip, "is empty.")]
Moment = Annotated[
    datetime,
    must_be("a date and time, such as 2031-05-17T09:00", core_schema.datetime_schema(strict=False)),
]
# A list or a tuple, kept as a list. Pydantic's own Sequence would let text pass for a list of letters.
Many = Annotated[
    Sequence[T],
    GetPydanticSchema(
        lambda kind, handler: core_schema.list_schema(handler.generate_schema(*get_args(kind)))
    ),
    BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else value),
]

# For the arguments of methods.
text: Check[str] = checker(str)
flag: Check[bool] = checker(bool)
whole: Check[int] = checker(Whole)
count: Check[int] = checker(Count)
seconds: Check[float] = checker(Seconds)
pause: Check[float] = checker(Pause)
table: Check[dict[str, Any]] = checker(Mapping[str, Any])
texts: Check[list[str]] = checker(Many[str])
listed: Check[list[Any]] = checker(Many[Any])


def named(name: str, value: object, kind: type[T]) -> dict[str, T]:
    """Checks that `value` is a list of `kind` objects with different names, and gives them by name."""
    found: dict[str, T] = {}
    for one in listed(name, value):
        if not isinstance(one, kind):
            raise ConfigError(f"{name} must be a list of {kind.__name__} objects, and holds {one!r}.")
        if found.setdefault(its := vars(one)["name"], one) is not one:
            raise ConfigError(f"Two {name} are named {its!r}.")
    return found


def choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{name} cannot be {value!r}. {nearest(str(value), choices)}")


def known_keys(name: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    settings = table(name, value)
    for key in settings:
        if key not in keys:
            raise ConfigError(f"{name} has no setting {key!r}. {nearest(key, keys)}")
    return settings
