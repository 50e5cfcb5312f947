"""How long the overview takes to load over HTTP on 200,000 runs, on SQLite and on PostgreSQL.

Forty real runs are copied, with their journals, over the last 30 days. The copies differ in time, cost and
user. A PostgreSQL of its own is then given the same data. It exits with 1 if a median is over a second.
"""

import argparse
import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

from rondel import Agent, Client, Runtime, ToolError, tool
from rondel.server.listener import HttpListener, bind
from rondel.service.operating import keys
from rondel.store import copying
from rondel.testing import ScriptedModel, call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers import postgres

REAL, DAYS, THREADS, LOADS = 40, 30, 20_000, 5
MOST_SECONDS = 1
VIEWS = {
    "30 days": {"hours": 720},
    "30 days, one tenant": {"hours": 720, "tenant": "acme"},
    "30 days, one agent": {"hours": 720, "agent": "support"},
    "7 days": {"hours": 168},
    "24 hours": {"hours": 24},
}


@tool(effect="read")
def find_order(id: int) -> str:
    if id % 8 == 0:
        raise ToolError("There is no such order.")
    return "A teapot."


async def make_real_runs(db: Path) -> None:
    """A tool fails in one of eight, one of twenty fails, and one of ten is rated."""
    for number in range(REAL):
        steps = [call("find_order", id=number), *["It is a teapot."] * (number % 20 != 1)]
        model = ScriptedModel(steps, price={"input": 3, "output": 15})
        agent = Agent("support" if number % 3 else "triage", model=model, tools=[find_order])
        async with Runtime([agent], db=db) as rondel:
            run = await rondel.run(agent, "Where is my order?", tenant="acme" if number % 5 else "bank")
            if number % 10 == 2:
                await rondel.feedback(run.id, "down" if number % 20 == 2 else "up", comment="Too slow.")


def multiply(db: Path, runs: int) -> None:
    """Each copy has a real run as its original. A hash of its number spreads its cost and its time."""
    apart = (DAYS * 86_400 - 3_600) / runs
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(f"""
            PRAGMA synchronous = OFF;
            PRAGMA cache_size = -200000;
            BEGIN;
            CREATE TEMP TABLE copies AS
            WITH RECURSIVE numbers (copy) AS (
                SELECT {REAL + 1} UNION ALL SELECT copy + 1 FROM numbers WHERE copy < {runs}
            )
            SELECT copy, (copy - 1) % {REAL} + 1 AS original, copy * 2654435761 % 997 AS spread,
                {REAL + 1} + (copy - {REAL + 1}) % {THREADS} AS on_thread,
                {time.time()} - {apart} * ({runs} - copy) AS sent
            FROM numbers;

            INSERT INTO threads (n, tenant, user, agent, name)
            SELECT copy, tenant, 'user ' || copy, agent, 'thread ' || copy
            FROM copies CROSS JOIN runs ON n = original WHERE copy = on_thread;

            INSERT INTO runs (
                n, id, tenant, agent, thread, status, head, created_at, due_at, ended_at, pico, millis
            )
            SELECT copy, printf('run_%020d', copy), tenant, agent, on_thread, status, 0, sent, sent, sent + 1,
                pico * (1 + spread), 300 + spread * spread / 20
            FROM copies CROSS JOIN runs ON n = original;

            INSERT INTO journal (run, seq, tenant, type, at, data, body)
            SELECT copy, seq, tenant, type, sent, data, body FROM copies CROSS JOIN journal ON run = original;

            INSERT INTO tool_errors
            SELECT copy, seq, copy, tenant, tool FROM copies CROSS JOIN tool_errors ON run = original;

            INSERT INTO feedback (run, tenant, rating, comment, at, by_user)
            SELECT copy, tenant, rating, comment, sent, by_user
            FROM copies CROSS JOIN feedback ON run = original;
            COMMIT;
        """)


async def measure(db: str) -> bool:
    runtime = Runtime([], db=db, worker=False)
    app = runtime.asgi()
    async with runtime:
        headers = {"Authorization": f"Bearer {(await keys.create(runtime, 'admin'))[1]}"}
        with bind("127.0.0.1", 0) as bound:
            await (listener := HttpListener(app, bound)).start()
            http = httpx2.AsyncClient(base_url=listener.url, headers=headers, timeout=60, trust_env=False)
            async with http:
                medians = [await load(http, view) for view in VIEWS]
            await listener.close()
    return max(medians) <= MOST_SECONDS


async def load(http: httpx2.AsyncClient, view: str) -> float:
    seconds = []
    for _ in range(LOADS):
        start, cpu = time.perf_counter(), time.process_time()
        found = (await http.get("/v1/overview", params=VIEWS[view])).raise_for_status().json()
        seconds.append(time.perf_counter() - start)
    assert found["failing_tools"] and found["costliest"] and found["disliked"]
    median, cpu = statistics.median(seconds), time.process_time() - cpu
    times = f"first {seconds[0]:.2f} s, median {median:.2f} s, this process's CPU {cpu:.2f} s"
    print(f"  {view:20} {found['runs']:>8,} runs  {times}", flush=True)
    return median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200_000)
    parser.add_argument("--only-sqlite", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "rondel.db")
        asyncio.run(make_real_runs(db))
        multiply(db, options.runs)
        Client(db).submit("retired", "No worker has this agent.")
        print(f"SQLite, {db.stat().st_size / 1e6:.0f} MB", flush=True)
        is_quick = asyncio.run(measure(str(db)))
        if not options.only_sqlite:
            with closing(postgres.Server()) as server:
                copying.copy(str(db), url := server.new_url())
                print("PostgreSQL", flush=True)
                is_quick &= asyncio.run(measure(url))
    return 0 if is_quick else 1


if __name__ == "__main__":
    sys.exit(main())
