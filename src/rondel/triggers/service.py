"""`Runtime.triggers`."""

from collections.abc import Callable, Collection, Sequence

from rondel.store.database import Database
from rondel.triggers.settings import Trigger


class Triggers:
    def __init__(
        self, db: Database, triggers: Sequence[Trigger], agents: Collection[str], wake: Callable[[], None]
    ) -> None:
        """`wake` tells this process's worker that a run was stored."""

    def start(self) -> None:
        """Starts firing ticks and reading the inbox."""

    def changed_elsewhere(self) -> None:
        """Another process has written to the database."""

    async def stop(self) -> None: ...
