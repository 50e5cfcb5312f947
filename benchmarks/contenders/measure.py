"""Measures one contender, in this process: measure.py NAME MODEL_URL DATABASE SECONDS [MEASURE...]

It prints a line of JSON for each measure, and the first as soon as it has its first answer. CPU is that of
the whole process, with all its threads and the kernel's share. A contender is a module `with_NAME` whose
`contender(url, path)` gives two functions of a question: `run` returns the answer, and `stream` yields it.
"""

import asyncio
import contextlib
import importlib
import json
import sqlite3
import sys
import time
from pathlib import Path

import script

NAME, URL, DATABASE, SECONDS, *WANTED = sys.argv[1:]
AT_ONCE = 200


def report(**figures):
    print(json.dumps(figures), flush=True)


def stored_kb():
    with contextlib.closing(sqlite3.connect(DATABASE)) as db:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size / 1000


def checked(run, *, rounds=1, tokens=5, delay=0):
    question, expected = script.question(rounds, tokens, delay), "".join(script.words(tokens))

    async def once():
        if (answer := await run(question)) != expected:
            sys.exit(f"{NAME} gave a wrong answer: {answer!r}")

    return once


async def repeated(once, *, at_once=1, least=1):
    """How many runs were done, their CPU seconds, and the seconds on the clock."""

    async def several():
        done = 0
        while done < least or time.perf_counter() - clock < float(SECONDS):
            await once()
            done += 1
        return done

    cpu, clock = time.process_time(), time.perf_counter()
    done = sum(await asyncio.gather(*(several() for _ in range(at_once))))
    return done, time.process_time() - cpu, time.perf_counter() - clock


async def two_pass(run, _):
    done, cpu, _ = await repeated(checked(run))
    report(two_pass=cpu * 1e3 / done)


async def passes(run, _, every=(10, 100)):
    for rounds in every:
        before = stored_kb()
        done, cpu, _ = await repeated(checked(run, rounds=rounds))
        report(
            **{
                f"pass_{rounds}": cpu * 1e3 / done / (rounds + 1),
                f"stored_{rounds}": (stored_kb() - before) / done,
            }
        )


async def long_run(run, _):
    await passes(run, None, [1000])


async def tokens(_, stream):
    async def joined(question):
        return "".join([piece async for piece in stream(question)])

    await (once := checked(joined, rounds=0, tokens=500))()
    done, cpu, _ = await repeated(once)
    report(token=cpu * 1e6 / done / 500)


async def crowd(run, _):
    await asyncio.gather(*(checked(run, delay=50)() for _ in range(AT_ONCE)))  # Opens the connections.
    done, cpu, clock = await repeated(checked(run, delay=50), at_once=AT_ONCE)
    report(throughput=done / clock, crowded=cpu * 1e3 / done)


async def main():
    async with importlib.import_module(f"with_{NAME}").contender(URL, DATABASE) as (run, stream):
        await checked(run)()
        status = Path("/proc/self/status").read_text()
        report(resident=int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6)
        for _ in range(20):
            await checked(run)()
        for measure in (two_pass, passes, long_run, tokens, crowd):
            if measure.__name__ in WANTED:
                await measure(run, stream)


asyncio.run(main())
