"""How much work there is, and what it has cost."""

import asyncio
from collections.abc import Sequence
from typing import Any

from rondel.common import checks, heavy
from rondel.common.errors import StoreError
from rondel.intake import submission
from rondel.service.base import Base
from rondel.settings.agent import AgentSettings
from rondel.store.spend import reports
from rondel.store.work import load, workers

Count = load.Count
Report = reports.Report
RECENT_SECONDS = load.RECENT_SECONDS

_PING_SECONDS = 5
_ALL = 10**9


class Load(Base):
    async def spend(
        self,
        *,
        days: int = 30,
        tenant: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        by: Sequence[str] = ("day", "agent", "user"),
    ) -> list[dict[str, Any]]:
        """What model calls have cost, as JSON rows. `by` is any of day, tenant, user and agent."""
        for group in checks.listed("by", by) or [None]:
            checks.choice("by", group, reports.GROUPS)
        owner = (*submission.where(None, user, tenant)[1:3], submission.name("agent", agent))
        return (await spent(self, Report(checks.whole("days", days), owner, by), _ALL, None))[0]

    async def has_worker(self, agent: AgentSettings | str) -> bool:
        """Whether any process that works on this agent's runs has been heard from within its lease."""
        return await self._db.read(
            workers.any_alive, agent.name if isinstance(agent, AgentSettings) else agent
        )


async def spent(
    service: Base, asked: Report, limit: int, cursor: str | None
) -> tuple[list[dict[str, Any]], str | None]:
    """A page, and the cursor of the next."""
    asked = asked._replace(by=list(dict.fromkeys(asked.by)))
    with heavy.under_way():
        return await service._db.read(reports.report, asked, limit, cursor)


async def queued(service: Base, tenant: str, user: str | None) -> tuple[int, int]:
    return await service._db.read(load.queued, tenant, user)


async def counts(service: Base, tenant: str | None) -> list[Count]:
    return await service._db.read(load.counts, tenant)


async def ping(service: Base) -> None:
    try:
        async with asyncio.timeout(_PING_SECONDS):
            await service._db.read(lambda tx: tx.execute("SELECT max(n) FROM runs"))
    except TimeoutError:
        raise StoreError(f"The database has not answered for {_PING_SECONDS} seconds.") from None
