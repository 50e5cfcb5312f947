"""Runs a workflow's function, and each branch of a `gather` in it, until all of them wait for a step."""

import asyncio
import contextlib
import inspect
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from rondel.common.errors import ConfigError
from rondel.tools.execute import Raised, Returned

_MOST_THROWS = 100
_OTHER_TASK = (
    "A workflow cannot use its flow from a task of its own, as asyncio.gather, create_task, wait_for and "
    "TaskGroup make, because those steps would have no fixed order. Use flow.gather."
)
_CANCELLED = (
    "A workflow cannot cancel a step, as asyncio.timeout does, because that would not happen again after a "
    "restart. Give the tool a timeout."
)

# Functions that catch everything and never end. Python would complain as it collected each.
_stubborn: deque[Coroutine[Any, Any, Any]] = deque(maxlen=1_000)


class Suspended(BaseException):
    """Unwinds a function whose run waits or has left this worker. No step that it then asks for runs."""


@dataclass(slots=True, eq=False)
class Branch:
    prefix: str
    calls: int = 0
    notes: int = 0  # Readings of the clock since its last call.
    chance: Any = None  # Its own generator of random numbers.
    parked: asyncio.Future[None] | None = None  # While it waits for a step or a `gather`.

    def next_place(self) -> str:
        self.calls, self.notes = self.calls + 1, 0
        return f"{self.prefix}{self.calls}"


class Branches:
    """Each branch is a task, so that whatever else the function awaits works as it does anywhere."""

    def __init__(self) -> None:
        self.ending: Returned | Raised | None = None  # The function's own.
        self.misuse: str | None = None  # It ends the run, whatever the function catches.
        self.on_move: Callable[[], None] = lambda: None
        self.gathering = 0  # How many branches wait for branches of their own.
        self._live: dict[asyncio.Task[Any] | None, Branch] = {}
        self._parked = self._moves = 0
        self._is_closed = False

    @property
    def count(self) -> int:
        return len(self._live)

    @property
    def are_busy(self) -> bool:
        """Whether some branch awaits something other than its flow."""
        return self._parked < len(self._live)

    @property
    def current(self) -> Branch:
        with contextlib.suppress(RuntimeError):  # On another thread there is no loop.
            if branch := self._live.get(asyncio.current_task()):
                return branch
        self.misuse = _OTHER_TASK
        self.on_move()
        raise ConfigError(_OTHER_TASK)

    def start(self, work: Awaitable[Any]) -> None:
        self._spawn(work, "", lambda ending: setattr(self, "ending", ending))

    async def settle(self) -> None:
        """Returns once no branch can go on by itself."""
        while self.are_busy:
            before = self._moves
            await asyncio.sleep(0)
            if self._moves == before:
                return

    async def park(self, branch: Branch) -> None:
        """Until `wake`. Even a function that is being unwound must wait, or a loop in it could spin."""
        branch.parked = asyncio.get_running_loop().create_future()
        self._parked += 1
        await branch.parked

    def wake(self, branch: Branch) -> None:
        assert branch.parked
        self._parked -= 1
        if not branch.parked.done():
            branch.parked.set_result(None)
        branch.parked = None

    async def gather(self, works: Sequence[Awaitable[Any]]) -> list[Any]:
        """Each one's `Returned` or `Raised`, once all have ended."""
        parent, endings, left = self.current, list[Any]([None] * len(works)), len(works)
        place = parent.next_place()

        def ended(number: int, ending: Returned | Raised) -> None:
            nonlocal left
            endings[number], left = ending, left - 1
            if not left:
                self.gathering -= 1
                self.wake(parent)

        if self._is_closed:
            close_all(works)
            await self.park(parent)
        for number, work in enumerate(works):
            self._spawn(work, f"{place}.{number + 1}.", types.MethodType(ended, number))
        if works:
            self.gathering += 1
            await self.park(parent)
        return endings

    async def close(self) -> None:
        self._is_closed = True
        tasks = [task for task in self._live if task]
        for task in reversed(tasks):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _spawn(self, work: Awaitable[Any], prefix: str, ended: Callable[[Returned | Raised], None]) -> None:
        async def run() -> None:
            ending = await self._watched(_awaiting(work), branch)
            del self._live[task]
            if ending and not self._is_closed:
                ended(ending)

        branch, task = Branch(prefix), asyncio.create_task(run())
        # A task that is cancelled before it begins never awaits the work, which Python would warn of.
        task.add_done_callback(lambda _: close_all([work]))
        self._live[task] = branch

    @types.coroutine
    def _watched(
        self, work: Coroutine[Any, Any, Any], branch: Branch
    ) -> Generator[Any, None, Returned | Raised | None]:
        """Passes on all that the work awaits, as `await` does, but can leave it whatever it catches."""
        error: BaseException | None = None
        while not self._is_closed:
            try:
                awaited = work.throw(error) if error else work.send(None)
            except StopIteration as stop:
                return Returned(stop.value)
            except BaseException as raised:
                return Raised(raised)
            finally:
                self._moves += 1
                self.on_move()
            try:
                error = None
                yield awaited
            except asyncio.CancelledError as cancelled:
                error = cancelled
                if branch.parked and not self._is_closed:
                    self.misuse = _CANCELLED
                    self.on_move()
                    break
        _unwind(work)
        return None


async def _awaiting(work: Awaitable[Any]) -> Any:
    return await work


def _unwind(work: Coroutine[Any, Any, Any]) -> None:
    for _ in range(_MOST_THROWS):
        try:
            work.throw(Suspended())
        except BaseException:
            return
    _stubborn.append(work)


def close_all(works: Sequence[object]) -> None:
    for work in works:
        if inspect.iscoroutine(work) and inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
            work.close()
