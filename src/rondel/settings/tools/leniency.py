"""Mends the slips that models commonly make in arguments, where a slip has only one meaning."""

import contextlib
import copy
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rondel.common import jsontext
from rondel.settings.tools.foreign_parameters import fields_of, types_in

T = TypeVar("T")

# JSON text may hold a null or more JSON text, which shows only once the outer text is read.
_ROUNDS = 4


class Problem(NamedTuple):
    path: Sequence[Any]
    message: str
    value: Any
    wrong_type: bool


def accept(
    arguments: Mapping[str, Any],
    check: Callable[[dict[str, Any]], tuple[T, list[Problem]]],
    model: type | None = None,
) -> tuple[dict[str, Any], T, list[Problem]]:
    """The mended arguments, and what `check` says of them. A value that passes is never touched."""
    given = dict(arguments)
    result, problems = check(given)
    for _ in range(_ROUNDS):
        if not problems or (mended := _mended(given, problems, model)) == given:
            break
        given = mended
        result, problems = check(given)
    return given, result, problems


def _mended(given: dict[str, Any], problems: Iterable[Problem], model: type | None) -> dict[str, Any]:
    mended = copy.deepcopy(given)
    for problem in problems:
        holder, key = _place(mended, problem.path)
        if not problem.wrong_type or holder is None or holder[key] != problem.value:
            continue
        if problem.value is None and isinstance(holder, dict):
            del holder[key]
        elif member := _member_named(problem, model):
            holder[key] = member[0].value
        elif isinstance(problem.value, str):
            with contextlib.suppress(ValueError):
                if isinstance(parsed := jsontext.parse(problem.value), list | dict | None):
                    holder[key] = parsed
    return mended


def _member_named(problem: Problem, model: type | None) -> list[enum.Enum]:
    """The member that the value names, if only one enum can be meant at its place."""
    types = [model]
    for step in problem.path:
        fields = [found[step] for found in map(fields_of, types) if step in found]
        types = [one for field in fields for one in types_in(field)] or types
    enums = {one for one in types if isinstance(one, enum.EnumType)}
    members: Mapping[str, Any] = enums.pop().__members__ if len(enums) == 1 else {}
    return [
        one
        for name, one in members.items()
        if name == problem.value and isinstance(one.value, str | int | float)
    ]


def _place(value: Any, path: Sequence[Any]) -> tuple[Any, Any]:
    """The container and the key at which a problem's path ends.

    Steps that name a member of a union are skipped.
    """
    holder = key = None
    for step in path:
        if step in (
            value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        ):
            holder, key, value = value, step, value[step]
    return holder, key
