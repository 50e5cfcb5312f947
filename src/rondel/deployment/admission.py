"""Gives a claimed run or job its own tenant's settings, or says that this worker must leave it."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

from rondel.common.errors import ConfigError, LookupFailed, StoreError
from rondel.core.entries import Identity
from rondel.core.state import RunState
from rondel.deployment.ownership import NotOurs, Ownership
from rondel.deployment.resources import Deployment
from rondel.deployment.setup import is_of_agents
from rondel.settings.tenant import Tenant
from rondel.store.database import Database
from rondel.store.journals.journal import RunRef
from rondel.store.work import setups
from rondel.turn.retrieval import Sources

log = logging.getLogger("rondel")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5
# A tenant that was left is forgotten after this long. If it still has runs, the next claim finds out.
_FORGOTTEN_AFTER = 600
_MOST_REMEMBERED = 2_000


class Admission:
    def __init__(
        self,
        db: Database,
        deployment: Deployment,
        ownership: Ownership,
        sources_for: Callable[[Tenant], Sources],
    ) -> None:
        self.setup = ownership.setup
        self.on_change: Callable[[], None] = lambda: None  # Runs that were left may now be taken.
        self._db = db
        self._deployment = deployment
        self._ownership = ownership
        self._sources_for = sources_for
        self._left: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._skipped: deque[int] = deque(maxlen=_MOST_REMEMBERED)

    @property
    def left(self) -> list[tuple[str, str]]:
        """The tenants and stamps whose runs and jobs are not to be claimed for now."""
        return list(self._left)

    @property
    def skipped(self) -> list[int]:
        """The runs that this worker will not claim again."""
        return list(self._skipped)

    def require_choices(self, run: RunRef, state: RunState) -> None:
        """Raises NotOurs if the run's `model`, or the agent that it was handed to, is not known here."""
        try:
            agent = (state.handing and state.handing.hands_to) or state.shown.agent
            if state.started and agent not in self._deployment.agents:
                raise ConfigError(f"It was handed to the agent {agent!r}, which is not known here.")
            if state.model:
                self._deployment.models.require(state.model)
        except ConfigError as error:
            why = self._deployment.secrets.redact(str(error))
            self.skip(run, why)
            raise NotOurs(why) from None

    def skip(self, run: RunRef, why: str) -> None:
        if run.n not in self._skipped:  # A claim that was already under way may take it once more.
            self._skipped.append(run.n)
            log.warning("This worker leaves %s queued. %s", run.identity.id, why)

    def admitted(self, run: RunRef, stamp: str | None) -> contextlib.AbstractAsyncContextManager[Deployment]:
        """Raises NotOurs as it is entered. A run with no `stamp` was accepted here a moment ago."""
        if stamp is None and not self._deployment.tenancy.looks_up:
            return contextlib.nullcontext(self._deployment)
        return self._checked(run, stamp)

    @contextlib.asynccontextmanager
    async def _checked(self, run: RunRef, stamp: str | None) -> AsyncIterator[Deployment]:
        who, deployment = run.identity, self._deployment
        stamp = await self._db.read(setups.stamp_of, run) if stamp is None else stamp
        try:
            tenant = await self._tenant(who, stamp)
        except NotOurs as refusal:
            self._leave(who, stamp, refusal.why)
            raise
        own = await self._ownership.stamp(self._db, who.tenant, tenant)
        if own != stamp and (stamp or not is_of_agents(self.setup) or setups.Stamp.read(own).declared):
            await self._db.write(setups.restamp, run, own)
        if not deployment.tenancy.was_looked_up(tenant):
            yield deployment
            return
        async with deployment.models.lent_to(tenant) as (tenant, endpoints):
            secrets = deployment.secrets.copy()
            secrets.include(secret for endpoint in endpoints for secret in endpoint.secrets)
            yield deployment._replace(
                tenancy=deployment.tenancy.listing(tenant), secrets=secrets, sources=self._sources_for(tenant)
            )

    async def _tenant(self, who: Identity, stamp: str) -> Tenant:
        deployment = self._deployment
        try:
            tenant = await deployment.tenancy.find(who.tenant)
            await self._ownership.check(self._db, who.agent, who.tenant, tenant, stamp)
            if deployment.tenancy.was_looked_up(tenant):
                await deployment.models.check(tenant, deployment.agents, who.agent)
                async with deployment.models.lent_to(tenant) as (_, endpoints):
                    await deployment.models.connect(endpoints, deployment.executor.threads)
        except (ConfigError, LookupFailed) as error:
            raise NotOurs(deployment.secrets.redact(str(error))) from None
        return tenant

    def _leave(self, who: Identity, stamp: str, why: str | None) -> None:
        if (who.tenant, stamp) not in self._left:
            if len(self._left) >= _MOST_REMEMBERED:
                self._left.pop(next(iter(self._left))).cancel()
            self._left[who.tenant, stamp] = asyncio.create_task(self._watch(who, stamp, why))

    async def _watch(self, who: Identity, stamp: str, why: str | None) -> None:
        """Checks again from time to time, without claiming anything, until this worker may take such runs."""
        pause, until, said = _FIRST_PAUSE, time.monotonic() + _FORGOTTEN_AFTER, None
        try:
            while time.monotonic() < until:
                if why and why != said:
                    log.warning(
                        "This worker leaves work of the tenant %r queued. %s", who.tenant, said := why
                    )
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)
                try:
                    await self._tenant(who, stamp)
                    return
                except NotOurs as refusal:
                    if why := refusal.why:
                        await self._db.write(setups.explain, who.tenant, stamp, note_of(why))
        except StoreError:  # The worker's claims meet it too, and report it.
            pass
        finally:
            if self._left.get((who.tenant, stamp)) is asyncio.current_task():
                del self._left[who.tenant, stamp]
                self.on_change()

    async def close(self) -> None:
        watching, self._left = list(self._left.values()), {}
        for task in watching:
            task.cancel()
        await asyncio.gather(*watching, return_exceptions=True)


def note_of(why: str) -> str:
    return f"It is queued until a worker has its settings. {why}"
