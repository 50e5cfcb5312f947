"""A tool sees the context variables of the caller who awaits its run, and nobody else's."""

import asyncio
import contextvars

import pytest

from rondel import Agent, Runtime, tool
from rondel.testing import ScriptedModel, call

from helpers.running import until

who = contextvars.ContextVar("who", default="nobody")


def peeker(seen, runs=1, is_async=False):
    def peek() -> None:
        seen.append(who.get())

    async def peek_later() -> None:
        peek()

    model = ScriptedModel([call("peek"), "Done."] * runs)
    return Agent("a", model=model, tools=[tool(peek_later if is_async else peek, name="peek")])


@pytest.mark.parametrize("is_async", [False, True])
async def test_runs_that_queue_each_see_their_own_caller(is_async):
    seen = []

    async def run(name):
        who.set(name)
        await rondel.run("a", "Go", thread="t")

    async def stream(name):
        who.set(name)
        return [event async for event in rondel.stream("a", "Go", thread="t")]

    async def submit(name):
        who.set(name)
        await rondel.wait((await rondel.submit("a", "Go", thread="t")).id)

    async with Runtime([peeker(seen, 4, is_async)], db=":memory:") as rondel:
        await asyncio.gather(run("ana"), submit("bob"), stream("cy"), run("di"))
    assert seen == ["ana", "nobody", "cy", "di"]


async def test_run_sync_in_a_running_loop_reaches_sub_agents():
    seen = []
    who.set("ana")
    Agent("top", model=ScriptedModel([call("a", input="Go"), "Done."]), tools=[peeker(seen)]).run_sync("Go")
    assert seen == ["ana"]


async def test_run_sync_lends_nothing_to_an_earlier_run_on_its_thread(db):
    seen = []
    agent = peeker(seen, 2)
    async with Runtime([agent], db=db, worker=False) as rondel:
        await rondel.submit(agent, "First", thread="t")
    who.set("ana")
    agent.run_sync("Second", thread="t", db=db)
    assert seen == ["nobody", "ana"]


async def test_a_caller_who_has_left_is_seen_no_more():
    seen, release = [], asyncio.Event()

    async def peek(n: int) -> None:
        seen.append(who.get())
        await release.wait()

    agent = Agent("a", model=ScriptedModel([call("peek", n=1), call("peek", n=2), "Done."]), tools=[peek])
    async with Runtime([agent], db=":memory:") as rondel:
        who.set("ana")
        caller = asyncio.create_task(rondel.run(agent, "Go"))
        await until(lambda: seen)
        caller.cancel()
        await asyncio.wait([caller])
        release.set()
        await rondel.idle()
    assert seen == ["ana", "nobody"]
