"""Child processes for work that a stranger's input can make slow or large.

They are started as plain programs. `multiprocessing` would run the user's script again in each of them.
"""

import atexit
import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from rondel.common.threads import Threads

T = TypeVar("T")
Caller = tuple[str | None, str | None]  # A tenant and a user.

# How many children work at once. The system shares the processors among them.
_FOR_A_USER, _FOR_A_TENANT, _IN_ALL = 1, 8, 12
_IDLE_SECONDS = 20
_WAITING_FACTOR = 10  # On a busy machine, a second of work can take this many.
_VARIABLES = ("PYTHON", "LD_LIBRARY_PATH", "DYLD_", "SYSTEMROOT")
# The package is made without running its __init__, which would import the whole runtime.
_PROGRAM = """import sys, importlib.util as util
sys.path[:] = sys.argv[1:]
sys.modules["rondel"] = util.module_from_spec(util.find_spec("rondel"))
from rondel.common.sharing.processes import serve
serve()"""


class OverLimit(Exception):
    """The work took too much time or memory.

    The message is a predicate, such as "takes more than 5 seconds".
    """


class _Child:
    def __init__(self, *, yielding: bool) -> None:
        self.yielding = yielding
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
            process_group=None if sys.platform == "win32" else 0,  # Ctrl-C is for the parent to handle.
        )
        if yielding and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, os.nice(0) + 10)
        # Priority alone lets a child finish its time slice first, so one core is kept free of them all.
        if sys.platform == "linux" and (cores := sorted(os.sched_getaffinity(0))[1:]):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self._process.pid, cores)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, function: Callable[[], Any], seconds: float, memory: int) -> tuple[Any, Exception | None]:
        assert self._process.stdin and self._process.stdout
        timer = _after(seconds * _WAITING_FACTOR, self.kill)
        try:
            pickle.dump((pickle.dumps(function), seconds, memory), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)  # type: ignore[no-any-return]
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
        finally:
            timer.cancel()
        if sys.platform != "win32" and status == -signal.SIGPROF:
            raise OverLimit(f"takes more than {seconds:,.0f} seconds")
        if status == -signal.SIGABRT:  # Compiled code aborts when it is refused memory.
            raise _too_large(memory)
        raise ChildProcessError(0, f"the process that was working on it ended with status {status}")

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(OSError), self._process:
            pass


class _Pool:
    def __init__(self) -> None:
        self.threads = Threads()
        self._lock = threading.Lock()
        self._shares: weakref.WeakValueDictionary[object, threading.Semaphore] = weakref.WeakValueDictionary()
        self._idle: dict[_Child, threading.Timer] = {}
        self._children: weakref.WeakSet[_Child] = weakref.WeakSet()

    @contextlib.contextmanager
    def turn(self, caller: Caller) -> Iterator[None]:
        """Waits for a place among the user's, then the tenant's, then everyone's.

        In that order, one user never has more than one job waiting in the shared lines.
        """
        with self._lock:
            user, tenant, everyone = (
                self._shares.setdefault(caller[:length], threading.Semaphore(most))
                for length, most in ((2, _FOR_A_USER), (1, _FOR_A_TENANT), (0, _IN_ALL))
            )
        with user, tenant, everyone:
            yield

    def take(self) -> _Child:
        """An idle child, or a new one.

        All but one run at a low priority, so that the parent's work comes first and a busy machine still
        makes progress.
        """
        with self._lock:
            yielding = any(c.alive and not c.yielding and c not in self._idle for c in self._children)
            for child in [child for child in self._idle if child.yielding == yielding]:
                self._idle.pop(child).cancel()
                if child.alive:
                    return child
                child.close()
            self._children.add(child := _Child(yielding=yielding))
            return child

    def give_back(self, child: _Child) -> None:
        with self._lock:
            self._idle[child] = _after(_IDLE_SECONDS, functools.partial(self._retire, child))

    def close(self) -> None:
        for child in list(self._children):
            child.kill()
            self._retire(child)

    def _retire(self, child: _Child) -> None:
        with self._lock:
            if self._idle.pop(child, None):
                child.close()


_pools: dict[int, _Pool] = {}


def _pool() -> _Pool:
    """By process, because a forked server must not share its parent's children."""
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())


atexit.register(lambda: _pool().close())


async def call(function: Callable[[], T], caller: Caller, *, seconds: float, memory: int) -> T:
    """Calls `function`, which must be picklable, in a child. Cancelling this ends the child.

    `seconds` is processor time. Raises OverLimit, OSError if the child is lost, or what `function` raised.
    """
    pool, cancelled, working = _pool(), threading.Event(), list[_Child]()

    def work() -> tuple[Any, Exception | None]:
        with pool.turn(caller):
            if cancelled.is_set():
                return None, None
            working.append(child := pool.take())
            try:
                outcome = (None, None) if cancelled.is_set() else child.ask(function, seconds, memory)
            except BaseException:
                child.close()
                raise
            working.clear()
            if cancelled.is_set() or isinstance(outcome[1], OverLimit):
                child.close()
            else:
                pool.give_back(child)
            return outcome

    try:
        value, error = await pool.threads.run(work)
    finally:
        cancelled.set()
        for child in working[:]:
            child.kill()
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


def _too_large(memory: int) -> OverLimit:
    return OverLimit(f"takes more than {memory // 1_000_000:,} MB of memory")


def serve() -> None:
    """The child's side."""
    jobs: queue.SimpleQueue[tuple[bytes, float, int]] = queue.SimpleQueue()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The parent has gone, perhaps in the middle of a job.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, seconds, memory = jobs.get()
        _limit(seconds, memory)
        try:
            answer = pickle.dumps((pickle.loads(function)(), None))
        except Exception as error:
            answer = pickle.dumps((None, _too_large(memory) if isinstance(error, MemoryError) else error))
        answers.write(answer)
        answers.flush()


def _limit(seconds: float, memory: int) -> None:
    if sys.platform != "win32":
        import resource

        # Left to its default, this signal ends the process even inside compiled code.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        with contextlib.suppress(ValueError, OSError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.getrlimit(resource.RLIMIT_DATA)[1]))
