"""Mends the slips that models commonly make in arguments, where a slip has only one meaning."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rondel.common import jsontext

T = TypeVar("T")

# JSON text may hold a null or more JSON text, which shows only once the outer text is read.
_ROUNDS = 4


class Problem(NamedTuple):
    path: Sequence[Any]
    message: str
    value: Any
    wrong_type: bool


def accept(
    arguments: Mapping[str, Any], check: Callable[[dict[str, Any]], tuple[T, list[Problem]]]
) -> tuple[dict[str, Any], T, list[Problem]]:
    """The mended arguments, and what `check` says of them. A value that passes is never touched."""
    given = dict(arguments)
    result, problems = check(given)
    for _ in range(_ROUNDS):
        if not problems or (mended := _mended(given, problems)) == given:
            break
        given = mended
        result, problems = check(given)
    return given, result, problems


def _mended(given: dict[str, Any], problems: Iterable[Problem]) -> dict[str, Any]:
    mended = copy.deepcopy(given)
    for problem in problems:
        holder, key = _place(mended, problem.path)
        if not problem.wrong_type or holder is None or holder[key] != problem.value:
            continue
        if problem.value is None and isinstance(holder, dict):
            del holder[key]
        elif isinstance(problem.value, str):
            with contextlib.suppress(ValueError):
                if isinstance(parsed := jsontext.parse(problem.value), list | dict | None):
                    holder[key] = parsed
    return mended


def _place(value: Any, path: Sequence[Any]) -> tuple[Any, Any]:
    """Where the path ends. Its steps that name a member of a union lead nowhere, and are passed over."""
    holder = key = None
    for step in path:
        if step in (
            value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        ):
            holder, key, value = value, step, value[step]
    return holder, key
