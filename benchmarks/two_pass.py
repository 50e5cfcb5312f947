"""CPU per durable two-pass run, beside the floor. docs/performance.md has the method.

scripts/uv run benchmarks/two_pass.py
"""

import argparse
import asyncio
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
INSTRUCTIONS = "You tell people the weather."
WARM_UP = 50
TARGET = 2.5


async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


@contextlib.asynccontextmanager
async def rondel(url, path, weather, instructions):
    from rondel import Agent, Budget, Model, Runtime

    model = Model("openai-chat:scripted", base_url=url, price={"input": 2, "output": 10})
    agent = Agent("weather", model=model, instructions=instructions, tools=[weather], budget=Budget(usd=1))
    async with Runtime([agent], db=path) as runtime:

        async def run(question):
            return (await runtime.run(agent, question)).result()

        yield run


async def measure(name, url, runs, at_once):
    """The CPU of this whole process, all its threads and the kernel's share, in ms a run."""
    import floor

    async def several(count):
        for _ in range(count):
            if (answer := await run("What is the weather in Lima?")) != "It is sunny in Lima.":
                sys.exit(f"{name} gave a wrong answer: {answer!r}")

    contender = {"floor": floor.contender, "rondel": rondel}[name]
    # Not the system's temporary folder, which is often in memory and never syncs.
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        async with contender(url, Path(folder, "bench.db"), weather, INSTRUCTIONS) as run:
            await several(WARM_UP)
            each = max(1, runs // at_once)
            start = time.process_time()
            await asyncio.gather(*(several(each) for _ in range(at_once)))
            return (time.process_time() - start) * 1000 / (each * at_once)


def compare(url, runs, at_once, repeats):
    figures = {"floor": [], "rondel": []}
    for _ in range(repeats):
        for name, values in figures.items():
            command = [sys.executable, __file__, f"--runs={runs}", "--measure", name, url, str(at_once)]
            values.append(float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    floor, ours = (statistics.median(values) for values in figures.values())
    cells = [f"{statistics.median(one):.2f} ({min(one):.2f}-{max(one):.2f})" for one in figures.values()]
    verdict = "within" if ours <= TARGET * floor else "MISSES"
    print(f"{at_once:>7}  {cells[0]:<20}{cells[1]:<20}{ours / floor:.2f}x, {verdict} {TARGET}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--at-once", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        name, url, at_once = options.measure
        print(asyncio.run(measure(name, url, options.runs, int(at_once))))
        return

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "server.py"], **pipes) as server:
        url = server.stdout.readline().strip()
        print(
            f"CPU ms per two-pass run: median (range) of {options.repeats} processes of {options.runs} runs"
        )
        print(f"{'at once':>7}  {'floor':<20}{'rondel':<20}ratio")
        for at_once in options.at_once:
            compare(url, options.runs, at_once, options.repeats)


if __name__ == "__main__":
    main()
