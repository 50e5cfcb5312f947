"""A tool that calls sys.exit has failed, in whichever task it does so."""

import argparse
import asyncio
import sys

import pytest

from rondel import Agent

from helpers.provider import calls
from helpers.running import outcomes, run_once


async def parse():
    argparse.ArgumentParser().parse_args(["--wrong"])


async def interrupt():
    raise KeyboardInterrupt


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work)
        group.create_task(asyncio.sleep(60))


WAYS = {
    "gather": lambda: asyncio.gather(parse(), asyncio.sleep(0)),
    "wait_for": lambda: asyncio.wait_for(parse(), 60),
    "group": lambda: in_a_group(parse()),
    "task": lambda: asyncio.create_task(parse()),
    "shield": lambda: asyncio.shield(parse()),
    "nested": lambda: asyncio.gather(in_a_group(asyncio.wait_for(parse(), 60))),
    "thread": lambda: asyncio.gather(asyncio.to_thread(sys.exit, 2)),
    "interrupt": lambda: asyncio.gather(interrupt()),
}


@pytest.mark.parametrize("way", WAYS)
async def test_an_exit_in_a_task_is_an_error_result(provider, way):
    async def work() -> str:
        await WAYS[way]()
        return "It went on."

    provider.play(calls("work"), "Sorry.")
    run, events = await run_once(Agent("a", model=provider.model(), tools=[work]))
    assert (run.output, outcomes(events)) == ("Sorry.", ["error"])
    assert ("KeyboardInterrupt" if way == "interrupt" else "SystemExit") in provider.requests[1].results[0]


async def test_a_task_that_outlives_its_tool_cannot_end_the_process_either(provider):
    later, tasks = asyncio.Event(), []

    async def linger():
        await later.wait()
        await asyncio.gather(parse())

    async def work() -> str:
        tasks.append(asyncio.create_task(linger()))
        asyncio.create_task(parse()).cancel()
        return "Started."

    provider.play(calls("work"), "Done.")
    assert (await run_once(Agent("a", model=provider.model(), tools=[work])))[0].output == "Done."
    later.set()
    with pytest.raises(Exception, match="SystemExit"):
        await tasks[0]


async def test_the_applications_own_tasks_are_made_as_before(provider):
    made = []

    def factory(loop, work, **options):
        made.append(work)
        return asyncio.Task(work, loop=loop, **options)

    async def work() -> str:
        return "Done."

    asyncio.get_running_loop().set_task_factory(factory)
    provider.play(calls("work"), "Done.")
    await run_once(Agent("a", model=provider.model(), tools=[work]))
    await asyncio.create_task(own := asyncio.sleep(0))
    assert made[-1] is own
