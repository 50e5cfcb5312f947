"""A program that runs one command, watches its limits, and leaves none of its processes behind.

It outlives a killed worker just long enough to end them. The plan is one line on standard input, and
anything further there, or the end of it, means stop. It imports nothing of Rondel's, to start quickly.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_WATCH_SECONDS = 0.2


def main() -> None:
    worker, plan = os.getppid(), json.loads(sys.stdin.buffer.readline())
    for descriptor in (plan["report"], *plan["hold"]):
        os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        # Orphans come here and not to init, so a process cannot slip away by forking twice.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    if not (child := os.fork()):
        try:
            _become(plan["argv"], plan["env"], plan["cwd"], plan["memory"])
        except OSError as error:
            print(f"The command could not start: {error.strerror}.", file=sys.stderr, flush=True)
        finally:
            os._exit(126)

    code, stopped = None, None
    deadline, look = time.monotonic() + plan["seconds"], time.monotonic() + _WATCH_SECONDS
    try:
        while not stopped and (code := _reap(child)) is None:
            ready = select.select([0, woken], [], [], max(0, min(look, deadline) - time.monotonic()))[0]
            signals = set(os.read(woken, 4096)) if woken in ready else set()
            if 0 in ready or signals - {signal.SIGCHLD} or os.getppid() != worker:
                stopped = "interrupted"
            elif time.monotonic() >= deadline:
                stopped = "time"
            elif time.monotonic() >= look:
                stopped = _excess(plan["memory"], plan["processes"])
                look = time.monotonic() + _WATCH_SECONDS
    finally:
        _end_all(child)
    with contextlib.suppress(BrokenPipeError):
        os.write(plan["report"], json.dumps([code, stopped]).encode())


def _become(argv: list[str], env: dict[str, str], cwd: str, memory: int) -> None:
    os.setsid()
    os.chdir(cwd)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    # A limit on address space would stop Node, Go and Java, which reserve far more than they use.
    for limit, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):  # The limit is lower already.
            resource.setrlimit(limit, (most, most))
    with contextlib.suppress(OSError):  # If the machine runs short, the command goes before the worker.
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
    os.execve(argv[0], argv, env)


def _reap(child: int) -> int | None:
    """Collects every process that has ended. Gives the exit code, as a shell would, if `child` is one."""
    code = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
    return code if code is None or code >= 0 else 128 - code


def _end_all(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):  # No child is left.
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in _descendants():
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.002)


def _excess(memory: int, processes: int) -> str | None:
    family = _descendants()
    if len(family) > processes:
        return "processes"
    # The quick figure counts a page once for each process that shares it, so the slow one confirms it.
    quick = {pid: _bytes(pid, "status", (b"RssAnon:", b"RssShmem:")) for pid in family}
    if sum(quick.values()) > memory:
        if sum(_bytes(pid, "smaps_rollup", (b"Pss:",)) or quick[pid] for pid in family) > memory:
            return "memory"
    return None


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        if name.isdigit() and (fields := _proc(int(name), "stat").rpartition(b")")[2].split()):
            children.setdefault(int(fields[1]), []).append(int(name))
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, [])
    return family[1:]


def _bytes(pid: int, file: str, labels: tuple[bytes, ...]) -> int:
    lines = _proc(pid, file).split(b"\n")
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(labels))


def _proc(pid: int, file: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{file}", "rb") as facts:  # noqa: PTH123 (pathlib is slow to import)
            return facts.read()
    except OSError:
        return b""


if __name__ == "__main__":
    main()
