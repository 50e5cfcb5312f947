"""A real process is killed at each journal write of a reminder's run, and another takes over."""

import signal
import sys
import time
from pathlib import Path

import pytest

from rondel import Runtime

from helpers.provider import calls
from helpers.running import is_sound, of_type, sql

pytestmark = [pytest.mark.slow, pytest.mark.store]

DIES = [sys.executable, str(Path(__file__).parents[1] / "helpers" / "dies.py")]
# The firing, the request, and the reply with the commit.
WRITES = 3


async def one_is_due(project, **when):
    project.provider.answer = lambda request: "Stretch!"
    project.write(top="lease_seconds = 0.3")
    async with Runtime.from_config(project.config, worker=False) as rondel:
        await rondel.schedule("a", "Stretch", user="ana", thread="t", **when)
    sql(project.db, "UPDATE reminders SET next_at = ?", int(time.time()) - 5)


@pytest.mark.parametrize(
    ("write", "moment", "repeats"),
    [
        *((write, moment, False) for write in range(1, WRITES + 1) for moment in ("before", "after")),
        *((1, moment, True) for moment in ("before", "after")),
    ],
)
async def test_a_reminder_comes_once_whichever_write_kills_its_worker(project, write, moment, repeats):
    await one_is_due(project, **{"cron": "0 0 29 2 *"} if repeats else {"at": "2031-05-17T09:00"})
    project.rondel(str(write), moment, "worker", "--until-idle", command=DIES, code=-signal.SIGKILL)
    async with Runtime.from_config(project.config) as rondel:
        await rondel.idle()
        assert [(run.status, run.output) for run in await rondel.runs()] == [("done", "Stretch!")]
        assert len(await rondel.schedules()) == repeats
    assert is_sound(project.db)


async def test_those_are_all_the_writes(project):
    await one_is_due(project, at="2031-05-17T09:00")
    project.rondel(str(WRITES + 1), "before", "worker", "--until-idle", command=DIES)
    assert sql(project.db, "SELECT status FROM runs") == [("done",)]


async def test_a_reminder_that_was_set_just_before_a_kill_is_not_set_again(project):
    asks = calls("set_reminder", text="Tea", in_minutes=60)
    project.provider.answer = lambda request: "Set." if request.results else asks
    project.write("tools = ['builtin:reminders']", top="lease_seconds = 0.3")
    # The submission, the request, the reply, and then the result.
    project.rondel("4", "before", "run", "Remind me", command=DIES, code=-signal.SIGKILL)
    async with Runtime.from_config(project.config) as rondel:
        await rondel.idle()
        [run] = await rondel.runs()
        [leg] = of_type(await rondel.journal(run.id), "leg.finished")
        assert (run.status, leg["outcome"], len(await rondel.schedules())) == ("done", "unknown", 1)
