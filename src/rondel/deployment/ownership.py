"""Decides whether a run's settings are this runtime's. If they are not, it stays queued for another worker.

A new key cannot be told from another customer's by looking at it. So a runtime takes over the runs of
another `model` only when no worker with that one is left, and the database shows it to be the heir.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

from rondel.deployment.setup import is_keyed
from rondel.settings.tenancy import Tenancy
from rondel.settings.tenant import DEFAULT_TENANT, Tenant
from rondel.store.database import Database
from rondel.store.transaction import Transaction
from rondel.store.work import setups, workers
from rondel.store.work.setups import DECLARED, Stamp
from rondel.store.work.workers import PLAIN

# After a restart in which old and new overlapped, the old may be a neighbour who is restarting too.
GRACE_SECONDS = 300
_MOST_REMEMBERED = 10_000


class NotOurs(Exception):
    def __init__(self, why: str | None) -> None:
        self.why = why  # None if a live worker has its settings, so that nothing is amiss.


class _Evidence(NamedTuple):
    setup: str  # The run's. For one that came with none, its customer's, or else this runtime's.
    was_declared: bool
    live: Collection[str] = ()
    is_one_customers: bool = False  # All the runs of that setup named this tenant.
    also_ours: bool = False  # This setup has accepted a run of the tenant too.
    ours_is_anothers: bool = False  # All the runs of this setup named one other tenant.
    opened_at: float = 0


class Ownership:
    def __init__(self, tenancy: Tenancy, setup: str, *, works: bool) -> None:
        self.setup = setup
        self._tenancy = tenancy
        self._works = works
        self._noted: set[tuple[str, str]] = set()
        self._follows: str | None = None
        self._opened_at = 0.0
        self._gone_since: dict[str, float] = {}

    async def open(self, db: Database, triggered: Collection[str]) -> None:
        """The runs of triggers have no stamp, so their tenants are noted as this setup's beforehand."""
        self._opened_at, self._noted, self._gone_since = time.time(), set(), {}
        if is_keyed(self.setup):
            self._follows = await db.write(setups.opened, self.setup)
            await db.write(setups.note, self.setup, set(triggered))
        served = self._tenancy.served.values() if self._works else ()
        if listed := [one.name for one in served if self._tenancy.has_settings(one)]:
            await db.write(setups.note, DECLARED, listed)
            self._noted = {(DECLARED, name) for name in listed}

    async def stamp(self, db: Database, name: str, tenant: Tenant) -> str:
        """For a run that this runtime accepts, or takes over."""
        declared = self._tenancy.has_settings(tenant)
        for id in (DECLARED,) * declared + (self.setup,) * is_keyed(self.setup):
            if (id, name) not in self._noted:
                await db.write(setups.note, id, [name])
                if len(self._noted) > _MOST_REMEMBERED:
                    self._noted.clear()
                self._noted.add((id, name))
        # A runtime that only stores runs may have been given none of its workers' settings.
        return str(Stamp(self.setup, declared)) if self._works or declared or self.setup != PLAIN else ""

    async def check(self, db: Database, agent: str, name: str, tenant: Tenant, stored: str) -> None:
        """Raises NotOurs."""
        stamp, declared = Stamp.read(stored), self._tenancy.has_settings(tenant)
        found = None
        if stamp.setup != self.setup and (stored or name != DEFAULT_TENANT):
            found = await db.read(self._evidence, agent, name, stamp.setup)
        if not declared and (stamp.declared or (not stored and found and found.was_declared)):
            raise NotOurs(f"The tenant {name} has settings of its own, and this worker was not given them.")
        if found is None or found.setup == self.setup:
            return
        if found.setup in found.live:
            self._gone_since.pop(found.setup, None)
            self._follows = None if self._follows == found.setup else self._follows
            raise NotOurs(None)
        if not is_keyed(found.setup) and not self._is_a_customers(found):
            return
        if not is_keyed(found.setup):
            raise NotOurs("It is to run on the agents' own models, and this runtime has a customer's.")
        if found.is_one_customers:
            has_its_model = tenant.models and self.setup == PLAIN
            if not (found.also_ours or has_its_model or list(self._tenancy.served) == [name]):
                raise NotOurs(
                    f"It was accepted by a runtime with a model or key for {name} alone, and none with those "
                    f"is running. Another takes its place by accepting a run for {name}, or listing only it."
                )
        elif not self._is_heir(found):
            raise NotOurs(
                "It was accepted by a runtime with another model or key, and none with those is running. A "
                f"runtime that started later takes it over after {GRACE_SECONDS // 60} minutes alone."
            )

    def _is_a_customers(self, found: _Evidence) -> bool:
        """A customer must not pay for the platform's own runs."""
        return is_keyed(self.setup) and (found.ours_is_anothers or self._has_neighbours(found))

    def _has_neighbours(self, found: _Evidence) -> bool:
        return any(is_keyed(one) and one != self.setup for one in found.live)

    def _is_heir(self, found: _Evidence) -> bool:
        if self._has_neighbours(found) or found.opened_at > self._opened_at:
            return False
        if len(self._gone_since) > _MOST_REMEMBERED:
            self._gone_since.clear()
        gone_since = self._gone_since.setdefault(found.setup, time.time())
        return found.setup == self._follows or time.time() - gone_since >= GRACE_SECONDS

    def _evidence(self, tx: Transaction, agent: str, name: str, setup: str) -> _Evidence:
        theirs = setups.of_tenant(tx, name)

        def serves_only_it(id: str) -> bool:
            return name != DEFAULT_TENANT and is_keyed(id) and setups.tenants_of(tx, id, 2) == [name]

        if not setup:
            setup = self.setup if self.setup in theirs else next(filter(serves_only_it, theirs), self.setup)
        if setup == self.setup:
            return _Evidence(setup, DECLARED in theirs)
        ours = setups.tenants_of(tx, self.setup, 2)
        return _Evidence(
            setup,
            DECLARED in theirs,
            workers.live_setups(tx, agent),
            is_one_customers=serves_only_it(setup),
            also_ours=self.setup in theirs,
            ours_is_anothers=len(ours) == 1 and ours[0] not in (name, DEFAULT_TENANT),
            opened_at=setups.opened_at(tx, setup),
        )
