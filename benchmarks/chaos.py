"""Sends runs through three workers that are killed and frozen while their services restart, and checks them.

scripts/uv run --all-extras benchmarks/chaos.py [--runs 2000] [--pgbouncer] [--temporal] [--valkey]
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import psycopg
from chaos_agents import PASSES, USER_CAP, Site
from chaos_people import RUNS_OF_A_THREAD, People, threads
from fleet_checker import AT_A_CAP, Limits, check
from fleet_parts import PRICE, child, database, line_from, load, pooled, postgres, provider, service, services

FAULTS = ("freeze", "restart", "kill")
SERVICES = {"temporal": services.Temporal, "valkey": services.Valkey}
PATIENCE = 90  # With no progress for this long, the benchmark stops and the open runs count as lost.
STARTING_SECONDS = 180
REPORT_SECONDS = 10
OUTAGE = 2.5

_PROGRESS = (
    "SELECT count(ended_at) FILTER (WHERE root IS NULL), count(*) - count(ended_at) "
    "+ (SELECT count(*) FROM reminders) + (SELECT count(*) FROM jobs WHERE status = 'running' "
    f"OR status = 'queued' AND coalesce(position('{AT_A_CAP}' IN error), 0) = 0) FROM runs"
)
_RUNNING = "SELECT n, epoch FROM runs WHERE status = 'running'"


async def work(site, slots):
    """For each line on its input, a worker prints how many runs it holds."""
    logging.basicConfig(
        filename=os.environ["CHAOS_LOG"], level=logging.WARNING, format="%(asctime)s %(process)d %(message)s"
    )
    async with site.runtime(lease_seconds=site.lease, concurrency=slots) as rondel:
        print("ready", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(rondel._work.slots[1], flush=True)


async def runs_held(worker):
    worker.stdin.write(b"\n")
    return int(await line_from(worker))


class Chaos:
    def __init__(self, server, db, services, lease, start_worker, people):
        self.server, self.db, self.services, self.lease = server, db, services, lease
        self.start_worker, self.people = start_worker, people
        self.workers, self.starting = [], []
        self.faults = Counter()
        self.connection, self.asking = postgres.connect(db), threading.Lock()
        self.began, self.doing = time.monotonic(), ""

    def say(self, text):
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", flush=True)

    async def add_worker(self):
        process = await self.start_worker()
        await line_from(process)
        self.workers.append(process)

    async def rows(self, query):
        """It waits for a database that is away."""

        def ask():
            with self.asking:  # Two that connected again at once would leave one connection open.
                if self.connection.closed:
                    self.connection = postgres.connect(self.db)
                return self.connection.execute(query).fetchall()

        while True:
            with contextlib.suppress(psycopg.OperationalError):
                return await asyncio.to_thread(ask)
            await asyncio.sleep(0.5)

    async def until_open(self, most):
        while (await self.rows(_PROGRESS))[0][1] > most:
            await asyncio.sleep(0.4)

    async def busiest(self):
        """Under Temporal, runs start a moment after they are stored."""
        deadline = time.monotonic() + 10
        while True:
            held = await asyncio.gather(*map(runs_held, self.workers))
            if max(held) > 1 or time.monotonic() > deadline:
                return self.workers[held.index(max(held))]
            await asyncio.sleep(0.1)

    async def kill(self, victim):
        victim.kill()
        self.workers.remove(victim)
        self.starting.append(asyncio.create_task(self.add_worker()))

    async def freeze(self, victim):
        """Until its runs have been taken over, and some way on."""
        victim.send_signal(signal.SIGSTOP)
        held = set(await self.rows(_RUNNING))
        await asyncio.sleep(self.lease)
        while held & set(await self.rows(_RUNNING)):
            await asyncio.sleep(0.4)
        await asyncio.sleep(1)
        victim.send_signal(signal.SIGCONT)

    async def restart(self, _):
        """Of PostgreSQL. Every other one is a crash, and outlasts the lease."""
        crash = self.faults["restart"] % 2 == 0
        await asyncio.to_thread(self.server.stop, crash=crash)
        await asyncio.sleep(1.25 * self.lease * crash)
        await asyncio.to_thread(self.server.start)

    async def kill_service(self, name):
        await asyncio.to_thread(self.services[name].kill)
        await asyncio.sleep(OUTAGE)
        await asyncio.to_thread(self.services[name].start)

    async def send(self, runs, faults):
        """In waves, so that each fault meets a busy fleet on any machine."""
        every = list(itertools.islice(threads(), runs // RUNS_OF_A_THREAD))
        ends = [len(every) * number // len(faults) for number in range(len(faults) + 1)]
        for fault, (first, last) in zip(faults, itertools.pairwise(ends), strict=True):
            self.doing = "waiting for the last wave"
            await self.until_open(2 * (last - first))
            self.doing = "waiting for a new worker"
            await asyncio.gather(*self.starting)
            self.doing = "sending"
            await asyncio.gather(*(self.people.send(*thread) for thread in every[first:last]))
            victim = await self.busiest()
            self.doing = f"in the fault: {fault}"
            self.say(f"fault {self.faults.total() + 1} of {len(faults)}: {fault}")
            await (self.kill_service(fault) if fault in SERVICES else getattr(self, fault)(victim))
            self.faults[fault] += 1
        self.doing = "waiting for the last runs"
        await self.until_open(0)
        self.doing = "waiting for the streams"
        await asyncio.gather(*self.people.followers)
        self.doing = "stopping the workers"
        await asyncio.gather(*self.starting)
        await asyncio.gather(*map(self.stop, list(self.workers)))

    async def stop(self, worker):
        """Not by a kill: write-backs that wait at a cap are still tried, and one would be caught halfway."""
        if worker.returncode is None:
            worker.stdin.close()
            if await worker.wait() == 0:
                self.workers.remove(worker)

    async def watch(self):
        """Prints the progress, and raises TimeoutError once there is none."""
        loop, states, said = asyncio.get_running_loop(), set(), time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE) as patience:
                while True:
                    [(ended, left)], sent = await self.rows(_PROGRESS), len(self.people.seen.accepted)
                    if (state := (sent, ended, left, self.doing)) not in states:
                        states.add(state)
                        patience.reschedule(loop.time() + PATIENCE)
                    if time.monotonic() - said > REPORT_SECONDS:
                        said = time.monotonic()
                        self.say(f"{sent} sent, {ended} ended, {left} open; {self.doing}; {load()}")
                    await asyncio.sleep(1)
        raise TimeoutError(f"no progress for {PATIENCE} s")

    async def run(self, runs, faults):
        """Says what cut it short, if anything did."""
        async with asyncio.timeout(STARTING_SECONDS):
            await asyncio.gather(*(self.add_worker() for _ in range(3)))
        self.say("three workers are ready")
        tasks = [*map(asyncio.create_task, (self.send(runs, faults), self.people.respond(), self.watch()))]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (tasks := [*tasks, *self.people.followers, *self.starting]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with self.asking:
                self.connection.close()
        errors = [error for task in ended if (error := task.exception())]
        for error in errors:
            traceback.print_exception(error)
        died = ["a worker died by itself" for one in self.workers if one.returncode is not None]
        return [f"{error!r}, {self.doing}" for error in errors] + died


async def chaos(
    runs, faults, *, using=(), slots=16, model_seconds=0.1, launcher=__file__, durable=False, log=None
):
    """What is wrong, by kind, and counts of what happened. `using` names pgbouncer, temporal or valkey."""
    with database(durable=durable) as server, tempfile.TemporaryDirectory() as folder:
        db, files = server.new_url(), [Path(folder, name) for name in ("effects", "deliveries", "bill")]
        for file in files:
            file.touch()
        async with contextlib.AsyncExitStack() as stack:
            up = {
                name: stack.enter_context(service(kind)) for name, kind in SERVICES.items() if name in using
            }
            site = Site(
                stack.enter_context(pooled(server, server_login_retry=1)).to(db)
                if "pgbouncer" in using
                else db,
                await stack.enter_async_context(provider(model_seconds, files[-1])),
                folder,
                runs,
                up["temporal"].address if "temporal" in up else None,
                up["valkey"].url if "valkey" in up else None,
            )
            people = People(await stack.enter_async_context(site.runtime(worker=False)), folder)
            command = sys.executable, launcher, "--work", slots
            env = os.environ | {"CHAOS_SITE": json.dumps(site), "CHAOS_LOG": str(log or os.devnull)}
            trial = Chaos(
                server,
                db,
                up,
                site.lease,
                lambda: stack.enter_async_context(child(*command, env=env)),
                people,
            )
            cut_short = await trial.run(runs, faults)
        with postgres.connect(db) as connection:
            limits = Limits(USER_CAP, site.tenant_caps, PRICE, PASSES, delivering={"diary", "payroll"})
            lines = [file.read_text().splitlines() for file in files]
            wrong, counts = check(connection, people.seen, *lines, limits)
    counts.update(trial.faults, runs=len(people.seen.accepted))
    return wrong | {"cut short": cut_short}, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=2, help="how often each kind of fault comes")
    parser.add_argument("--pgbouncer", action="store_true", help="connect through one, in transaction mode")
    for name in SERVICES:
        parser.add_argument(f"--{name}", action="store_true", help="use it, and kill and restart it too")
    parser.add_argument("--log", type=Path, help="add the workers' log to this file")
    parser.add_argument("--work", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return asyncio.run(work(Site(*json.loads(os.environ["CHAOS_SITE"])), options.work))
    using = [name for name in ("pgbouncer", *SERVICES) if getattr(options, name)]
    faults = [*FAULTS, *(name for name in SERVICES if name in using)] * options.rounds
    started = time.monotonic()
    wrong, counts = asyncio.run(chaos(options.runs, faults, using=using, durable=True, log=options.log))
    print(f"{time.monotonic() - started:.0f} s, {sum(os.times()[:4]):.0f} CPU seconds, {load()}")
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    for kind, found in wrong.items():
        print(f"{kind:<14}{len(found):>5}  {', '.join(found[:5])}")
    print("FAILED" if (failed := any(wrong.values())) else "PASSED")
    sys.exit(failed)


if __name__ == "__main__":
    main()
