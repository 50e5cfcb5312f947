"""`Runtime.records`."""

from collections.abc import Callable, Mapping, Sequence

from rondel.core.agent import Agent
from rondel.core.tenant import Tenant
from rondel.store.database import Database


class Records:
    def __init__(
        self,
        db: Database,
        tenants: Mapping[str, Tenant],
        agents: Sequence[Agent],
        changed: Callable[[], None],
    ) -> None:
        """`changed` tells this process's worker and followers that runs were ended behind their backs."""

    def start(self) -> None:
        """Starts sweeping."""

    async def stop(self) -> None: ...
