"""Kills a worker at a journal write. Workers are forked, to spare the imports."""

import asyncio
import os
import runpy
import signal
import sys
import traceback
from unittest import mock

from rondel.store.database import Database

SECONDS_TO_OPEN = 20


def is_killed(work, write, moment):
    """Runs the coroutine function `work` in a child, which ends by itself if it makes no such write."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == -signal.SIGALRM:
            return is_killed(work, write, moment)
        assert code in (0, -9)
        return code != 0
    try:
        sys.argv[1:] = [str(write), moment]
        _give_up_unless_it_opens()
        with mock.patch("rondel.cli.main", lambda: asyncio.run(work())):
            runpy.run_module("helpers.dies")
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def _give_up_unless_it_opens():
    """A thread that was ending at the fork may have left a lock of OpenSSL's held, which libpq waits for.

    Such a child has written nothing, so another can take its place.
    """
    real = Database.__init__

    def opened(*given, **options):
        real(*given, **options)
        signal.alarm(0)

    Database.__init__ = opened
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS_TO_OPEN)
