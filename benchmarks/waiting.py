"""Shows that waiting runs hold no tasks and do not slow a new run: `python benchmarks/waiting.py [COUNT]`."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rondel import Agent, Deferred, Runtime, ToolContext, tool, workflow
from rondel.builtin import Ask
from rondel.testing import ScriptedModel, call

ROUNDS, RUNS = 9, 100


@tool(approval=True)
async def refund(amount: int) -> str:
    return "Paid."


async def render(ctx: ToolContext) -> Deferred:
    return Deferred()


@workflow
async def nap(flow, input):
    await flow.sleep(3600)


def agent(waiting):
    """Its first runs wait, for an approval, a result or an answer in turn. The rest answer."""
    waits = [call("refund", amount=5), call("render"), call("ask_user", question="Which?")]
    return Agent(
        "a",
        model=ScriptedModel((waits * waiting)[:waiting] + ["Done."] * ROUNDS * RUNS),
        tools=[refund, render, Ask()],
    )


async def cost(rondel):
    """Milliseconds of CPU, and of the clock, for one new run."""
    cpu, clock = time.process_time(), time.perf_counter()
    for _ in range(RUNS):
        assert (await rondel.run("a", "Hello")).output == "Done."
    return (time.process_time() - cpu) * 1000 / RUNS, (time.perf_counter() - clock) * 1000 / RUNS


async def main(count, folder):
    names = ["nap" if n % 4 == 3 else "a" for n in range(count)]
    async with (
        Runtime([agent(0), nap], db=folder / "empty.db") as empty,
        Runtime([agent(names.count("a")), nap], db=folder / "full.db") as full,
    ):
        await full.idle()
        tasks = len(asyncio.all_tasks())
        for start in range(0, count, 200):
            runs = [full.run(names[n], "Refund", user=f"u{n}") for n in range(start, min(count, start + 200))]
            assert {run.status for run in await asyncio.gather(*runs)} == {"waiting"}
        await full.idle()
        print(f"Tasks: {tasks} with no waiting run, {len(asyncio.all_tasks())} with {count:,}")
        rounds = [(await cost(empty), await cost(full)) for _ in range(ROUNDS)]
    for place, measure in enumerate(("CPU", "Clock")):
        without, beside = (statistics.median(one[side][place] for one in rounds) for side in (0, 1))
        print(
            f"{measure} per new run: {without:.2f} ms, and {beside:.2f} beside them: {beside / without:.2f}x"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000, Path(temporary)))
