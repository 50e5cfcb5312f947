"""What an export, an erasure and a sweep cost on a SQLite file of 50,000 runs, by 50 people."""

import asyncio
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from rondel import Agent, Runtime, Tenant
from rondel.testing import ScriptedModel

RUNS, THREADS, PEOPLE, OLD = 50_000, 5_000, 50, 5_000


def multiply(db: Path) -> None:
    """Copies the one real run's journal."""
    with closing(sqlite3.connect(db)) as connection, connection:
        entries = connection.execute("SELECT seq, type, at, data, body FROM journal").fetchall()
        connection.executemany(
            "INSERT INTO threads (n, tenant, user, agent, name) VALUES (?, 't', ?, 'a', ?)",
            [(n, f"u{n % PEOPLE}", f"t{n}") for n in range(2, THREADS + 1)],
        )
        copies = range(2, RUNS + 1)
        connection.executemany(
            "INSERT INTO runs (n, id, tenant, agent, thread, status, head, turn, created_at, due_at, "
            "ended_at) VALUES (?, ?, 't', 'a', ?, 'done', 0, ?, 0, 0, ?)",
            [
                (n, f"r{n}", n % THREADS + 1, n // THREADS + 1, n if n < OLD + 2 else time.time())
                for n in copies
            ],
        )
        connection.executemany(
            "INSERT INTO journal (run, tenant, seq, type, at, data, body) VALUES (?, 't', ?, ?, ?, ?, ?)",
            ((n, *entry) for n in copies for entry in entries),
        )


async def main(db: Path) -> None:
    agent, who = Agent("a", model=ScriptedModel(["ok " * 300])), {"user": "u7", "tenant": "t"}
    async with Runtime([agent], db=db) as rondel:
        await rondel.run(agent, "hello " * 200, user="u1", tenant="t")
    multiply(db)
    print(f"{db.stat().st_size / 1e6:.0f} MB")
    async with Runtime([], db=db, worker=False, tenants=[Tenant("t", retention={"runs": "30d"})]) as rondel:
        for name, work in {
            f"export {RUNS // PEOPLE:,} runs": lambda: rondel.records.export(**who),
            f"erase {RUNS // PEOPLE:,} runs": lambda: rondel.records.erase(**who, compact=False),
            "compact": rondel.records.compact,
            f"sweep {OLD:,} runs": rondel.records.sweep,
        }.items():
            start = time.perf_counter()
            await work()
            print(f"{name}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "rondel.db")))
