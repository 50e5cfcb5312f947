"""A small process that kills its parent, if that is still there too long after a SIGTERM.

No thread of the parent's can do so while a C call keeps the interpreter's lock, as a slow regex does.
Standard input carries the number of each signal that the parent gets, and closes when it has stopped.
"""

import os
import signal
import sys
import threading


def _kill(parent: int) -> None:
    if os.getppid() == parent:  # Its number may be another process's by now.
        os.kill(parent, signal.SIGKILL)


def main(parent: int, seconds: float) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to every process.
    while signal.SIGTERM not in (numbers := os.read(0, 64)):
        if not numbers:
            return
    timer = threading.Timer(seconds, _kill, [parent])
    timer.daemon = True
    timer.start()
    os.write(1, b"!")  # The parent starts a deadline of its own, which is a little shorter.
    while os.read(0, 64):
        pass


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
