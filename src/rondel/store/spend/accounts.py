"""Who pays for a call that has no journal, as an embedding has none.

Such a call is charged its worst case before it is sent, and corrected afterwards, so a crash leaves no debt.
"""

import asyncio
import contextlib
import contextvars
import random
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from rondel.common.errors import RondelError
from rondel.core.calls.question import AtSpendCap
from rondel.core.costs.budget import SpendCap
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.store.database import Database
from rondel.store.journals.journal import Fenced
from rondel.store.spend import charges
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

_PATIENCE_SECONDS = 30


class Account(NamedTuple):
    db: Database
    tenant: str = DEFAULT_TENANT
    user: str | None = None
    agent: str | None = None
    caps: Callable[[], Sequence[SpendCap]] = tuple
    job: Job | None = None  # Once it has been erased, nothing more is written under its person's name.

    async def charge(self, tokens: int, usd: Decimal | None) -> charges.Advance:
        """Raises if a spend cap leaves no room."""
        caps = self.caps() if usd else ()

        def fenced(tx: Transaction) -> charges.Advance | bool:
            if self.job:
                jobs.fence(tx, self.job)
            return charges.advance(tx, (self.tenant, self.user, self.agent), caps, tokens, usd)

        deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS
        try:
            while (charged := await self.db.write(fenced)) is True:
                if asyncio.get_running_loop().time() > deadline:
                    break
                await asyncio.sleep(random.uniform(0.01, 0.1))
        except Fenced:  # A run may share this call, and must not take the job's end for its own.
            raise RondelError("The job that asked for an embedding has ended.") from None
        if isinstance(charged, bool):
            raise AtSpendCap("A spend cap leaves no room for an embedding.", transient=True)
        return charged

    async def correct(self, advance: charges.Advance, tokens: int, usd: Decimal | None) -> None:
        await self.db.write(charges.correct, advance, tokens, usd)


# Set by the worker for each run and each job.
current: contextvars.ContextVar[Account | None] = contextvars.ContextVar("account", default=None)


@contextlib.contextmanager
def paying(db: Database, tenant: str | None = None, user: str | None = None) -> Iterator[None]:
    """For what the application asks for, which counts and is never refused. In a run, the run pays."""
    own = current.get()
    token = current.set(own if own and own.db is db else Account(db, tenant or DEFAULT_TENANT, user))
    try:
        yield
    finally:
        current.reset(token)
