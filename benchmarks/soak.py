"""What `rondel serve` holds after minutes of turns, how late its loop gets, and its CPU when idle.

scripts/uv run benchmarks/soak.py [--minutes 10] [--rate 10]

The turns are turn.py's. After each minute they pause, so that each line shows the server
at rest. It needs Linux.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

from turn_parts import HERE, cpu_seconds, project

PEOPLE = [f"person {n}" for n in range(200)]
IDLE_SECONDS = 30


def held(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    resident, threads = (int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
    opened = [one.readlink().name for one in Path(f"/proc/{pid}/fd").iterdir()]
    sockets = sum(name.startswith("socket:") for name in opened)
    return round(resident * 1024 / 1e6), threads, len(opened) - sockets, sockets


async def main(minutes, rate):
    async with project() as shop:
        await shop.fill(PEOPLE, 1_000, 20_000)
        async with shop.served(f'deps = "{HERE / "soak_watch.py"}:watch"') as server:
            print("minute      MB threads   files sockets   tasks   loop late, ms: 99th percentile, worst")
            for minute in range(1, minutes + 1):
                began = time.time()
                await shop.turns([*islice(cycle(PEOPLE), 60 * rate)], rate)
                await shop.written_back()
                await asyncio.sleep(2)
                notes = [json.loads(line) for line in (shop.folder / "watch.jsonl").read_text().splitlines()]
                late = [one for note in notes if note["at"] > began + 1 for one in note["late"]]
                counts = "".join(f"{one:>8}" for one in (*held(server.pid), notes[-1]["tasks"]))
                print(
                    f"{minute:>6}{counts}{statistics.quantiles(late, n=100)[-1]:>20.0f}{max(late):>8.0f}",
                    flush=True,
                )
        async with shop.served() as server:
            await shop.turn(PEOPLE[0])
            await shop.written_back()
            before = cpu_seconds(server.pid)
            await asyncio.sleep(IDLE_SECONDS)
            print(
                f"Idle: {(cpu_seconds(server.pid) - before) / IDLE_SECONDS:.2%} of a core (target: under 1%)"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--rate", type=int, default=10, help="turns a second")
    options = parser.parse_args()
    asyncio.run(main(options.minutes, options.rate))
