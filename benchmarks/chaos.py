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
import random
import signal
import sys
import tempfile
import time
import zlib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from chaos_agents import PASSES, USER_CAP, Site
from fleet_checker import Limits, Seen, check
from fleet_parts import PRICE, child, database, line_from, load, pooled, postgres, provider, service, services

from rondel import Conflict, StoreError

FAULTS = ("freeze", "restart", "kill")
SERVICES = {"temporal": services.Temporal, "valkey": services.Valkey}
RUNS_OF_A_THREAD = 5
PATIENCE = 90  # With nothing ending for this long, the rest count as lost.
DELAY = 1.5
OUTAGE = 2.5

_VERBS = ("refund", "refund", "render", "lapse", "delay", *["pay"] * 7)
_SECOND_THREADS = {1: "diary", 2: "payroll", 3: "reminders", 5: "diary", 6: "payroll"}
_OPEN = (
    "SELECT (SELECT count(*) FROM runs WHERE ended_at IS NULL) + (SELECT count(*) FROM reminders) "
    "+ (SELECT count(*) FROM jobs WHERE status <> 'failed')"
)
_RUNNING = "SELECT n, epoch FROM runs WHERE status = 'running'"


async def work(site, slots):
    logging.basicConfig(filename=Path(site.folder, "log"), level=logging.WARNING)
    async with site.runtime(lease_seconds=site.lease, concurrency=slots):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


def threads():
    for user in itertools.count():
        for thread in range(2 if user % 8 else 8):
            kind = _SECOND_THREADS.get(user % 8, "till") if thread else "till"
            yield kind, {"tenant": f"t{user % 3}", "user": f"u{user}", "thread": f"u{user}-t{thread}"}


async def persistently(call, *arguments, **options):
    while True:
        try:
            return await call(*arguments, **options)
        except StoreError:
            await asyncio.sleep(0.1)


class People:
    """They send messages, follow some of the answers, and settle whatever a run waits for."""

    def __init__(self, client, folder):
        self.client, self.effects = client, Path(folder, "effects")
        self.seen, self.followers = Seen(), []
        self.random = random.Random(0)

    async def send(self, kind, who):
        for place in range(RUNS_OF_A_THREAD):
            if kind == "reminders":
                await self._remind(who | {"thread": f"{who['user']}-r{place}"})
            else:
                await self._submit(kind, who, place)

    async def _remind(self, who):
        ref = f"{who['thread']}-0"
        self.seen.accepted[ref], self.seen.not_before[ref] = None, int(time.time() + 2 * DELAY)
        at = datetime.fromtimestamp(self.seen.not_before[ref], UTC)
        await persistently(self.client.schedule, "till", f"pay {ref}", at=at, key=ref, **who)

    async def _submit(self, agent, who, place):
        ref = f"{who['thread']}-{place}"
        chance = zlib.crc32(ref.encode())
        verb, options = _VERBS[chance % len(_VERBS)] if agent == "till" else "pay", {"key": ref, **who}
        # Any later message on the thread would be taken for the answer.
        if agent == "till" and place == RUNS_OF_A_THREAD - 1 and who["thread"].endswith("t0"):
            verb = "ask_user"
        elif verb == "delay":
            verb, options["delay"], self.seen.not_before[ref] = "pay", DELAY, time.time() + DELAY
        message = f"I {verb} {ref}"
        self.seen.accepted[ref] = id = (await persistently(self.client.submit, agent, message, **options)).id
        if chance % 10 == 0:
            self.seen.followed[ref] = None
            self.followers.append(asyncio.create_task(persistently(self._follow, ref, id)))

    async def _follow(self, ref, id):
        text = ""
        async for event in self.client.events(id):
            text = "" if event.type == "text.reset" else text + event.text
        self.seen.followed[ref] = text == ((await self.client.get(id)).output or "")

    async def respond(self):
        with self.effects.open() as effects:
            while True:
                for approval in await persistently(self.client.approvals):
                    decide = self.client.approve if self.random.random() < 0.8 else self.client.deny
                    with contextlib.suppress(Conflict):
                        await persistently(decide, approval.id)
                for question in await persistently(self.client.questions):
                    await self._answer(self.client.answer, question.id, question.text)
                for verb, ref, *handle in map(str.split, effects.readlines()):
                    if verb == "render":
                        await self._answer(self.client.resolve, *handle, ref)
                await asyncio.sleep(0.2)

    async def _answer(self, give, id, ref):
        with contextlib.suppress(Conflict):
            await persistently(give, id, f"The answer for {ref}.")
            self.seen.answered.add(ref)


class Chaos:
    def __init__(self, server, db, services, lease, start_worker):
        self.lease = lease
        self.server, self.db, self.services, self.start_worker = server, db, services, start_worker
        self.workers, self.starting = [], []
        self.faults = Counter()
        self.random = random.Random(0)

    async def add_worker(self):
        process = await self.start_worker()
        await line_from(process)
        self.workers.append(process)

    async def rows(self, query):
        def ask():
            with postgres.connect(self.db) as connection:
                return connection.execute(query).fetchall()

        return await asyncio.to_thread(ask)

    async def until_open(self, most):
        """False if the fleet has stopped getting anywhere."""
        fewest, since = sys.maxsize, time.monotonic()
        while (left := (await self.rows(_OPEN))[0][0]) > most:
            if left < fewest:
                fewest, since = left, time.monotonic()
            if time.monotonic() - since > PATIENCE:
                return False
            await asyncio.sleep(0.4)
        return True

    async def until_busy(self):
        """Under Temporal, runs start a moment after they are stored."""
        deadline = time.monotonic() + 5
        while len(await self.rows(_RUNNING)) < 2 * len(self.workers) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def kill(self):
        self.workers.pop(0).kill()
        self.starting.append(asyncio.create_task(self.add_worker()))

    async def freeze(self):
        """Until its runs have been taken over, and some way on."""
        victim = self.random.choice(self.workers)
        victim.send_signal(signal.SIGSTOP)
        held, deadline = set(await self.rows(_RUNNING)), time.monotonic() + PATIENCE
        await asyncio.sleep(self.lease)
        while held & set(await self.rows(_RUNNING)) and time.monotonic() < deadline:
            await asyncio.sleep(0.4)
        await asyncio.sleep(1)
        victim.send_signal(signal.SIGCONT)

    async def restart(self):
        """Of PostgreSQL. Every other one is a crash, and outlasts the lease."""
        crash = self.faults["restart"] % 2 == 0
        await asyncio.to_thread(self.server.stop, crash=crash)
        await asyncio.sleep(1.25 * self.lease * crash)
        await asyncio.to_thread(self.server.start)

    async def kill_service(self, name):
        await asyncio.to_thread(self.services[name].kill)
        await asyncio.sleep(OUTAGE)
        await asyncio.to_thread(self.services[name].start)

    async def run(self, people, runs, faults):
        """In waves, so that each fault meets a busy fleet on any machine."""
        await asyncio.gather(*(self.add_worker() for _ in range(3)))
        every = list(itertools.islice(threads(), runs // RUNS_OF_A_THREAD))
        size = -(-len(every) // len(faults))
        responding = asyncio.create_task(people.respond())
        try:
            for number, fault in enumerate(faults):
                wave = every[number * size : (number + 1) * size]
                await asyncio.gather(*self.starting)
                await asyncio.gather(*(people.send(*thread) for thread in wave))
                await self.until_busy()
                await (self.kill_service(fault) if fault in SERVICES else getattr(self, fault)())
                self.faults[fault] += 1
                sent = len(people.seen.accepted)
                print(
                    f"{time.strftime('%X')} {sent} runs sent, then the fault: {fault}; {load()}", flush=True
                )
                if responding.done():
                    responding.result()
                if not await self.until_open(2 * size if number + 1 < len(faults) else 0):
                    return
            if people.followers:
                await asyncio.wait(people.followers, timeout=PATIENCE)
        finally:
            for task in (tasks := [responding, *people.followers, *self.starting]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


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
            env = os.environ | {"CHAOS_SITE": json.dumps(site)}
            trial = Chaos(
                server, db, up, site.lease, lambda: stack.enter_async_context(child(*command, env=env))
            )
            await trial.run(people, runs, faults)
            died = sum(process.returncode is not None for process in trial.workers)
        if log:
            log.write_text(Path(folder, "log").read_text())
        with postgres.connect(db) as connection:
            limits = Limits(USER_CAP, site.tenant_caps, PRICE, PASSES, delivering={"diary", "payroll"})
            lines = [file.read_text().splitlines() for file in files]
            wrong, counts = check(connection, people.seen, *lines, limits)
    counts.update(trial.faults, runs=len(people.seen.accepted))
    counts["workers that died by themselves"] = died
    return wrong, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=2, help="how often each kind of fault comes")
    parser.add_argument("--pgbouncer", action="store_true", help="connect through one, in transaction mode")
    for name in SERVICES:
        parser.add_argument(f"--{name}", action="store_true", help="use it, and kill and restart it too")
    parser.add_argument("--log", type=Path, help="keep the workers' log in this file")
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
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()
