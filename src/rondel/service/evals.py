"""What an eval needs of a runtime, beyond what users are given."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from rondel.core.entries import Identity
from rondel.core.run import Run
from rondel.intake import submission
from rondel.learning.jobs import AT_SPEND_CAP
from rondel.service.runs import Runs
from rondel.store.work import write_backs

_WRITE_BACK_SECONDS = 600
_LOOK_SECONDS = 0.02


async def run_as_webhook(service: Runs, who: Identity, input: str, context: Mapping[str, Any]) -> Run:
    """The input is as untrusted as a real payload."""
    queued = submission.first_entry(input, context, trigger="webhook:eval", untrusted=True)
    rules = await service._parts.tenancy.find(who.tenant)
    await service._parts.work.submit(service._db, who, queued, None, {}, tenant=rules)
    return await service.wait(who.id)


async def has_learned(service: Runs, run: Run) -> bool:
    """Waits for the write-backs of the run's person. False if one would wait for a spend cap's next day."""
    who = Identity(run.id, run.agent, run.tenant, run.user, run.thread)
    deadline = time.monotonic() + _WRITE_BACK_SECONDS
    while time.monotonic() < deadline and (reasons := await service._db.read(write_backs.pending, who)):
        if AT_SPEND_CAP in reasons:
            return False
        await asyncio.sleep(_LOOK_SECONDS)
    return True
