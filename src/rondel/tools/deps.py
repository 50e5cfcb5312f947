"""The application's own object, which tools get as `ctx.deps`: one for the runtime, or one for each call."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets
from rondel.settings.tools.tool import ToolContext
from rondel.tools.results import describe_error

_NO_SCOPE = "deps_per_call must be a function that yields once, or that gives a context manager."


class Opener(NamedTuple):
    """Marks deps that are to be opened, as those named in rondel.toml are."""

    target: Callable[[], Any] | contextlib.AbstractAsyncContextManager[Any]


Manager = contextlib.AbstractContextManager[Any] | contextlib.AbstractAsyncContextManager[Any]


class PerCall:
    """What `deps_per_call` opens around each call of a user's code that takes `ctx`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise ConfigError(_NO_SCOPE)
        if inspect.isasyncgenfunction(function):
            function = contextlib.asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            function = contextlib.contextmanager(function)
        self._function = function
        try:
            inspect.signature(function).bind()
            self._takes_ctx = False
        except TypeError:
            self._takes_ctx = True

    def manager(self, ctx: ToolContext) -> Manager:
        manager = self._function(ctx) if self._takes_ctx else self._function()
        if not isinstance(
            manager, contextlib.AbstractContextManager | contextlib.AbstractAsyncContextManager
        ):
            raise ConfigError(_NO_SCOPE)
        return manager


def context_in(call: Callable[[], Any]) -> ToolContext | None:
    for given in (*call.args, *call.keywords.values()) if isinstance(call, functools.partial) else ():
        if isinstance(given, ToolContext):
            return given
    return None


def with_deps(call: Callable[[], Any], deps: Any) -> Callable[[], Any]:
    """The same call, whose `ctx` has these deps."""
    assert isinstance(call, functools.partial)

    def swapped(one: Any) -> Any:
        return dataclasses.replace(one, deps=deps) if isinstance(one, ToolContext) else one

    named = {name: swapped(one) for name, one in call.keywords.items()}
    return functools.partial(call.func, *map(swapped, call.args), **named)


@contextlib.asynccontextmanager
async def opened(deps: Any, secrets: Secrets) -> AsyncIterator[Any]:
    """Any other object is handed over as it is, even one that is a context manager, as most pools are."""
    if inspect.isfunction(deps) and inspect.isasyncgenfunction(inspect.unwrap(deps)):
        deps = Opener(deps)
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(deps, Opener):
            try:
                deps = await _enter(stack, deps.target)
            except Exception as error:
                raise ConfigError(
                    f"deps could not be opened: {secrets.redact(describe_error(error))}"
                ) from None
        yield deps


async def _enter(stack: contextlib.AsyncExitStack, target: Any) -> Any:
    if inspect.isasyncgenfunction(target):
        target = contextlib.asynccontextmanager(target)
    if inspect.isclass(target) or not isinstance(target, contextlib.AbstractAsyncContextManager):
        target = target()
    if not isinstance(target, contextlib.AbstractAsyncContextManager):
        if inspect.iscoroutine(target):
            target.close()
        raise TypeError("it must be an async context manager, or a function that gives one")
    return await stack.enter_async_context(target)
