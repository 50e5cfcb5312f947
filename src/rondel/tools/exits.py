"""Keeps `sys.exit` in a task that a tool has started from ending the process.

asyncio lets SystemExit and KeyboardInterrupt out of any task, which stops the event loop before whoever
awaits the task hears of it. `gather`, `wait_for` and task groups all make tasks.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any

_in_a_tool = contextvars.ContextVar("in_a_tool", default=False)


class Exited(Exception):
    """What such a task raises instead."""

    def __init__(self, exit: BaseException) -> None:
        super().__init__(f"a task of the tool raised {exit!r}")
        self.exit = exit


def contain() -> None:
    """From now on, for the tasks that the current task starts, and for theirs."""
    _in_a_tool.set(True)
    loop = asyncio.get_running_loop()
    # The factory stays, because a tool's task may outlive its call and start others.
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


class _TaskFactory:
    """Every other task is made as the application would have made it."""

    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if not (_in_a_tool.get() and asyncio.iscoroutine(work)):
            return self._task(loop, work, options)
        task = self._task(loop, _contained(work), options)
        # A task that is cancelled before its first step never awaits the work, which Python would warn of.
        task.add_done_callback(lambda _: work.close())
        return task

    def _task(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> Any:
        if self._earlier:
            return self._earlier(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


async def _contained(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as exit:
        raise Exited(exit) from exit
