"""A whole turn over HTTP, to its first visible token. docs/performance.md has the method and the figures.

scripts/uv run benchmarks/turn.py
scripts/uv run benchmarks/turn.py --times 10 --rate 0

The first run of each builds its data and keeps it in --data. Every run works on a copy. It needs Linux, and
4 GB of disk.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
from pathlib import Path

from turn_parts import FIRST_TOKEN, HERE, REWRITE, cpu_seconds, project

MODELS = REWRITE + FIRST_TOKEN
ALONE = 20


def report(label, turns):
    seconds = [first for first, _ in turns]
    middle, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    stale = sum("stale_memory" in run["flags"] for _, run in turns)
    print(
        f"{label}: median {middle * 1000:.0f} ms ({middle / MODELS:.3f}x), "
        f"95th percentile {high * 1000:.0f} ms ({high / MODELS:.3f}x), of {len(turns)} turns; {stale} stale"
    )


def stages(shop, first, run):
    """Milliseconds beyond the model's own pauses, from the run's journal."""
    found = shop.sql("SELECT type, at, data FROM journal JOIN runs ON run = n WHERE id = ?", run["id"])
    at, data = ({row[0]: row[column] for row in found} for column in (1, 2))
    timed, replied = json.loads(data["turn.packed"])["seconds"], json.loads(data["model.replied"])
    seconds = {
        "store the message, guard in, history": at["run.started"] - at["run.queued"],
        "session": timed["session"],
        "rewrite, less the model's pause": timed["rewrite"] - REWRITE,
        "personal and general retrieval": max(timed["personal"], timed["general"]),
        "pack": timed["pack"],
        "context and breaker": at["model.requested"] - at["turn.packed"],
        "the call, less the model's pause": replied["first_token"] - FIRST_TOKEN,
    }
    seconds["HTTP, guard out and the rest"] = first - MODELS - sum(seconds.values())
    return {stage: 1000 * value for stage, value in seconds.items()}


def report_stages(shop, turns):
    each = [stages(shop, *turn) for turn in turns]
    for stage in each[0]:
        print(f"  {statistics.median(one[stage] for one in each):6.1f} ms  {stage}")


async def build(kept, people, times):
    """Everyone gets memories, and a history of two turns."""
    print(f"Building the data, once, in {kept}", flush=True)
    async with project() as shop:
        await shop.fill(people, 1_000 * times, 20_000 * times)
        async with shop.served():
            shop.model.pace = 0
            for person in people * 2:
                await shop.turn(person)
            await shop.written_back()
        # It gets its name only when it is whole.
        shutil.copytree(shop.folder, kept.with_suffix(".draft"), dirs_exist_ok=True).rename(kept)


async def measure(label, shop, server, work):
    before = cpu_seconds(server.pid)
    turns = await work
    await shop.written_back()
    report(label, turns)
    report_stages(shop, turns)
    spent = 1000 * (cpu_seconds(server.pid) - before) / len(turns)
    print(f"  {spent:6.1f} ms  of the server's CPU for each, with write-back", flush=True)


async def follow_ups(shop, people):
    """Only the second of each person's two turns is timed."""
    return [[await shop.turn(one) for _ in range(2)][1] for one in people]


async def main(times, rate, seconds, data):
    people = [f"person {n}" for n in range(1 + 2 * ALONE + rate * seconds)]
    first, alone, again, crowd = (
        people[0],
        people[1 : ALONE + 1],
        people[ALONE + 1 : 2 * ALONE + 1],
        people[2 * ALONE + 1 :],
    )
    if not (kept := data / f"{times}-times-{len(people)}-people").exists():
        await build(kept, people, times)
    async with project() as shop:
        shutil.copytree(kept, shop.folder, dirs_exist_ok=True)
        os.sync()  # Or the first commits would wait for the copy to reach the disk.
        shop.chance.seed(1)  # Other messages than those of the history.
        async with shop.served() as server:
            await shop.turn(first)
            await shop.written_back()
            print(f"{1_000 * times:,} memories each, {20_000 * times:,} passages")
            await measure("One at a time", shop, server, shop.turns(alone, 0.6))
            if crowd:
                await measure(f"{rate} a second", shop, server, shop.turns(crowd, rate))
            await measure("Two turns, of which the second", shop, server, follow_ups(shop, again))
        [(runs,)] = shop.sql("SELECT count(*) FROM runs")
        [(learned,)] = shop.sql("SELECT count(*) FROM journal WHERE type = 'write_back.applied'")
        print(f"{learned} write-backs for {runs} turns. {shop.model.unpacked} packs lacked a kind of item.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=1, help="how many times the usual data")
    parser.add_argument("--rate", type=int, default=20, help="turns a second, under load; 0 for no load")
    parser.add_argument("--seconds", type=int, default=20, help="of turns at that rate")
    parser.add_argument("--data", type=Path, default=HERE / ".turn_cache", help="where the data is kept")
    options = parser.parse_args()
    asyncio.run(main(options.times, options.rate, options.seconds, options.data))
