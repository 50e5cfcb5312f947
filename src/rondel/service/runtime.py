"""Opening a runtime, and submitting to it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

from rondel.common import checks
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.common.secrets import Secrets
from rondel.common.threads import from_thread
from rondel.core.files import File
from rondel.core.run import Event, OutputT, Run
from rondel.deployment.models import Lineups, choose_lineups
from rondel.deployment.resources import open_crews
from rondel.intake import attachments, submission
from rondel.live import follow
from rondel.models.endpoint import Transport
from rondel.models.providers import provider_keys
from rondel.records.service import Records
from rondel.ring.spares import Spares
from rondel.scheduler.worker import JOB_KINDS, Settings, Worker
from rondel.service.reading import Desk
from rondel.settings.agent import AgentSettings, Models, as_models, under
from rondel.settings.delivery import secrets_of
from rondel.settings.embedder import Embedder
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.tenant import Region, Tenancy, Tenant, as_tones
from rondel.settings.tools.sub_agent import SubAgent
from rondel.store import address
from rondel.store.database import Database
from rondel.store.journals import retries, runs
from rondel.store.journals.runs import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, leases
from rondel.triggers.service import Triggers
from rondel.triggers.settings import Trigger, by_name
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from rondel.embedding.vectors import Vectors
    from rondel.knowledge.library import Library
    from rondel.memory.people import Memory


_IDLE_POLL_SECONDS = 0.05


class Submission(TypedDict, total=False):
    """A thread and a key each belong to one tenant, agent and user."""

    user: str | None
    tenant: str | None
    thread: str | None
    key: str | None
    files: Sequence[File]
    history: Sequence[Mapping[str, str]]
    context: Mapping[str, Any] | None
    delay: float
    traceparent: str | None


class Service(Desk):
    """What the Python API, the server, the command line and the evals all work through."""

    def __init__(
        self,
        agents: Sequence[AgentSettings],
        *,
        db: str | os.PathLike[str] = "rondel.db",
        deps: Any = None,
        triggers: Sequence[Trigger] = (),
        worker: bool | Literal["own"] = True,
        model: Models | None = None,
        models: Mapping[str, Model] | Callable[[str], Model] | None = None,
        embedder: Embedder | None = None,
        server: Server | None = None,
        otel: Otel | None = None,
        tones: Mapping[str, str] | None = None,
        tenants: Sequence[Tenant] = (),
        regions: Sequence[Region] = (),
        region: str | None = None,
        lease_seconds: float = 15,
        drain_seconds: float = 8,
        concurrency: int = 256,
        secrets: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.agents = checks.named("agents", agents, AgentSettings)
        all_agents = _with_sub_agents(self.agents)
        self._tenancy = Tenancy(tenants, regions, region)
        pinned = self._tenancy.region
        self._path = address.checked(pinned.db if pinned else db)
        self._deps = deps
        if worker not in (True, False, "own"):
            raise ConfigError(f"worker must be True, False or 'own', not {worker!r}.")
        self._works = bool(worker)
        self._settings = Settings(
            list(self.agents),
            worker == "own",
            checks.seconds("lease_seconds", lease_seconds),
            checks.seconds("drain_seconds", drain_seconds, zero=True),
            checks.whole("concurrency", concurrency),
        )
        self._env = os.environ if env is None else env
        self._tones = as_tones(tones)
        every, override = all_agents.values(), as_models(model)
        self._lineups = choose_lineups(every, override, self._env, self._tenancy) if worker else Lineups()
        self._spares = Spares(models, self._env, pinned)
        self._embedder = pinned.embedder if pinned else embedder or Embedder()
        # With only scripted models, nothing is downloaded.
        mains = [override or agent.models for agent in every]
        self._scripted = bool(mains) and all(main and isinstance(main[0], Transport) for main in mains)
        self._trigger_settings = [
            one
            for one in by_name(triggers, self.agents).values()
            if not self._tenancy.is_elsewhere(one.tenant)
        ]
        for trigger in self._trigger_settings:
            self._tenancy.rules(trigger.tenant)
        self._server = server or Server()
        self._otel = otel
        listed = [checks.text("A secret", secret) for secret in checks.listed("secrets", secrets)]
        super().__init__(all_agents, Secrets(listed + self._own_secrets(every)))
        self._vectors: Vectors | None = None
        self._memory: Memory | None = None
        self._library: Library | None = None
        self._triggers: Triggers | None = None
        self._records: Records | None = None
        self._stack: contextlib.AsyncExitStack | None = None

    def _own_secrets(self, agents: Collection[AgentSettings]) -> list[str]:
        holders: list[Any] = [*filter(None, [self._otel]), self._server, *self._trigger_settings]
        holders += self._lineups.every()
        holders += [toolset for agent in agents for toolset in agent.toolsets]
        found = [secret for holder in holders for secret in holder.secrets]
        found += [secret for agent in agents for secret in secrets_of(agent.deliver)]
        return [
            *found,
            *address.secrets_in(self._path),
            self._embedder.api_key or "",
            *provider_keys(self._env),
        ]

    async def __aenter__(self) -> Self:
        if self._stack is not None:
            raise RondelError("This runtime is already open.")
        self._stack = contextlib.AsyncExitStack()
        try:
            await self._open(self._stack)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """Leaving is no cancel: runs in flight are handed on to the next worker."""
        try:
            if self._stack is not None:
                await self._stack.aclose()
        finally:
            self._stack = self._database = self._worker = self._triggers = None
            self._vectors = self._memory = self._library = None
            self._feed.fail(
                RondelError("The runtime was closed. The run is stored, and a worker will carry it on.")
            )

    async def _open(self, stack: contextlib.AsyncExitStack) -> None:
        on_change = functools.partial(from_thread, asyncio.get_running_loop(), self._changed_elsewhere)
        database = await asyncio.to_thread(Database, self._path, on_change)
        stack.push_async_callback(asyncio.to_thread, database.close)
        self._database = database
        await stack.enter_async_context(self._feed.linked(database))
        if self._works:
            stack.push_async_callback(self._spares.close)
            crews = await open_crews(
                stack,
                self._all_agents,
                self._lineups,
                db=self._path,
                deps=self._deps,
                secrets=self._secrets,
                sources=self._sources(),
                tenancy=self._tenancy,
                otel=self._otel,
                spares=self._spares,
            )
            self._worker = Worker(database, self._feed, crews, self._settings)
            stack.push_async_callback(self._worker.stop)
        self._records = Records(
            database,
            self._tenancy.served,
            list(self._all_agents.values()),
            self._changed_elsewhere,
            secrets=self._secrets,
            rules=self._tenancy.rules,
            memory=lambda: self._memory._recall if self._memory else None,
        )
        stack.push_async_callback(self._records.stop)
        self._triggers = Triggers(database, self._trigger_settings, self.agents, self._wake)
        stack.push_async_callback(self._triggers.stop)
        if self._works and not self._settings.own_only:
            self._triggers.start()
            self._records.start()

    def _sources(self) -> Sources:
        agents = self._all_agents.values()
        tenants = self._tenancy.served.values()
        segments = {segment for tones in (self._tones, *(one.tones for one in tenants)) for segment in tones}
        personal = segments - {"default"} or any(agent.memory or agent.model_by_segment for agent in agents)
        general = any(agent.knowledge for agent in agents) or any(tenant.knowledge for tenant in tenants)
        return Sources(
            self.memory._recall if personal else None, self.knowledge if general else None, self._tones
        )

    def _changed_elsewhere(self) -> None:
        self._feed.changed_elsewhere()
        if self._triggers:
            self._triggers.changed_elsewhere()
        self._wake()

    def _open_vectors(self) -> "Vectors":
        from rondel.embedding.vectors import Vectors

        if self._vectors is None:
            assert self._stack is not None
            self._vectors = Vectors(self._embedder, self._env, download=not self._scripted)
            self._stack.push_async_callback(self._vectors.close)
        return self._vectors

    @property
    def memory(self) -> "Memory":
        from rondel.memory.people import Memory

        self._memory = self._memory or Memory(self._db, self._open_vectors(), self._tenancy.rules)
        return self._memory

    @property
    def knowledge(self) -> "Library":
        from rondel.knowledge.library import Library

        self._library = self._library or Library(self._db, self._open_vectors())
        return self._library

    @property
    def records(self) -> Records:
        """Erasure, export, retention and the audit."""
        assert self._db and self._records
        return self._records

    @property
    def triggers(self) -> Triggers:
        assert self._db and self._triggers
        return self._triggers

    async def run(
        self, agent: AgentSettings[OutputT] | str, input: str, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Submits a message and returns when its run has ended or waits for a person. No status raises."""
        with contextlib.ExitStack() as awaiting:
            submitted = await self._submit(agent, input, options, awaiting)
            return self._view(await follow.to_rest(self._db, self._feed, submitted.run))

    async def stream(
        self, agent: AgentSettings | str, input: str, **options: Unpack[Submission]
    ) -> AsyncGenerator[Event]:
        """Submits a message and gives its run's events until it ends or waits. Leaving cancels nothing."""
        with contextlib.ExitStack() as awaiting:
            run, state, *_ = await self._submit(agent, input, options, awaiting)
            # A key may name a run that has waited before.
            waits_from = state.seq + (state.status != "waiting")
            events = follow.events(self._db, self._feed, run, self._viewer(run.identity.agent), 0)
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event
                    if event.type == "run.waiting" and event.id >= waits_from:
                        return

    async def submit(
        self, agent: AgentSettings[OutputT] | str, input: str, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Returns as soon as the run is stored. The same `key` gives the same run."""
        return self._view((await self._submit(agent, input, options)).state)

    async def retry(
        self, id: str, *, user: str | None = None, tenant: str | None = None, wait: bool = True
    ) -> Run:
        """Goes on from a failed, stopped or cancelled run's journal, as a new run on its thread.

        Asking again gives the same new run. It returns as `run` does, or with `wait=False` as `submit` does.
        """
        where = submission.where(id, user, tenant)
        ended = await self._db.read(runs.get, where)
        if not ended.parent:
            self._name_of(ended.identity.agent)
        self._tenancy.rules(ended.identity.tenant)
        submitted = await asyncio.shield(self._db.write(retries.submit, where))
        if self._worker:
            self._worker.adopt(submitted.run)
        return self._view(
            await follow.to_rest(self._db, self._feed, submitted.run) if wait else submitted.state
        )

    async def _submit(
        self,
        agent: AgentSettings | str,
        input: str,
        options: Submission,
        awaiting: contextlib.ExitStack | None = None,
    ) -> Submitted:
        """Until `awaiting` closes, the run's tools see this caller's context variables."""
        checks.known_keys("A submission", options, Submission.__annotations__)
        db, key = self._db, submission.name("key", options.get("key"))
        who = submission.identity(
            self._name_of(agent),
            user=options.get("user"),
            tenant=options.get("tenant"),
            thread=options.get("thread"),
        )
        self._tenancy.rules(who.tenant)
        given = options.get("files")
        labels, attached = await asyncio.to_thread(attachments.read, given) if given else ([], {})
        queued = submission.first_entry(
            input,
            options.get("context"),
            delay=options.get("delay") or 0,
            files=labels,
            traceparent=options.get("traceparent"),
            history=options.get("history") or (),
        )
        if self._worker:
            if awaiting:
                awaiting.enter_context(self._worker.awaiting(who.id))
            return await self._worker.submit(who, queued, key, attached)
        return await db.write(runs.submit, who, queued, key, attached=attached)

    async def idle(self) -> None:
        """Returns once none of this runtime's agents has a run or a job that is due or held."""
        scope = self._worker.scope if self._worker else lambda: leases.Scope(list(self.agents))
        fires = self._works and not self._settings.own_only
        while True:
            # A tick that waits for an earlier run can fire only once that run has ended.
            idle = await self._db.read(_idle, scope())
            if not (fires and await self.triggers.catch_up()) and idle:
                return
            await asyncio.sleep(_IDLE_POLL_SECONDS)

    def _name_of(self, agent: AgentSettings | str) -> str:
        name = agent.name if isinstance(agent, AgentSettings) else checks.text("agent", agent)
        if name not in self.agents:
            raise ConfigError(f"This runtime has no agent {name!r}. {nearest(name, self.agents)}")
        if isinstance(agent, AgentSettings) and agent.pin.hash != self.agents[name].pin.hash:
            raise ConfigError(
                f"This runtime was given a different agent named {name!r}. Pass that one, or its name."
            )
        return name


def _idle(tx: Transaction, scope: leases.Scope) -> bool:
    return leases.idle(tx, scope) and jobs.idle(tx, scope, JOB_KINDS)


def _with_sub_agents(named: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
    every = checks.named(
        "agents", [below for one in named.values() for below in under(one, named)], AgentSettings
    )
    for agent in every.values():
        for name in (tool.agent for tool in agent.tools.values() if isinstance(tool, SubAgent)):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to be a sub-agent. {nearest(name, every)}")
            if every[name].spend and name != agent.name:
                raise ConfigError(
                    f"{name} is a sub-agent, and is charged to the agent above it, so its own spend cap "
                    "could not be kept. Put the cap on that agent, or give this one a budget."
                )
    return every
