"""This process's part in working on runs. No other file of the service layer knows the scheduler."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from rondel.common.secrets import Secrets
from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.deployment.admission import Admission
from rondel.deployment.models import AgentModels, ModelPool, require_price
from rondel.deployment.ownership import Ownership
from rondel.deployment.resources import open_deployment
from rondel.deployment.runner import Runner
from rondel.deployment.setup import OwnEnvironment
from rondel.learning import jobs as learning
from rondel.live.feed import Feed
from rondel.models.endpoint import Endpoint
from rondel.outbox import jobs as outbox
from rondel.reminders.calendar import Calendar
from rondel.scheduler.protocol import Scheduler, Timers
from rondel.scheduler.temporal import dead_fleet
from rondel.scheduler.temporal.writers import RuntimeHandovers
from rondel.scheduler.worker import Worker, WorkerSettings
from rondel.settings.agent import AgentSettings
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.tenancy import Tenancy
from rondel.settings.tenant import Tenant
from rondel.store.access.vault import Vault
from rondel.store.database import Database
from rondel.store.journals.journal import RunRef
from rondel.store.journals.writing import submitting
from rondel.store.journals.writing.submitting import Submitted
from rondel.store.work import dispatch, jobs, leases, workers
from rondel.tools.deps import PerCall
from rondel.tools.toolbox import Toolbox
from rondel.tracing import jobs as tracing
from rondel.turn.retrieval import Sources

JOB_KINDS = learning.KINDS | outbox.KINDS | tracing.KINDS


class Work:
    """Submits runs, and once it is started also works on them."""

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
        setup: str,
        lease_seconds: float,
        drain_seconds: float,
        concurrency: int,
        vault: Vault,
        fleet: Fleet,
    ) -> None:
        self.vault = vault
        self._fleet = fleet
        self.wanted = bool(worker)
        self.takes_all = self.wanted and worker != "own"
        self.scheduler: Scheduler | None = None
        self.job_kinds = JOB_KINDS
        self._agents, self._tenancy = every_agent, tenancy
        self._settings = WorkerSettings(
            "", list(agents), worker == "own", lease_seconds, drain_seconds, concurrency
        )
        self.ownership = Ownership(
            tenancy, setup, works=self.wanted, is_from_file=isinstance(env, OwnEnvironment)
        )
        self._models = ModelPool(model, models, env, tenancy.region)
        if worker:
            self._models.choose(every_agent.values(), tenancy.served.values())

    @property
    def lease_seconds(self) -> float:
        return self._settings.lease_seconds

    @property
    def drain_seconds(self) -> float:
        return self._settings.drain_seconds

    @property
    def secrets(self) -> list[str]:
        return [secret for endpoint in self._models.every() for secret in endpoint.secrets]

    def require_embedder_price(self, embedder: Embedder, env: Mapping[str, str]) -> None:
        """Under a spend cap, a hosted embedder needs a price. A tenant that is looked up is checked then."""
        agents = self._agents.values()
        if embedder.provider == "local" or not any(
            one.memory or one.knowledge or one.tool_search for one in agents
        ):
            return

        def require(*tenants: Tenant) -> None:
            if any(one.spend for one in agents) or any(one.spend for one in tenants):
                from rondel.embedding.hosted import Hosted

                Hosted(embedder, env).require_price()

        require(*self._tenancy.served.values())
        self._tenancy.vet = require

    def share_models(self, share: Callable[[Endpoint], None]) -> None:
        """Before it is started. `share` is given each model as it is connected."""
        self._models.on_connect = share

    def open(self, stack: contextlib.AsyncExitStack, db: Database) -> None:
        """Whatever its settings, a runtime may be writing to a database that is under Temporal."""
        if db.dialect == "postgres":
            self._handovers = RuntimeHandovers(db, self._fleet)
            stack.push_async_callback(self._handovers.close)

    async def start(
        self,
        stack: contextlib.AsyncExitStack,
        db: Database,
        feed: Feed,
        *,
        calendar: Calendar,
        deps: Any,
        per_call: PerCall | None,
        secrets: Secrets,
        sources: Callable[[Tenant | None], Sources],
        otel: Otel | None,
    ) -> None:
        """Opens the agents and starts a worker, which stops when the stack is closed."""
        deployment = await open_deployment(
            stack,
            self._agents,
            self._models,
            db=db.path,
            vault=self.vault,
            calendar=calendar,
            deps=deps,
            per_call=per_call,
            secrets=secrets,
            sources=sources(None),
            tenancy=self._tenancy,
            otel=otel,
        )
        admission = Admission(db, deployment, self.ownership, sources)
        stack.push_async_callback(admission.close)
        self._runner = Runner(db, feed, deployment, admission)
        id = workers.new_worker(admission.setup, own_only=self._settings.own_only)
        parts = db, feed, self._runner, self.job_kinds, self._settings._replace(id=id)
        if self._fleet.temporal:
            from rondel.scheduler.temporal.worker import TemporalWorker

            self.scheduler = self._temporal = TemporalWorker(*parts, self._handovers.thread())
        else:
            if db.dialect == "postgres":
                if before := await db.read(dispatch.read):
                    await dead_fleet.strike_off_if_dead(db, before.place)
                await db.write(dispatch.leave, id, self._settings.agents, self._settings.lease_seconds)
            self.scheduler = Worker(*parts)
        stack.push_async_callback(self.scheduler.stop)

    @property
    def is_under_temporal(self) -> bool:
        return self.wanted and bool(self._fleet.temporal)

    async def join_temporal(self, timers: Timers) -> None:
        await self._temporal.start(self._fleet, timers)

    async def submit(
        self,
        db: Database,
        who: Identity,
        queued: RunQueued,
        key: str | None,
        attached: Mapping[str, File],
        awaiting: contextlib.ExitStack | None = None,
        *,
        tenant: Tenant,
    ) -> Submitted:
        """Stores a run. Until `awaiting` closes, the run's tools see this caller's context variables."""
        if self.scheduler and self._tenancy.was_looked_up(tenant):
            await self._models.check(tenant, self._agents, who.agent)
        stamp = await self.ownership.stamp(db, who.tenant, tenant)
        if not self.scheduler:
            return await db.write(submitting.submit, who, queued, key, attached=attached, stamp=stamp)
        if awaiting:
            awaiting.enter_context(self._runner.awaiting(who.id))
        return await self.scheduler.submit(who, queued, key, attached, stamp)

    @contextlib.contextmanager
    def holding(self, run_id: str) -> Iterator[None]:
        """Meanwhile this process starts none of the run's legs."""
        held = self._runner.deployment.held if self.scheduler else {}
        released = held[run_id] = asyncio.Event()
        try:
            yield
        finally:
            released.set()
            if held.get(run_id) is released:
                del held[run_id]

    def wake(self) -> None:
        if self.scheduler:
            self.scheduler.wake()

    def drop(self, run: RunRef) -> None:
        if self.scheduler:
            self.scheduler.drop(run.n)
            self.scheduler.wake()

    async def is_idle(self, db: Database) -> bool:
        if self.scheduler:
            return await self.scheduler.is_idle()
        return await db.read(jobs.all_idle, leases.Scope(self._settings.agents), self.job_kinds)

    @property
    def slots(self) -> tuple[int, int]:
        """How many runs it can work on at once, and how many it is working on."""
        return self.scheduler.slots if self.scheduler else (0, 0)

    @property
    def toolboxes(self) -> Mapping[str, Toolbox] | None:
        return self._runner.deployment.toolboxes if self.scheduler else None

    def check_choices(
        self, name: str, tenant: Tenant, model: str | None, caps: Mapping[str, Any], *, by_user: bool = False
    ) -> None:
        """Checks the model and the caps that a sender chose. Only a worker is sure to have the models."""
        if not (self.scheduler and (model or "usd" in caps)):
            return
        agent, models = self._agents[name], self._models.of(name, tenant)
        if model:
            models = AgentModels([self._models.named(self._models.listed(model), tenant)], [], {})
        has_cap = "usd" in caps or agent.budget.usd is not None or agent.spend or tenant.spend
        if has_cap and not by_user:  # The error names the model, so a user's run is stopped instead.
            require_price("This run", [models])

    def model_named(self, name: str, tenant: Tenant) -> Endpoint | None:
        """None with no worker, since only a worker has the keys."""
        return self._models.named(name, tenant) if self.scheduler else None


def endpoints_of(agent: AgentSettings, env: Mapping[str, str], tenancy: Tenancy) -> list[Endpoint]:
    """Every model that a worker could call for this agent."""
    pool = ModelPool([], None, env, tenancy.region)
    pool.choose([agent], tenancy.served.values())
    return pool.every()
