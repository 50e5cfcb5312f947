"""Giving a tool's result after the tool has returned `Deferred`."""

import asyncio
from typing import Any

from rondel.common import checks
from rondel.intake import results
from rondel.service.base import Base
from rondel.store.journals.waiting import deferred


class DeferredResults(Base):
    async def resolve(self, handle: str, result: Any = None, *, error: str | None = None) -> None:
        """Gives the result of the call whose `ctx.handle` this is. A second one raises Conflict."""
        await check(self, handle)
        status, value = await asyncio.to_thread(results.checked, result, error)
        await self._write_and_wake(deferred.resolve, handle, status, value)


async def check(service: Base, handle: str) -> None:
    """Raises NotFound or Conflict unless a call awaits its result under this handle."""
    deferred.run_named_by(checks.text("A handle", handle))  # What is no handle at all takes no connection.
    await service._db.read(deferred.check, handle)
