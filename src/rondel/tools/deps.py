"""The application's own object, which tools get as `ctx.deps`."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets
from rondel.tools.results import describe_error


class Opener(NamedTuple):
    """Marks deps that are to be opened, as those named in rondel.toml are."""

    target: Callable[[], Any] | contextlib.AbstractAsyncContextManager[Any]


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
