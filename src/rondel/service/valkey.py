"""A runtime's use of Valkey, where its fleet has one."""

import asyncio
import contextlib
from collections.abc import Callable

from rondel.deployment.setup import source_of_keys
from rondel.live.valkey import connection, places
from rondel.live.valkey.rates import FleetRates
from rondel.models.endpoint import Endpoint
from rondel.settings.fleet import Fleet
from rondel.store import signals
from rondel.store.database import Database

_LOOK_SECONDS = 1

check = connection.verify


class ValkeyServices:
    def __init__(self, fleet: Fleet) -> None:
        self.server = connection.Valkey(fleet)
        self.rates = FleetRates(self.server)

    def share_places(self, endpoint: Endpoint) -> None:
        places.share(self.server, endpoint, source_of_keys(endpoint.model))

    async def open(self, stack: contextlib.AsyncExitStack, db: Database, look: Callable[[], None]) -> None:
        """Connects, and calls `look` each second.

        A signal can be lost, since Valkey may be down or its writer dead.
        """

        async def keep_looking() -> None:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                look()

        await stack.enter_async_context(self.server.opened(await db.read(signals.secret_word)))
        stack.callback(asyncio.create_task(keep_looking()).cancel)
