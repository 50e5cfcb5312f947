"""This process's part in working on runs. No other file of the service layer knows the worker."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

from rondel.common.secrets import Secrets
from rondel.core.files import File
from rondel.core.journal import Entry, Identity
from rondel.deployment.models import Lineups, choose_lineups
from rondel.deployment.resources import open_crews
from rondel.live.feed import Feed
from rondel.models.endpoint import Endpoint
from rondel.ring.spares import Spares
from rondel.scheduler.worker import JOB_KINDS, Settings, Worker
from rondel.settings.agent import AgentSettings
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.tenant import Tenancy, Tenant
from rondel.store.database import Database
from rondel.store.journals import runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, leases
from rondel.tools.toolbox import Toolbox
from rondel.turn.retrieval import Sources


class Work:
    """Until it is started, it only writes to the database."""

    def __init__(
        self,
        agents: Mapping[str, AgentSettings],
        every_agent: Mapping[str, AgentSettings],
        *,
        worker: bool | Literal["own"],
        model: list[Model],
        models: Mapping[str, Model] | Callable[[str], Model] | None,
        env: Mapping[str, str],
        tenancy: Tenancy,
        lease_seconds: float,
        drain_seconds: float,
        concurrency: int,
    ) -> None:
        self.wanted = bool(worker)
        self.takes_all = self.wanted and worker != "own"
        self.worker: Worker | None = None
        self._agents, self._tenancy = every_agent, tenancy
        self._settings = Settings(list(agents), worker == "own", lease_seconds, drain_seconds, concurrency)
        self._lineups = choose_lineups(every_agent.values(), model, env, tenancy) if worker else Lineups()
        self._spares = Spares(models, env, tenancy.region)

    @property
    def secrets(self) -> list[str]:
        return [secret for endpoint in self._lineups.every() for secret in endpoint.secrets]

    async def start(
        self,
        stack: contextlib.AsyncExitStack,
        db: Database,
        feed: Feed,
        *,
        deps: Any,
        secrets: Secrets,
        sources: Sources,
        otel: Otel | None,
    ) -> None:
        """It works until the stack is closed."""
        stack.push_async_callback(self._spares.close)
        crews = await open_crews(
            stack,
            self._agents,
            self._lineups,
            db=db.path,
            deps=deps,
            secrets=secrets,
            sources=sources,
            tenancy=self._tenancy,
            otel=otel,
            spares=self._spares,
        )
        self.worker = Worker(db, feed, crews, self._settings)
        stack.push_async_callback(self.worker.stop)

    async def submit(
        self,
        db: Database,
        who: Identity,
        queued: Entry,
        key: str | None,
        attached: Mapping[str, File],
        awaiting: contextlib.ExitStack | None = None,
    ) -> Submitted:
        """Until `awaiting` closes, the run's tools see this caller's context variables."""
        if not self.worker:
            return await db.write(runs.submit, who, queued, key, attached=attached)
        if awaiting:
            awaiting.enter_context(self.worker.awaiting(who.id))
        return await self.worker.submit(who, queued, key, attached)

    def wake(self) -> None:
        if self.worker:
            self.worker.wake()

    def adopt(self, run: RunRef) -> None:
        if self.worker:
            self.worker.adopt(run)

    def drop(self, run: RunRef) -> None:
        if self.worker:
            self.worker.drop(run.n)
            self.worker.wake()

    async def is_idle(self, db: Database) -> bool:
        scope = self.worker.scope() if self.worker else leases.Scope(list(self._settings.agents))
        return await db.read(_idle, scope)

    @property
    def slots(self) -> tuple[int, int]:
        """How many runs it can work on at once, and how many it is working on."""
        return self.worker.slots if self.worker else (0, 0)

    @property
    def toolboxes(self) -> dict[str, Toolbox] | None:
        return {name: crew.toolbox for name, crew in self.worker._crews.items()} if self.worker else None

    def model_named(self, name: str, tenant: Tenant) -> Endpoint | None:
        """None with no worker, since only a worker has the keys."""
        return self._spares.find(name, tenant) if self.worker else None


def endpoints_of(agent: AgentSettings, env: Mapping[str, str], tenancy: Tenancy) -> list[Endpoint]:
    """Every model that a worker could call for this agent."""
    return list(choose_lineups([agent], [], env, tenancy).every())


def _idle(tx: Transaction, scope: leases.Scope) -> bool:
    return leases.idle(tx, scope) and jobs.idle(tx, scope, JOB_KINDS)
