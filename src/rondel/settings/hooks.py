"""The code that an agent has beside its tools: what it is called with, and the checks on its shape."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError, nearest
from rondel.common.ids import digest
from rondel.core.entries import Effect

_HOOKS = {"before_run": ("input",), "before_leg": ("leg",), "after_leg": ("leg", "result")}


@dataclass(frozen=True, kw_only=True)
class LegInfo:
    """What a hook is told of a leg. `arguments` is a copy of those that the tool gets, once validated."""

    id: str
    tool: str
    effect: Effect
    arguments: Mapping[str, Any]


class UserFunction(NamedTuple):
    """A function that is given some values and then `ctx`, which it may leave out."""

    function: Callable[..., Any]
    name: str
    takes_ctx: bool

    @property
    def source_digest(self) -> str:
        function = inspect.unwrap(getattr(self.function, "func", self.function))  # Of a partial.
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        return digest(_source_of(code) if type(code) is CodeType else self.name)[:16]

    @classmethod
    def checked(cls, what: str, function: Callable[..., Any], *values: str) -> "UserFunction":
        name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        for given in ((*values, "ctx"), values):
            try:
                bound = inspect.signature(function).bind(*given)
            except (TypeError, ValueError):
                continue
            if bound.arguments.get("ctx", "ctx") != "ctx":  # Other libraries pass it first.
                break
            return cls(function, name, len(given) > len(values))
        raise ConfigError(f"{what} {name} must take ({', '.join([*values, 'ctx'])}).")


class Hooks(NamedTuple):
    """The methods of all of an agent's hooks, in the order in which they are called."""

    before_run: list[UserFunction]
    before_leg: list[UserFunction]
    after_leg: list[UserFunction]

    @classmethod
    def of(cls, given: Iterable[object]) -> "Hooks":
        found = cls([], [], [])
        for hook in given:
            for name in _methods(hook):
                getattr(found, name).append(
                    UserFunction.checked("The hook", getattr(hook, name), *_HOOKS[name])
                )
        return found


def code_digest(hooks: Iterable[UserFunction]) -> str:
    """A digest of the hooks' source, and of the texts and patterns that their objects hold."""
    parts: list[object] = []
    for function in (hook.function for hook in hooks):
        held = [*getattr(getattr(function, "__self__", None), "__dict__", {}).values()]
        if code := getattr(function := inspect.unwrap(function), "__code__", None):
            parts.append(_source_of(code))
            with contextlib.suppress(ValueError):  # A variable that has no value yet.
                held += [cell.cell_contents for cell in function.__closure__ or ()]
        parts += [getattr(one, "pattern", one) for one in held if isinstance(one, str | re.Pattern)]
    return digest([*map(str, parts)])


@functools.lru_cache(256)
def _source_of(code: CodeType) -> str:
    try:
        return inspect.getsource(code)
    except OSError:  # It was typed at a prompt.
        return repr(
            [code.co_code, code.co_names, [one for one in code.co_consts if isinstance(one, str | int)]]
        )


def _methods(hook: object) -> list[str]:
    if inspect.isclass(hook):
        raise ConfigError(f"hooks takes objects, so give it {hook.__name__}() and not the class.")
    # A rule under a misspelt name would never be asked, and nothing would say so.
    for name in dir(hook):
        if name.startswith(("before_", "after_")) and name not in _HOOKS and callable(getattr(hook, name)):
            raise ConfigError(f"{type(hook).__name__}.{name} is no hook. {nearest(name, _HOOKS)}")
    if not (names := [name for name in _HOOKS if callable(getattr(hook, name, None))]):
        raise ConfigError(f"A hook needs one of the methods {', '.join(_HOOKS)}, and {hook!r} has none.")
    return names
