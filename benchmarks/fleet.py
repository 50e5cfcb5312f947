"""The fleet's benchmarks, each on a throw-away PostgreSQL with its own default durability.

scripts/uv run --extra postgres benchmarks/fleet.py start|cpu|scale|size [--quick]

With `--with procrastinate` before the script, that is measured too. docs/performance.md has the figures.
Contenders take turns, so that load falls on all alike.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

from fleet_parts import HERE, child, database, line_from, load, postgres, provider
from fleet_worker import runtime, submit_and_defer

from rondel.intake import submission

AT_ONCE = 16
ENGINES = ["own", *(["procrastinate"] if importlib.util.find_spec("procrastinate") else [])]
ECHO = """
import os, psycopg
with psycopg.connect(os.environ["FLEET_DB"], autocommit=True) as connection:
    connection.execute("LISTEN ping")
    print("ready", flush=True)
    while list(connection.notifies(stop_after=1)):
        connection.execute("NOTIFY pong")
"""


def server_cpu(server):
    """Seconds, of all PostgreSQL's processes. It needs Linux."""
    parent, ticks = server._process.pid, 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if parent in (int(fields[1]), int(stat.parent.name)):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def ask(process, line=""):
    process.stdin.write(f"{line}\n".encode())
    return float(await line_from(process))


class Fleet:
    """A schema, a process that only submits, and workers."""

    def __init__(self, stack, server, url, kind="own"):
        self.stack, self.server, self.url, self.kind = stack, server, url, kind
        self.db, self.workers = server.new_url(), []

    async def open(self, workers=1, slots=AT_ONCE):
        self.client = await self.stack.enter_async_context(runtime(self.db, self.url, worker=False))
        self.sql = self.stack.enter_context(postgres.connect(self.db)).execute
        return await self.add(workers, slots)

    async def add(self, workers, slots):
        command = sys.executable, HERE / "fleet_worker.py", self.kind, self.url, slots
        env = os.environ | {"FLEET_DB": self.db}
        new = [await self.stack.enter_async_context(child(*command, env=env)) for _ in range(workers)]
        await asyncio.gather(*map(line_from, new))
        self.workers += new
        return self

    def value(self, query):
        return self.sql(query).fetchone()[0]

    async def submit(self):
        if self.kind != "procrastinate":
            return await self.client.submit("a", "look_up 7")
        who = submission.identity("a", user=None, tenant=None, thread=None)
        await self.client._db.write(submit_and_defer, who, submission.first_entry("look_up 7", None))

    async def drained(self, pause=0.2):
        await asyncio.sleep(pause)
        while self.value("SELECT (SELECT count(*) FROM runs WHERE ended_at IS NULL) + count(*) FROM jobs"):
            await asyncio.sleep(pause)

    async def batch(self, runs):
        await asyncio.gather(*(self.submit() for _ in range(runs)))
        await self.drained()

    async def cost(self, work, runs):
        """CPU ms a run: of the workers, of the submitting process, and of PostgreSQL."""

        async def clocks():
            return sum([await ask(one) for one in self.workers]), time.process_time(), server_cpu(self.server)

        before = await clocks()
        await work
        return [(end - start) * 1000 / runs for start, end in zip(before, await clocks(), strict=True)]

    def check(self):
        assert not self.value("SELECT count(*) FROM runs WHERE status <> 'done'"), "A run went wrong."


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


async def start(stack, server, options):
    """From the call of `submit` in one process to the run's start in another."""
    url = await stack.enter_async_context(provider(0))
    fleets = await asyncio.gather(*(Fleet(stack, server, url, kind).open() for kind in ENGINES))
    env = os.environ | {"FLEET_DB": server.url}
    await line_from(await stack.enter_async_context(child(sys.executable, "-c", ECHO, env=env)))
    bare = stack.enter_context(postgres.connect(fleets[0].db))
    bare.execute("CREATE TABLE bare (n bigint); LISTEN pong")
    times = {"bare": []}
    warm = 10
    for _ in range(warm + (30 if options.quick else 150)):
        began = time.perf_counter()
        bare.execute("INSERT INTO bare VALUES (1)")
        bare.execute("NOTIFY ping")
        list(bare.notifies(stop_after=1))
        times["bare"].append(time.perf_counter() - began)
        for fleet in fleets:
            await fleet.submit()
            await fleet.drained(0.05)
    for fleet in fleets:
        fleet.check()
        times[fleet.kind] = [
            seconds
            for [seconds] in fleet.sql(
                "SELECT at - created_at FROM runs JOIN journal ON run = n "
                "WHERE type = 'run.started' ORDER BY n"
            )
        ]
    floor = statistics.median(times["bare"][warm:])
    print(f"{'':<15}median ms   p90 ms   ratio of medians (the target is 10 at most)")
    for name, seconds in times.items():
        middle, high = statistics.median(seconds[warm:]), statistics.quantiles(seconds[warm:], n=10)[-1]
        print(f"{name:<15}{middle * 1000:>9.2f}{high * 1000:>9.2f}{middle / floor:>8.1f}")


async def cpu(stack, server, options):
    """CPU per two-pass run."""
    url, runs = await stack.enter_async_context(provider(0)), AT_ONCE * (3 if options.quick else 10)
    fleets = await asyncio.gather(*(Fleet(stack, server, url, kind).open() for kind in ENGINES))
    costs, peer = {}, None
    if options.peer:
        env = os.environ | {"FLEET_DB": server.url, "PYTHONPATH": ""}
        peer = await stack.enter_async_context(child(options.peer, HERE / "fleet_peer.py", url, env=env))
        await line_from(peer)
    for count in (AT_ONCE, *[runs] * 3):
        for fleet in fleets:
            costs.setdefault(fleet.kind, []).append(await fleet.cost(fleet.batch(count), count))
            fleet.check()
        if peer:
            before, count = server_cpu(server), min(count, 3 * AT_ONCE)
            seconds = await ask(peer, f"{count} {AT_ONCE}"), 0, server_cpu(server) - before
            costs.setdefault("dbos", []).append([one * 1000 / count for one in seconds])
    print(f"{'CPU ms a run':<15}   worker submitter PostgreSQL   worker, against own")
    for name, rows in costs.items():
        worker, submitter, database = medians(rows[1:])
        ratio = worker / medians(costs["own"][1:])[0]
        print(f"{name:<15}{worker:>9.2f}{submitter:>10.2f}{database:>11.2f}{ratio:>8.2f}")


async def scale(stack, server, options):
    """Runs a second from one worker and from four, with four slots each and a slow model."""
    url = await stack.enter_async_context(provider(options.reply_seconds))
    fleet = await Fleet(stack, server, url).open(0)
    rates = []
    for more in (1, 3):
        await fleet.add(more, slots=4)
        slots = 4 * len(fleet.workers)
        await fleet.batch(slots)
        await fleet.batch(runs := slots * (3 if options.quick else 8))
        last = f"SELECT * FROM runs ORDER BY n DESC LIMIT {runs}"
        rates.append(runs / fleet.value(f"SELECT max(ended_at) - min(created_at) FROM ({last}) last"))
    fleet.check()
    print(f"one: {rates[0]:.2f} runs/s, four: {rates[1]:.2f}, ratio {rates[1] / rates[0]:.2f} (target 3.5)")


def multiply(fleet, copies):
    """Copies every user, with all that is stored of them."""
    numbered = {"threads": ["n"], "runs": ["n", "thread"], "journal": ["run"]}
    for table in (*numbered, "people", "memories", "memory_sources", "memory_receipts", "spend"):
        names = [column.name for column in fleet.sql(f"SELECT * FROM {table} LIMIT 0").description]
        changed = {name: f"{name} + copy * 100000" for name in numbered.get(table, ())}
        changed |= {name: f"\"{name}\" || '-' || copy" for name in ("user", "id", "run_id")}
        values = ", ".join(changed.get(name, f'"{name}"') for name in names)
        fleet.sql(f"INSERT INTO {table} SELECT {values} FROM {table}, generate_series(1, {copies}) copy")
    fleet.sql("ANALYZE")


async def size(stack, server, options):
    """CPU per turn with memory: a rewrite, a search, two passes and a write-back."""
    url, users = await stack.enter_async_context(provider(0)), 400 if options.quick else 2000
    fleets = await asyncio.gather(*(Fleet(stack, server, url, "memory").open() for _ in range(2)))
    things = itertools.count()

    async def turns(fleet, names):
        for name in names:
            said = f"I own thing {next(things)}. Where is it? look_up 7"
            await fleet.client.submit("a", said, user=name, thread="chat")
        await fleet.drained()

    for fleet, times in zip(fleets, (1, 10), strict=True):
        await turns(fleet, ["ana", "ben"] * 3)
        multiply(fleet, users * times // 2)
    each, costs, logged = 20 if options.quick else 50, [[], []], []
    for first in range(1, 4 * each, each):
        for fleet, rows in zip(fleets, costs, strict=True):
            before = fleet.value("SELECT pg_current_wal_insert_lsn() - '0/0'")
            rows.append(await fleet.cost(turns(fleet, [f"ana-{first + n}" for n in range(each)]), each))
            logged.append((fleet.value("SELECT pg_current_wal_insert_lsn() - '0/0'") - before) / each)
    print("  users     runs   worker submitter PostgreSQL (CPU ms a turn)   KB stored a turn")
    totals = []
    for fleet, rows in zip(fleets, costs, strict=True):
        fleet.check()
        people, runs = (fleet.value(f"SELECT count(*) FROM {table}") for table in ("people", "runs"))
        own = "relkind = 'r' AND relnamespace = to_regnamespace(current_schema())"
        stored = fleet.value(f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE {own}") / runs
        worker, submitter, database = medians(rows[1:])
        totals.append(worker + submitter + database)
        print(f"{people:>7}{runs:>9}{worker:>9.2f}{submitter:>10.2f}{database:>11.2f}{stored / 1000:>25.1f}")
    print(f"ratio {totals[1] / totals[0]:.2f} (the target is 1.2 at most)")
    print(f"write-ahead log: {statistics.median(logged) / 1000:.0f} KB a turn")


async def main():
    benchmarks = {one.__name__: one for one in (start, cpu, scale, size)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--peer", metavar="PYTHON", help="for cpu: a Python with Pydantic AI and DBOS")
    parser.add_argument("--reply-seconds", type=float, default=1, help="for scale: how slow the model is")
    options = parser.parse_args()
    with database(durable=True) as server:
        async with contextlib.AsyncExitStack() as stack:
            await benchmarks[options.benchmark](stack, server, options)
            print(load())


if __name__ == "__main__":
    asyncio.run(main())
