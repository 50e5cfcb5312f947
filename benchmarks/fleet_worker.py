"""A worker for fleet.py. For each line on its input, it prints the CPU seconds that it has used.

fleet_worker.py own|procrastinate|memory PROVIDER_URL SLOTS, with the database in FLEET_DB
"""

import asyncio
import contextlib
import logging
import os
import sys
import time
from unittest import mock

from fleet_parts import PRICE

from rondel import Agent, Budget, Embedder, Model, Runtime
from rondel.store import address, signals
from rondel.store.journals.writing import submitting
from rondel.store.work import leases

DEFER = (
    "SELECT procrastinate_defer_jobs_v1(ARRAY[ROW('runs', 'drive', 0, ?::text, NULL, ?::jsonb, NULL)"
    "::procrastinate_job_to_defer_v1])"
)


async def look_up(ref: str) -> str:
    """Finds an order."""
    return f"Order {ref} has shipped."


def runtime(db, url, *, memory=False, **settings):
    model = Model("openai-chat:stand-in", base_url=url, price=PRICE)
    agent = Agent(
        "a",
        model=model,
        instructions="Help.",
        tools=[look_up],
        budget=Budget(usd=1),
        memory=memory,
        memory_wait=60,
    )
    return Runtime([agent], db=db, embedder=Embedder("openai:stand-in", base_url=url), **settings)


def submit_and_defer(tx, who, queued):
    """A job that holds only an id, deferred in the transaction that stores the run."""
    with mock.patch.object(signals, "due", lambda *_: None):  # Procrastinate sends its own signal.
        run = submitting.submit(tx, who, queued, None).run
    tx.execute_many(DEFER, [(f"thread {run.thread}", f'{{"n": {run.n}}}')])


@contextlib.asynccontextmanager
async def behind_procrastinate(rondel, db, slots):
    """Procrastinate finds the work, and the same leases, epochs and driver do it. Only the happy path."""
    import procrastinate

    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    parts, worker = address.url(db), rondel._work.scheduler
    options = {"options": f"-c search_path={parts.schema}"}
    app = procrastinate.App(
        connector=procrastinate.PsycopgConnector(conninfo=parts.for_libpq, kwargs=options)
    )
    leases.claim, signals.look = lambda *_, **__: [], lambda tx: None

    def claim_one(tx, n):
        rows = tx.lock(f"{leases._TO_CLAIM} WHERE runs.n = ? AND head = 1 AND status = 'queued'", [n])
        return leases.take(tx, rows, 15)

    @app.task(name="drive")
    async def drive(n):
        [claim] = await rondel._db.write(claim_one, n)
        worker._start(claim)
        await worker._held[n].task

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        settings = {"concurrency": slots, "install_signal_handlers": False, "delete_jobs": "successful"}
        working = asyncio.create_task(app.run_worker_async(**settings))
        yield
        working.cancel()


async def main(kind, url, slots):
    db = os.environ["FLEET_DB"]
    async with contextlib.AsyncExitStack() as stack:
        rondel = await stack.enter_async_context(runtime(db, url, memory=kind == "memory", concurrency=slots))
        if kind == "procrastinate":
            await stack.enter_async_context(behind_procrastinate(rondel, db, slots))
        print("ready", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(time.process_time(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
