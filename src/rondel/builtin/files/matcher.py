"""A program that matches a pattern against the files that it is fed.

A regular expression can run for years while it holds the interpreter, and only a process can be stopped.
It imports nothing of Rondel's, so that it starts quickly.
"""

import contextlib
import json
import re
import resource
import signal
import sys

_MEMORY_BYTES = 1_000_000_000
_LINE_CHARS = 200


def main() -> None:
    pattern, literal, ignore_case, most, seconds = json.loads(sys.stdin.readline())
    # The alarm ends this process even if the worker has gone.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        search = re.compile(re.escape(pattern) if literal else pattern, re.I if ignore_case else 0).search
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        print(json.dumps({"error": str(error)}))
        return
    for path, text in map(json.loads, sys.stdin):
        for number, line in enumerate(text.removesuffix("\n").split("\n") if text else (), 1):
            if found := search(line):
                start = max(0, min(found.start() - _LINE_CHARS // 4, len(line) - _LINE_CHARS))
                match = {"path": path, "line": number, "text": line[start : start + _LINE_CHARS]}
                print(json.dumps(match), flush=True)
                if not (most := most - 1):
                    return


if __name__ == "__main__":
    main()
