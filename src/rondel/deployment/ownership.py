"""Decides whether a run's settings are this runtime's. If they are not, it stays queued for another worker.

A run stays with the setup that accepted it for as long as a worker has that setup. After that, a change in
the agents' own models is taken for a deploy. But a new key in `Runtime(model=)` looks just like another
customer's, so its runs pass on only to the same key, to their tenant's own runtime, or by `adopt`.
The same goes for keys in agents or in `env` that have only ever served one named tenant.
"""

from collections.abc import Collection

from rondel.deployment.setup import account_of, has_agents_keys, is_keyed, is_of_agents
from rondel.settings.tenancy import Tenancy
from rondel.settings.tenant import DEFAULT_TENANT, Tenant
from rondel.store.database import Database
from rondel.store.transaction import Transaction
from rondel.store.work import setups, workers
from rondel.store.work.setups import DECLARED, Stamp

_MOST_REMEMBERED = 10_000
_ADOPT = "If it is this runtime's, as after a change of key, call runtime.adopt(run.id)."
_ANOTHER_KEY = f"It was accepted by a runtime with another key, and none with that is running. {_ADOPT}"


class NotOurs(Exception):
    def __init__(self, why: str | None) -> None:
        self.why = why  # None if a live worker has its settings, so that nothing is amiss.


class Ownership:
    def __init__(self, tenancy: Tenancy, setup: str, *, works: bool, is_from_file: bool) -> None:
        self.setup = setup
        # A program may make a runtime for each customer, with their key in its agents or in `env`.
        self._may_be_a_customers = has_agents_keys(setup) and not is_from_file
        self._tenancy = tenancy
        self._works = works
        self._noted: set[tuple[str, str]] = set()

    @property
    def triggers_stamp(self) -> str:
        """For the runs of this runtime's triggers, which are stored before their tenants are looked up."""
        return self.setup if is_keyed(self.setup) else ""

    async def open(self, db: Database, triggered: Collection[str]) -> None:
        """`triggered` names the tenants of this runtime's triggers."""
        self._noted = set()
        if is_keyed(self.setup):
            await db.write(setups.note, self.setup, {setups.OPENED, *triggered})
        served = self._tenancy.served.values() if self._works else ()
        if listed := [one.name for one in served if self._tenancy.has_settings(one)]:
            await db.write(setups.note, DECLARED, listed)
            self._noted = {(DECLARED, name) for name in listed}

    async def stamp(self, db: Database, name: str, tenant: Tenant) -> str:
        """The stamp to store with a run that this runtime accepts or takes over.

        It names this runtime's settings.
        """
        declared = self._tenancy.has_settings(tenant)
        notes_tenants = is_keyed(self.setup) or self._may_be_a_customers
        for id in (DECLARED,) * declared + (self.setup,) * notes_tenants:
            if (id, name) not in self._noted:
                await db.write(setups.note, id, [name])
                if len(self._noted) > _MOST_REMEMBERED:
                    self._noted.clear()
                self._noted.add((id, name))
        # A runtime that only stores runs may have been given none of its workers' settings.
        is_sure = self._works or declared or not is_of_agents(self.setup)
        return str(Stamp(self.setup, declared)) if is_sure else ""

    async def check(self, db: Database, agent: str, name: str, tenant: Tenant, stored: str) -> None:
        """Raises NotOurs. `stored` is the run's stamp, and `name` its tenant's."""
        stamp, declared = Stamp.read(stored), self._tenancy.has_settings(tenant)
        if stamp.declared and not declared:
            raise _undeclared(name)
        refusal = None
        if stored and stamp.setup != self.setup:
            refusal = await db.read(self._refuse_anothers, agent, name, tenant, stamp.setup)
        elif not stored and (name != DEFAULT_TENANT or is_keyed(self.setup)):
            refusal = await db.read(self._refuse_unstamped, agent, name, tenant)
        if refusal:
            raise refusal

    def _refuse_anothers(
        self, tx: Transaction, agent: str, name: str, tenant: Tenant, setup: str
    ) -> NotOurs | None:
        live = workers.live_setups(tx, agent)
        # A worker for a few threads, such as `rondel chat`, must not hold up a deploy.
        if setup in live and (live[setup] or not is_of_agents(setup)):
            return NotOurs(None)
        if not is_keyed(setup):
            if is_keyed(self.setup) and self._is_a_customers(tx, name):
                return NotOurs(
                    f"It is for the agents' own models, and this runtime has its own key. {_ADOPT}"
                )
            if self._is_another_customers(tx, name, tenant, setup):
                return NotOurs(_ANOTHER_KEY)
        elif account_of(setup) != account_of(self.setup) and not self._serves(tx, name, tenant):
            return NotOurs(_ANOTHER_KEY)
        return None

    def _is_another_customers(self, tx: Transaction, name: str, tenant: Tenant, setup: str) -> bool:
        """Whether the keys of `setup` have served this one tenant alone, and ours have never served it."""
        if not self._may_be_a_customers or name == DEFAULT_TENANT or self._tenancy.has_settings(tenant):
            return False
        return setups.tenants_of(tx, setup, 2) == [name] and self.setup not in setups.of_tenant(tx, name)

    def _refuse_unstamped(self, tx: Transaction, agent: str, name: str, tenant: Tenant) -> NotOurs | None:
        """A run from `Client` or the inbox says nothing of its settings but its tenant."""
        if name != DEFAULT_TENANT:
            theirs = setups.of_tenant(tx, name)
            if DECLARED in theirs and not self._tenancy.has_settings(tenant):
                return _undeclared(name)
            if is_keyed(self.setup) and self.setup in theirs:
                return None
            for setup in filter(is_keyed, theirs):
                if setups.tenants_of(tx, setup, 2) == [name]:
                    return self._refuse_anothers(tx, agent, name, tenant, setup)
        if not is_keyed(self.setup) or self._serves(tx, name, tenant):
            return None
        live = workers.live_setups(tx, agent)
        if any(takes_all and not is_keyed(setup) for setup, takes_all in live.items()):
            return NotOurs(None)
        if any(is_keyed(setup) and account_of(setup) != account_of(self.setup) for setup in live):
            return NotOurs(f"Runtimes with different keys are running, and it names none of them. {_ADOPT}")
        return None

    def _serves(self, tx: Transaction, name: str, tenant: Tenant) -> bool:
        """Whether this runtime's key for the tenant is known to be the tenant's own."""
        if name == DEFAULT_TENANT:
            return False
        if not is_keyed(self.setup):
            return is_of_agents(self.setup) and bool(tenant.models)
        return list(self._tenancy.served) == [name] or self.setup in setups.of_tenant(tx, name)

    def _is_a_customers(self, tx: Transaction, name: str) -> bool:
        """Whether this runtime seems to be one customer's, who must not pay for the platform's runs."""
        ours = setups.tenants_of(tx, self.setup, 2)
        serves_one_other = len(ours) == 1 and ours[0] not in (name, DEFAULT_TENANT)
        return serves_one_other or setups.any_opened_but(tx, account_of(self.setup))


def _undeclared(name: str) -> NotOurs:
    return NotOurs(f"The tenant {name} has settings of its own, and this worker was not given them.")
