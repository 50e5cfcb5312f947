"""Kills a worker at a journal write. Workers are forked, to spare the imports."""

import asyncio
import os
import runpy
import sys
import traceback
from unittest import mock


def is_killed(work, write, moment):
    """Runs the coroutine function `work` in a child, which ends by itself if it makes no such write."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -9)
        return code != 0
    try:
        sys.argv[1:] = [str(write), moment]
        with mock.patch("rondel.cli.main", lambda: asyncio.run(work())):
            runpy.run_module("helpers.dies")
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)
