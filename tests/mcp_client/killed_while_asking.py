"""`python -m mcp_client.killed_while_asking DB FOLDER before|after` kills a worker at each journal write of
a run that waits for a question, and prints how each run ended. Workers are forked, to spare the imports.
"""

import asyncio
import itertools
import json
import os
import runpy
import sys
from pathlib import Path
from unittest import mock

import rondel.mcp.hub  # noqa: F401
from rondel import Client, Runtime

from .rig import Odd, obeying

DB, FOLDER, MOMENT = sys.argv[1:]
ODD = Odd(Path(FOLDER)).plan(modern=True)


async def work(id):
    async with Runtime([obeying(ODD.mcp())], db=DB, lease_seconds=1) as runtime:
        while (run := await runtime.wait(id)).status == "waiting":
            for question in run.questions:
                await runtime.answer(question.id, "work")


def is_killed(id, write):
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -9)
        return code != 0
    try:
        sys.argv[1:] = [str(write), MOMENT]
        with mock.patch("rondel.cli.main", lambda: asyncio.run(work(id))):
            runpy.run_module("helpers.dies")
        os._exit(0)
    finally:
        os._exit(1)


for write in itertools.count(1):
    id, effects = Client(DB).submit("a", "odd__ask").id, len(ODD.seen("effects"))
    if killed := is_killed(id, write):
        assert not is_killed(id, 0)
    run = Client(DB).get(id)
    print(json.dumps([run.status, run.output, len(ODD.seen("effects")) - effects]), flush=True)
    if not killed:
        break
