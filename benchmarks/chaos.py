"""Sends runs through three workers that are killed and frozen while PostgreSQL restarts, and checks them.

scripts/uv run --extra postgres benchmarks/chaos.py [--runs 5000] [--pgbouncer]
"""

import argparse
import asyncio
import contextlib
import itertools
import logging
import os
import random
import signal
import sys
import tempfile
import time
import zlib
from collections import Counter
from decimal import Decimal
from pathlib import Path

from fleet_checker import check
from fleet_parts import PRICE, child, database, line_from, load, pooled, postgres, provider

from rondel import Agent, Budget, Conflict, Model, Runtime, StoreError, tool

FAULTS = ("freeze", "restart", "kill")
LEASE = 2
CAP = Decimal("0.03")  # For one user. Every eighth has enough threads to reach it.
PASSES = 3
RUNS_OF_A_THREAD = 5
PATIENCE = 60  # With no run ending for this long, the rest count as lost.


def agent(url, folder):
    async def effect(line):
        await asyncio.sleep(0.02)
        with Path(folder, "effects").open("a") as effects:
            effects.write(line + "\n")
        await asyncio.sleep(0.02)
        return "Done."

    async def pay(ref: str) -> str:
        return await effect(f"pay {ref}")

    @tool(approval=True)
    async def refund(ref: str) -> str:
        return await effect(f"refund {ref}")

    model = Model("openai-chat:stand-in", base_url=url, price=PRICE, max_output_tokens=64)
    limits = {"budget": Budget(passes=PASSES), "spend": {"usd_per_user_per_day": CAP}}
    return Agent("till", model=model, tools=[pay, refund], **limits)


async def work(db, url, folder, slots):
    logging.basicConfig(filename=Path(folder, "log"), level=logging.WARNING)
    async with Runtime([agent(url, folder)], db=db, lease_seconds=LEASE, concurrency=int(slots)):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


def threads():
    for user in itertools.count():
        for thread in range(2 if user % 8 else 8):
            yield f"t{user % 3}", f"u{user}", f"u{user}-t{thread}"


async def persistently(call, *arguments, **options):
    while True:
        try:
            return await call(*arguments, **options)
        except StoreError:
            await asyncio.sleep(0.1)


class Chaos:
    def __init__(self, server, db, client, start_worker):
        self.server, self.db, self.client, self.start_worker = server, db, client, start_worker
        self.workers, self.starting = [], []
        self.accepted, self.faults = {}, Counter()
        self.random = random.Random(0)

    async def add_worker(self):
        process = await self.start_worker()
        await line_from(process)
        self.workers.append(process)

    async def send(self, tenant, user, thread):
        for place in range(RUNS_OF_A_THREAD):
            ref = f"{thread}-{place}"
            message = f"{'pay' if zlib.crc32(ref.encode()) % 5 else 'refund'} {ref}"
            who = {"tenant": tenant, "user": user, "thread": thread, "key": ref}
            self.accepted[ref] = (await persistently(self.client.submit, "till", message, **who)).id

    async def decide(self):
        while True:
            for approval in await persistently(self.client.approvals):
                with contextlib.suppress(Conflict):
                    decide = self.client.approve if self.random.random() < 0.8 else self.client.deny
                    await persistently(decide, approval.id)
            await asyncio.sleep(0.2)

    async def count(self, rows):
        def ask():
            with postgres.connect(self.db) as connection:
                return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

        return await asyncio.to_thread(ask)

    async def until_open(self, most):
        """False if the fleet has stopped getting anywhere."""
        fewest, since = sys.maxsize, time.monotonic()
        while (left := await self.count("runs WHERE ended_at IS NULL")) > most:
            if left < fewest:
                fewest, since = left, time.monotonic()
            if time.monotonic() - since > PATIENCE:
                return False
            await asyncio.sleep(0.2)
        return True

    async def kill(self):
        self.workers.pop(0).kill()
        self.starting.append(asyncio.create_task(self.add_worker()))

    async def freeze(self):
        """Until its runs have been taken over, and some way on."""
        victim, taken_over = (
            self.random.choice(self.workers),
            "runs WHERE ended_at IS NULL AND lease_until < {}",
        )
        victim.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE)
        lapsed, deadline = taken_over.format(time.time() + LEASE / 2), time.monotonic() + PATIENCE
        while await self.count(lapsed) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        await asyncio.sleep(LEASE / 2)
        victim.send_signal(signal.SIGCONT)

    async def restart(self):
        """Every other one is a crash, and outlasts the lease."""
        crash = self.faults["restart"] % 2 == 0
        await asyncio.to_thread(self.server.stop, crash=crash)
        await asyncio.sleep(1.25 * LEASE * crash)
        await asyncio.to_thread(self.server.start)

    async def run(self, runs, faults):
        """In waves, so that each fault meets a busy fleet on any machine."""
        await asyncio.gather(*(self.add_worker() for _ in range(3)))
        every = list(itertools.islice(threads(), runs // RUNS_OF_A_THREAD))
        size = -(-len(every) // len(faults))
        deciding = asyncio.create_task(self.decide())
        try:
            for number, fault in enumerate(faults):
                wave = every[number * size : (number + 1) * size]
                await asyncio.gather(*self.starting)
                await asyncio.gather(*(self.send(*thread) for thread in wave))
                await getattr(self, fault)()
                self.faults[fault] += 1
                print(f"{len(self.accepted)} runs sent, then a {fault}; {load()}", flush=True)
                if not await self.until_open(size if number + 1 < len(faults) else 0):
                    return
        finally:
            for task in (deciding, *self.starting):
                task.cancel()
            await asyncio.gather(deciding, *self.starting, return_exceptions=True)


async def chaos(
    runs, faults, *, slots=16, model_seconds=0.1, launcher=__file__, durable=False, pgbouncer=False
):
    """What is wrong, by kind, and counts of what happened."""
    with database(durable=durable) as server, tempfile.TemporaryDirectory() as folder:
        db, bill, effects = server.new_url(), Path(folder, "bill"), Path(folder, "effects")
        effects.touch()
        async with contextlib.AsyncExitStack() as stack:
            address = stack.enter_context(pooled(server)).to(db) if pgbouncer else db
            url = await stack.enter_async_context(provider(model_seconds, bill))
            client = await stack.enter_async_context(Runtime([agent(url, folder)], db=address, worker=False))
            command = sys.executable, launcher, "--work", url, folder, slots
            env = os.environ | {"CHAOS_DB": address}
            trial = Chaos(server, db, client, lambda: stack.enter_async_context(child(*command, env=env)))
            await trial.run(runs, faults)
            died = sum(process.returncode is not None for process in trial.workers)
        with postgres.connect(db) as connection:
            lines = [path.read_text().splitlines() for path in (effects, bill)]
            wrong, counts = check(connection, trial.accepted, *lines, cap=CAP, price=PRICE, passes=PASSES)
    counts.update(trial.faults, runs=len(trial.accepted))
    counts["workers that died by themselves"] = died
    return wrong, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=6, help="how often each kind of fault comes")
    parser.add_argument("--pgbouncer", action="store_true", help="connect through one, in transaction mode")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return asyncio.run(work(os.environ["CHAOS_DB"], *options.work))
    started = time.monotonic()
    wrong, counts = asyncio.run(
        chaos(options.runs, FAULTS * options.rounds, durable=True, pgbouncer=options.pgbouncer)
    )
    print(f"{time.monotonic() - started:.0f} s, {load()}")
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    for kind, found in wrong.items():
        print(f"{kind:<14}{len(found):>5}  {', '.join(found[:5])}")
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()
