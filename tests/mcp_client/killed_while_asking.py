"""`python -m mcp_client.killed_while_asking DB FOLDER before|after` kills a worker at each journal write of
a run that waits for a question, and prints how each run ended.
"""

import functools
import itertools
import json
import sys
from pathlib import Path

import rondel.mcp.hub  # noqa: F401
from rondel import Client, Runtime

from .rig import Odd, obeying
from helpers.forked import is_killed

DB, FOLDER, MOMENT = sys.argv[1:]
ODD = Odd(Path(FOLDER)).plan(modern=True)


async def work(id):
    async with Runtime([obeying(ODD.mcp())], db=DB, lease_seconds=1) as runtime:
        while (run := await runtime.wait(id)).status == "waiting":
            for question in run.questions:
                await runtime.answer(question.id, "work")


for write in itertools.count(1):
    id, effects = Client(DB).submit("a", "odd__ask").id, len(ODD.seen("effects"))
    if killed := is_killed(functools.partial(work, id), write, MOMENT):
        assert not is_killed(functools.partial(work, id), 0, MOMENT)
    run = Client(DB).get(id)
    print(json.dumps([run.status, run.output, len(ODD.seen("effects")) - effects]), flush=True)
    if not killed:
        break
