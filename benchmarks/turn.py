"""A whole turn over HTTP, to its first visible token. docs/performance.md has the method and the figures.

scripts/uv run benchmarks/turn.py [--times 10] [--rate 10]

It needs 0.7 GB of disk, and ten times that with --times 10.
"""

import argparse
import asyncio
import json
import statistics

from turn_parts import FIRST_TOKEN, REWRITE, project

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


async def main(times, rate, seconds):
    people = [f"person {n}" for n in range(1 + 2 * ALONE + rate * seconds)]
    first, alone, again, crowd = (
        people[0],
        people[1 : ALONE + 1],
        people[ALONE + 1 : 2 * ALONE + 1],
        people[2 * ALONE + 1 :],
    )
    async with project() as shop:
        await shop.fill(people, 1_000 * times, 20_000 * times)
        # Another process gives everyone a history, so that the measured one has nobody cached.
        async with shop.served():
            shop.model.pace = 0
            for person in people:
                await shop.turn(person)
                await shop.turn(person)
            await shop.written_back()
        async with shop.served():
            await shop.turn(first)
            shop.model.pace, shop.model.unpacked = 1, 0
            print(f"{1_000 * times:,} memories each, {20_000 * times:,} passages")
            report("One at a time (target: median 1.06x)", turns := await shop.turns(alone, 0.6))
            report_stages(shop, turns)
            report(
                f"{rate} a second (target: 95th percentile 1.125x)",
                turns := await shop.turns(crowd, rate),
            )
            report_stages(shop, turns)
            await shop.written_back()
            report(
                "An immediate follow-up",
                turns := [[await shop.turn(one) for _ in range(2)][1] for one in again],
            )
            report_stages(shop, turns)
            await shop.written_back()
        [(runs,)] = shop.sql("SELECT count(*) FROM runs")
        [(learned,)] = shop.sql("SELECT count(*) FROM journal WHERE type = 'write_back.applied'")
        print(f"{learned} write-backs for {runs} turns. {shop.model.unpacked} packs lacked a kind of item.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=1, help="how many times the usual data")
    parser.add_argument("--rate", type=int, default=10, help="turns a second, under load")
    parser.add_argument("--seconds", type=int, default=20, help="of turns at that rate")
    options = parser.parse_args()
    asyncio.run(main(options.times, options.rate, options.seconds))
