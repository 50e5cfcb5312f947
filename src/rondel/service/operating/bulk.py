"""Cancelling and retrying runs by filter."""

import asyncio
from typing import Unpack

from rondel.common.errors import NotFound
from rondel.core.bulk import BulkResult
from rondel.intake import bulk
from rondel.intake.bulk import BulkOptions
from rondel.service.runs import Runs
from rondel.store.journals import runs
from rondel.store.journals.listing import selection
from rondel.store.journals.runs import Where
from rondel.store.journals.writing import retries

_CANCELLED_AT_ONCE = 16


class Bulk(Runs):
    async def cancel_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Cancels the runs that match the filters and have not ended."""
        result = await self._select(request := bulk.checked("cancel", options))
        for start in range(0, 0 if request.dry_run else len(result.matched), _CANCELLED_AT_ONCE):
            some = result.matched[start : start + _CANCELLED_AT_ONCE]
            for id, why in zip(some, await asyncio.gather(*map(self._cancel_one, some)), strict=True):
                if why:
                    result.skipped[id] = why
                else:
                    result.changed.append(id)
        return result

    async def retry_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Stores a retry of each failed run that matches and has none yet. It does not wait for them."""
        result = await self._select(request := bulk.checked("retry", options))
        for id in () if request.dry_run else result.matched:
            try:
                result.changed.append(await self._retry_one(id))
            except bulk.REFUSALS as refusal:
                result.skipped[id] = str(refusal)
        return result

    async def _select(self, request: bulk.Request) -> BulkResult:
        ids, cursor = await self._db.read(selection.page, request.which, request.action, None)
        while cursor:
            more, cursor = await self._db.read(selection.page, request.which, request.action, cursor)
            ids += more
        result = request.begin(ids)
        if result.matched and not request.dry_run:
            await self._db.write(request.record, len(result.matched))
        return result

    async def _cancel_one(self, id: str) -> str | None:
        """Why it was not cancelled, if it was not."""
        try:
            _, has_ended_now = await self._cancel(await self._db.read(runs.find, Where(id)))
        except NotFound as error:
            return str(error)
        return None if has_ended_now else bulk.HAS_ENDED

    async def _retry_one(self, id: str) -> str:
        if (await self._db.read(runs.find, Where(id))).identity.agent in self._parts.agents:
            return (await self.retry(id, wait=False)).id
        # Another process has its agent.
        return (await self._db.write(retries.submit, Where(id))).run.identity.id
