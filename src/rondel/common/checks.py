"""Checks on settings. Python arguments and rondel.toml go through the same ones."""

from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

from rondel.common.errors import ConfigError, nearest

T = TypeVar("T")

_LARGEST = 10**15


def whole(name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= _LARGEST:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


def seconds(name: str, value: object, *, zero: bool = False, most: float = _LARGEST) -> float:
    if not isinstance(value, bool) and isinstance(value, int | float):
        if most < value <= _LARGEST:
            raise ConfigError(f"{name} must be at most {most:,} seconds, not {value!r}.")
        if 0 < value <= _LARGEST or (zero and value == 0):
            return float(value)
    least = "0 or more" if zero else "above 0"
    raise ConfigError(f"{name} must be a number of seconds, {least}, not {value!r}.")


def dollars(name: str, value: object) -> Decimal:
    """Goes through the text of a float, so that 0.1 is exactly ten cents."""
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and 0 <= amount <= _LARGEST:
            return amount
    except InvalidOperation:
        pass
    raise ConfigError(f"{name} must be an amount of dollars such as 0.50, not {value!r}.")


def text(name: str, value: object) -> str:
    # The value may be a secret, so only its type is named.
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be text, not {type(value).__name__}.")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false, not {value!r}.")
    return value


def table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ConfigError(f"{name} must be a table of names and values, not {type(value).__name__}.")
    return dict(value)


def listed(name: str, value: object) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ConfigError(f"{name} must be a list, in square brackets, not {type(value).__name__}.")
    return list(value)


def named(name: str, value: object, kind: type[T]) -> dict[str, T]:
    """A list of objects, by their names."""
    found: dict[str, T] = {}
    for one in listed(name, value):
        if not isinstance(one, kind):
            wanted = kind.__name__.removesuffix("Settings")
            raise ConfigError(f"{name} must be a list of {wanted} objects, and holds {one!r}.")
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
