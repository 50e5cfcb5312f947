"""Cancelling and retrying runs by filter."""

from typing import Unpack

from rondel.common.errors import Conflict
from rondel.core.bulk import BulkResult
from rondel.intake import bulk
from rondel.intake.bulk import BulkOptions
from rondel.service.runs import Runs
from rondel.store.journals import runs
from rondel.store.journals.runs import Where
from rondel.store.journals.writing import retries

_CANCELLED_AT_ONCE = 16


class Bulk(Runs):
    async def cancel_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Cancels the runs that match the filters and have not ended."""
        request = bulk.checked("cancel", options)
        return await request.carry_out(self._db, self._cancel_one, _CANCELLED_AT_ONCE)

    async def retry_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Stores a retry of each failed run that matches and has none yet. It does not wait for them."""
        return await bulk.checked("retry", options).carry_out(self._db, self._retry_one)

    async def _cancel_one(self, id: str) -> str:
        _, has_ended_now = await self._cancel(await self._db.read(runs.find, Where(id)))
        if not has_ended_now:
            raise Conflict(bulk.HAS_ENDED)
        return id

    async def _retry_one(self, id: str) -> str:
        if (await self._db.read(runs.find, Where(id))).identity.agent in self._parts.agents:
            return (await self.retry(id, wait=False)).id
        # Another process has its agent.
        return (await self._db.write(retries.submit, Where(id))).run.identity.id
