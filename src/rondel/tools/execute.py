"""Calls the user's code, and gives its result, exception or time-out as a value."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from rondel.common.threads import Threads
from rondel.core.files import Output
from rondel.core.waits.pauses import Deferred
from rondel.settings.tools.tool import ToolContext
from rondel.tools import exits
from rondel.tools.deps import Manager, PerCall, context_in, with_deps
from rondel.tools.results import is_async_only, is_small, read_on_loop, rendered

# Set by the worker for each run. It gives the context variables of the caller who awaits that run just now.
callers_variables: contextvars.ContextVar[Callable[[], contextvars.Context | None]] = contextvars.ContextVar(
    "callers_variables", default=lambda: None
)


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    error: BaseException
    had_files: bool = False


class TimedOut(NamedTuple):
    seconds: float
    had_files: bool = False


Ending = Returned | Raised | TimedOut
Render = Callable[[Any, Callable[[], bool]], Output]


class NotRendered(Exception):
    """The code ran to its end, but what it returned could not be made into text."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class Executor:
    def __init__(self, per_call: PerCall | None = None) -> None:
        self.threads = Threads()
        self._per_call = per_call
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self, call: Callable[[], Any], timeout: float, *, render: bool | Render = False
    ) -> asyncio.Future[Ending]:
        """The future is done within the time-out, even if the code ignores being cancelled.

        With `render`, the value that it returns is an `Output` that holds text. A function may make it.
        """
        loop = asyncio.get_running_loop()
        job = _Job(call, render, self.threads, loop.create_future())
        ending, value = job.ending, job.value
        if self._per_call and (ctx := context_in(call)):
            value = functools.partial(job.value_with_deps, self._per_call, ctx)
        task = loop.create_task(job.run(value), context=_variables())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        timer = loop.call_later(timeout, job.time_out, timeout)

        def stop(_: object) -> None:
            timer.cancel()
            task.cancel()

        ending.add_done_callback(stop)
        return ending

    async def close(self) -> None:
        """Gives cancelled tools a moment for their `finally` blocks."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        self.threads.close()


def _variables() -> contextvars.Context:
    variables = contextvars.copy_context()
    for variable, value in (callers_variables.get()() or {}).items():
        variables.run(variable.set, value)
    # Whatever the code starts, such as a runtime of its own, is no part of this run.
    variables.run(callers_variables.set, lambda: None)
    return variables


class _Job:
    def __init__(
        self, call: Callable[[], Any], render: bool | Render, threads: Threads, ending: asyncio.Future[Ending]
    ) -> None:
        self.ending = ending
        self._call = call
        self._render = rendered if render is True else render or None
        self._threads = threads
        self._rendering = False
        self._returned_files = False  # Its deps may yet fail to commit.
        self._failure: BaseException | None = None

    async def run(self, work: Callable[[], Awaitable[Any]]) -> None:
        try:
            value = await work()
        except GeneratorExit:
            raise
        # A tool that calls sys.exit, or lets a CancelledError of its own escape, has failed like any other.
        except BaseException as error:
            cause = error.exit if isinstance(error, exits.Exited) else error
            self._settle(Raised(NotRendered(cause) if self._rendering else cause, self._had_files()))
        else:
            self._settle(Returned(value))

    def time_out(self, seconds: float) -> None:
        late = NotRendered(TimeoutError(f"it was still being read after {seconds:g} seconds"))
        had_files = self._had_files()
        self._settle(Raised(late, had_files) if self._rendering else TimedOut(seconds, had_files))

    async def value(self) -> Any:
        is_async = inspect.iscoroutinefunction(self._call)
        return await self._completed(
            self._call() if is_async else await self._threads.run(self._call_blocking)
        )

    async def value_with_deps(self, per_call: PerCall, ctx: ToolContext) -> Any:
        """A session may belong to the thread that opened it, so sync code has one thread for it all."""
        loop, value = asyncio.get_running_loop(), None

        def on_a_thread() -> Manager | None:
            nonlocal value
            if isinstance(manager := per_call.manager(ctx), contextlib.AbstractAsyncContextManager):
                return manager
            with manager as deps, self._using(deps):
                value = self._call_blocking()
                if inspect.isawaitable(value) or is_async_only(value):
                    value = asyncio.run_coroutine_threadsafe(self._completed(value), loop).result()
            return None

        is_async = inspect.iscoroutinefunction(self._call)
        manager = per_call.manager(ctx) if is_async else await self._threads.run(on_a_thread)
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            async with manager as deps:
                with self._using(deps):
                    value = await self.value()
        elif manager is not None:
            with manager as deps, self._using(deps):
                value = await self.value()
        if self._failure:
            raise self._failure
        return value

    @contextlib.contextmanager
    def _using(self, deps: Any) -> Iterator[None]:
        """A scope cannot swallow the code's failure. Nor does it roll back for an unreadable result."""
        self._call = with_deps(self._call, deps)
        try:
            yield
        except BaseException as error:
            self._failure = NotRendered(error) if self._rendering else error
            if not self._rendering:
                raise
        finally:
            self._rendering = False  # A commit that fails is the call's own failure.

    async def _completed(self, value: Any) -> Any:
        if inspect.isawaitable(value):
            exits.contain()
            value = await value
        if self._rendering or not self._render:
            return value
        self._rendering = True
        if is_small(value):
            return self._rendered(value)
        exits.contain()
        value = await read_on_loop(value)
        return await self._threads.run(lambda: self._rendered(value))

    def _call_blocking(self) -> Any:
        """A cursor or a lazy query may belong to the thread that made it, so that thread renders it."""
        value = self._call()
        if not self._render or inspect.isawaitable(value) or is_async_only(value):
            return value
        self._rendering = True
        return self._rendered(value)

    def _rendered(self, value: Any) -> Any:
        ctx = context_in(self._call)
        if isinstance(value, Deferred):
            output = Output(value)
        else:
            output = (self._render or rendered)(value, lambda: not self.ending.done())
        self._returned_files = bool(output.files)
        return output._replace(files=[*ctx.attached, *output.files]) if ctx and ctx.attached else output

    def _had_files(self) -> bool:
        ctx = context_in(self._call)
        return self._returned_files or bool(ctx and ctx.attached)

    def _settle(self, how: Ending) -> None:
        if not self.ending.done():
            self.ending.set_result(how)
