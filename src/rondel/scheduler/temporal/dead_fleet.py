"""Lets a database leave Temporal soon after its last workers were killed, with none left to unlist them."""

import asyncio
import contextlib

from rondel.common.errors import RondelError
from rondel.store.database import Database
from rondel.store.work import workers
from rondel.store.work.dispatch import TemporalLocation

# A live worker has its heartbeats going again by then, if Temporal itself has only just come back.
_SECOND_LOOK_SECONDS = 5


async def strike_off_if_dead(db: Database, place: TemporalLocation) -> None:
    """If Temporal cannot be asked, the workers stay listed until their rows run out."""
    with contextlib.suppress(RondelError):
        if not (listed := await db.read(workers.listed)):
            return
        from rondel.scheduler.temporal.connection import Connection

        connection = await Connection.open_at(place)
        for pause in (0, _SECOND_LOOK_SECONDS):
            await asyncio.sleep(pause)
            for worker in listed:
                if await connection.hears_from(worker):
                    return
        for worker in listed:
            await db.write(workers.strike_off, worker)
