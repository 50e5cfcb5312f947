"""Runs inside the soaked server, as its `deps`. It notes the tasks, and how late the loop was."""

import asyncio
import contextlib
import json
import time
from pathlib import Path

TICK = 0.01


async def note():
    with Path("watch.jsonl").open("w", buffering=1) as notes:
        while True:
            late = []
            for _ in range(100):
                began = time.perf_counter()
                await asyncio.sleep(TICK)
                late.append(round(1000 * (time.perf_counter() - began - TICK), 1))
            print(
                json.dumps({"at": time.time(), "tasks": len(asyncio.all_tasks()), "late": late}), file=notes
            )


@contextlib.asynccontextmanager
async def watch():
    noting = asyncio.create_task(note())
    yield
    noting.cancel()
