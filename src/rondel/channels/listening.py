"""Has one process at a time listen for a channel's events: under a lease, or as Temporal assigns it."""

import asyncio
import contextlib
import logging
import time

from rondel.channels.opened import OpenChannel
from rondel.channels.protocol import Take
from rondel.common.errors import StoreError
from rondel.common.ids import new_id
from rondel.common.times.retry_after import NotBefore
from rondel.store import chats
from rondel.store.database import Database

log = logging.getLogger("rondel")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30


async def under_a_lease(db: Database, channel: OpenChannel, take: Take, lease: float) -> None:
    """Listens whenever this process holds the channel's lease, until it is cancelled.

    Two that overlap do no harm, since an event that comes twice makes one run.
    """
    holder, listening = (channel.settings.tenant, channel.name, new_id("listener")), None
    try:
        while True:
            try:
                left = await db.write(chats.hold_listening, *holder, lease)
            except StoreError:  # No event could be stored either. The worker reports it.
                left = lease / 3
            if not left:
                listening = listening or asyncio.create_task(listen(channel, take))
            elif listening:
                await _stop(listening)
                listening = None
            await asyncio.sleep(min(left, lease) or lease / 3)
    finally:
        if listening:
            await _stop(listening)
        with contextlib.suppress(StoreError):
            await db.write(chats.stop_listening, *holder)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


async def listen(channel: OpenChannel, take: Take) -> None:
    """Keeps the channel listening, with a growing pause after each failure, until it is cancelled."""
    pause, reported = _FIRST_PAUSE, None
    while True:
        began, least = time.monotonic(), 0.0
        try:
            await channel.messenger.listen(take)
        except Exception as error:
            least = error.seconds if isinstance(error, NotBefore) else 0
            if reported != (reported := channel.explain(error)):
                log.error("The channel %s cannot listen, and will keep trying. %s", channel.name, reported)
        if time.monotonic() - began > _LONGEST_PAUSE:
            pause, reported = _FIRST_PAUSE, None
        await asyncio.sleep(max(pause, least))
        pause = min(2 * pause, _LONGEST_PAUSE)
