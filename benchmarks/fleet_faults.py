"""How long a stop and a recovery take when the database misbehaves, and what grows with what is stored.

scripts/uv run --extra postgres benchmarks/fleet_faults.py stops|growth [--size 2000]
"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from fleet_parts import database, load

from rondel.core.entries import ApprovalRequested
from rondel.intake import submission
from rondel.records import retention
from rondel.settings.values.retention import Retention
from rondel.store.database import Database
from rondel.store.journals.listing import lists
from rondel.store.journals.writing import commit, submitting
from rondel.store.work import deadlines

# isort: split
from helpers.project import Project
from helpers.provider import Provider, calls
from helpers.relay import Relay
from helpers.running import sql, stalled, until
from helpers.server import http, serve

DRAIN = 2
EXPIRING = 200
TOOLS = """
    async def wait() -> str:
        did("began")
        await asyncio.sleep(600)

    async def block() -> str:
        did("began")
        time.sleep(600)
"""


@contextlib.asynccontextmanager
async def busy_server(server, name="wait"):
    """`rondel serve` in the middle of a tool, on SQLite or else behind a relay."""
    with contextlib.ExitStack() as stack:
        folder, provider = stack.enter_context(tempfile.TemporaryDirectory()), Provider()
        stack.callback(provider.close)
        provider.answer = lambda request: calls(name)
        relay = server and stack.enter_context(contextlib.closing(Relay(server)))
        project = stack.enter_context(
            contextlib.closing(Project(folder, provider, server and server.new_url()))
        )
        os.environ["RONDEL_DB"] = relay.to(project.db) if relay else str(project.db)
        project.write(f"tools = ['tools:{name}']", top=f"drain_seconds = {DRAIN}", tools=TOOLS)
        process, url = await serve(project)
        sql(project.db, "INSERT INTO inbox (agent, input) VALUES ('a', 'Hi')")
        await until(lambda: project.effects)
        yield process, url, project.db, relay


async def stop(case, process):
    began = time.monotonic()
    process.terminate()
    code = await asyncio.to_thread(process.wait)
    print(f"{time.monotonic() - began:5.1f} s  SIGTERM, {case} (exit code {code})", flush=True)
    return time.monotonic() - began <= DRAIN + 5


async def stops(server, _):
    print(f"drain_seconds is {DRAIN}, so each stop has {DRAIN + 5} s")
    in_time = []
    for name, where in (("SQLite", None), ("PostgreSQL", server)):
        async with busy_server(where) as (process, _, db, _):
            with stalled(db):
                in_time.append(await stop(f"another process holds {name}'s lock", process))
    async with busy_server(None, "block") as (process, *_):
        in_time.append(await stop("a tool blocks the event loop", process))
    for case, everything in (("open connections are silent", False), ("new ones are too", True)):
        async with busy_server(server) as (process, url, _, relay), http(url) as client:
            relay.go_silent(new_ones_too=everything)
            began, status = time.monotonic(), (await client.get("/healthz")).status_code
            print(f"{time.monotonic() - began:5.1f} s  /healthz says {status}, {case}")
            relay.go_silent(new_ones_too=everything)
            in_time.append(await stop(case, process))
    return all(in_time)


def fill(tx, size):
    """Runs that each wait for an approval, and the bare hashes of webhook events."""
    for n in range(size):
        who = submission.identity("a", user=f"u{n}", tenant=None, thread=None)
        run = submitting.submit(tx, who, submission.first_entry("Hi", None), None, lease=600).run
        call = {"leg": "1.1", "tool": "pay", "arguments": {}, "schema": {}, "call": None, "why": "tool"}
        asked = ApprovalRequested(
            seq=2, agent="a", approval=f"apr_{n}", approver="user", expires_at=86_400, **call
        )
        commit.record(tx, run, [asked])
        commit.wait(tx, run, 1, [asked.approval])
    tx.execute_many(
        """INSERT INTO firings (tenant, source, key, agent, "user", at, run_id) """
        "VALUES ('default', 'webhook:h', ?, 'a', '', 1, 'gone')",
        [(str(n),) for n in range(10 * size)],
    )


def make_due(tx):
    some = "SELECT n FROM waits WHERE status = 'open' ORDER BY n LIMIT ?"
    tx.execute(f"UPDATE waits SET deadline = 1 WHERE n IN ({some})", [EXPIRING])


CASES = {
    f"expiring {EXPIRING} approvals": lambda tx: deadlines.expire(tx, None),
    "a retention sweep": lambda tx: [
        kind.is_due(tx, "default", Retention(60, 60)) for kind in retention.KINDS
    ],
    "runs by status": lambda tx: lists.run_ids(tx, lists.Filter(status="failed"), 50, None),
    "runs by thread": lambda tx: lists.run_ids(tx, lists.Filter(thread="none"), 50, None),
}


def timed(tx, work):
    began = time.perf_counter()
    work(tx)
    tx.execute("SELECT 1")  # PostgreSQL has then done all that was sent.
    return 1000 * (time.perf_counter() - began)


async def best_times(db, size):
    with contextlib.closing(Database(db)) as store:
        await store.write(fill, size)
        rounds = []
        for _ in range(3):
            await store.write(make_due)
            rounds.append([await store.write(timed, work) for work in CASES.values()])
    return map(min, *rounds)


async def growth(server, size):
    print(f"ms beside {size:,} waiting runs and {10 * size:,} webhook hashes, and beside ten times as many")
    with tempfile.TemporaryDirectory() as folder:
        places = {"SQLite": lambda n: str(Path(folder, f"{n}.db")), "PostgreSQL": lambda _: server.new_url()}
        for name, place in places.items():
            few, many = [await best_times(place(n), n) for n in (size, 10 * size)]
            for case, small, large in zip(CASES, few, many, strict=True):
                print(f"{name:<11}{case:<24}{small:>8.2f}{large:>8.2f}{large / small:>6.1f}x", flush=True)
    return True


def main():
    benchmarks = {one.__name__: one for one in (stops, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--size", type=int, default=2000, help=f"for growth: at least {3 * EXPIRING}")
    options = parser.parse_args()
    with database() as server:
        met = asyncio.run(benchmarks[options.benchmark](server, options.size))
    print(load())
    sys.exit(not met)


if __name__ == "__main__":
    main()
