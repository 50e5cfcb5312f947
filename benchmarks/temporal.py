"""What Rondel costs under Temporal and Valkey, and its CPU beside its peers'.

scripts/uv run --all-extras benchmarks/temporal.py [--runs 100] [--idle 65]

The first run installs each peer in an environment of its own, under .tools/peers. It needs Linux.
"""

import argparse
import asyncio
import contextlib
import os
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

from contenders import script
from fleet_parts import child, database, line_from, load, postgres, service, services
from speed import CLIENT, CONTENDERS, NAMES, NO_TELEMETRY, PEERS, python_for
from temporalio.client import Client

from rondel import Agent, Fleet, Runtime

ON_TEMPORAL = {
    "pydantic_ai": ("Pydantic AI", ["pydantic-ai-slim[openai,temporal]==2.82.0", "temporalio==1.38.0"]),
    # The plugin takes no later version of the SDK.
    "openai_agents": ("OpenAI Agents", ["temporalio[openai-agents]==1.38.0", "openai-agents==0.22.3"]),
}
AT_ONCE = 10
ANSWER = "".join(script.words(5))
# The server does the counting. This benchmark's own statements name the view, and so are left out.
OTHERS = "FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'"


class Bench:
    def __init__(self, stack, counter, rondel, client, temporal, addresses):
        self.stack, self.counter, self.rondel, self.client = stack, counter, rondel, client
        self.temporal, self.addresses = temporal, addresses

    async def worker(self, name):
        python, addresses = sys.executable, self.addresses
        if name in ON_TEMPORAL:
            NAMES[key := f"{name}_temporal"], packages = ON_TEMPORAL[name]
            PEERS[key] = [*packages, CLIENT]
            python, addresses = await asyncio.to_thread(python_for, key), addresses[:2]
        # TEMPORAL_DEBUG turns off the check for deadlocks, which a peer trips on a busy machine.
        env = os.environ | NO_TELEMETRY | {"OVER_AIOHTTP": "1"}
        env |= {"TEMPORAL_DEBUG": "1"} if name in ON_TEMPORAL else {}
        started = child(python, CONTENDERS / "temporal_worker.py", name, *addresses, env=env)
        await line_from(process := await self.stack.enter_async_context(started))
        return process

    def statements(self):
        counts = Counter()
        for query, calls in self.counter.execute(f"SELECT query, calls {OTHERS}"):
            counts[query.rpartition("*/")[2].strip()[:60]] += calls
        return counts

    def temporals_cpu(self):
        fields = Path(f"/proc/{self.temporal.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    async def batch(self, name):
        """Whoever starts the runs is not measured, for any contender."""
        if name != "rondel":
            start = self.client.execute_workflow
            asked = (
                start("weather", script.question(), id=uuid.uuid4().hex, task_queue=name)
                for _ in range(AT_ONCE)
            )
            assert set(await asyncio.gather(*asked)) == {ANSWER}
            return
        for _ in range(AT_ONCE):
            await self.rondel.submit("weather", script.question())
        while self.left("runs WHERE status <> 'done'"):
            assert not self.left("runs WHERE status <> 'done' AND ended_at IS NOT NULL")
            await asyncio.sleep(0.05)

    def left(self, rows):
        return self.counter.execute(f"SELECT 1 AS pg_stat_statements FROM {rows} LIMIT 1").fetchall()

    async def settled(self):
        while self.left("handovers"):
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)

    async def statements_a_run(self, batches):
        for _ in range(3):  # Each worker opens its connections.
            await self.batch("rondel")
        await self.settled()
        before = self.statements()
        for _ in range(batches):
            await self.batch("rondel")
        await self.settled()
        return Counter({sql: n / (batches * AT_ONCE) for sql, n in (self.statements() - before).items()})

    async def while_idle(self, seconds):
        """The statements in each second that had any."""
        counts, last, until = [], self.statements().total(), time.monotonic() + seconds
        while time.monotonic() < until:
            await asyncio.sleep(1)
            counts.append(-last + (last := self.statements().total()))
        return [count for count in counts if count]


async def cpu_of(process):
    process.stdin.write(b"\n")
    return float(await line_from(process))


async def measure(bench, batches, idle):
    workers = {name: await bench.worker(name) for name in ("rondel", *ON_TEMPORAL)}
    own, servers = Counter(), Counter()
    for turn in range(-2, batches):  # They take turns, so that each meets the same load. Two are to warm up.
        for name, process in workers.items():
            before = await cpu_of(process), bench.temporals_cpu()
            await bench.batch(name)
            await asyncio.sleep(0.2)  # A worker still has its workflow to close.
            own[name] += (await cpu_of(process) - before[0]) * (turn >= 0)
            servers[name] += (bench.temporals_cpu() - before[1]) * (turn >= 0)
    for name in workers:
        worker, server = (1000 * seconds[name] / (batches * AT_ONCE) for seconds in (own, servers))
        label = ON_TEMPORAL[name][0] if name in ON_TEMPORAL else "Rondel"
        print(
            f"{label}: {worker:.1f} ms of worker CPU a two-pass run (Rondel's is "
            f"{own['rondel'] / own[name]:.2f} of that), and {server:.0f} ms of Temporal's",
            flush=True,
        )
    found = {}
    for count, more in ((2, 1), (8, 6)):
        await asyncio.gather(*(bench.worker("rondel") for _ in range(more)))
        found[count] = await bench.statements_a_run(batches)
        print(f"{count} workers: {found[count].total():.1f} statements a run", flush=True)
    for sql in found[2] | found[8]:
        if abs(found[2][sql] - found[8][sql]) >= 0.05:
            print(f"    {found[2][sql]:.2f} and {found[8][sql]:.2f}: {sql}")
    bursts = await bench.while_idle(idle)
    print(f"8 idle workers, {idle} s: {sum(bursts)} statements in all, in {len(bursts)} of the seconds")


async def main(runs, idle):
    async with contextlib.AsyncExitStack() as stack:
        server = stack.enter_context(
            database(shared_preload_libraries="pg_stat_statements", max_connections=200)
        )
        temporal, valkey = (
            stack.enter_context(service(kind)) for kind in (services.Temporal, services.Valkey)
        )
        url = await line_from(await stack.enter_async_context(child(sys.executable, CONTENDERS / "model.py")))
        db, fleet = server.new_url(), Fleet(temporal=temporal.address, valkey=valkey.url)
        rondel = await stack.enter_async_context(
            Runtime([Agent("weather")], db=db, fleet=fleet, worker=False)
        )
        counter = stack.enter_context(postgres.connect(db))
        counter.execute("CREATE EXTENSION pg_stat_statements")
        client, addresses = await Client.connect(temporal.address), (temporal.address, url, db, valkey.url)
        await measure(
            Bench(stack, counter, rondel, client, temporal, addresses), max(runs // AT_ONCE, 1), idle
        )
        print(load())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="For each figure.")
    parser.add_argument("--idle", type=int, default=65, help="Seconds. The fleet makes one round a minute.")
    asyncio.run(main(**vars(parser.parse_args())))
