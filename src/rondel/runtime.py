"""The Python API."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, get_args

from rondel.config import Config
from rondel.core import checks
from rondel.core.agent import Agent, Models, as_models, under
from rondel.core.approval import Approval, ApprovalStatus, Decision
from rondel.core.delivery import secrets_of
from rondel.core.embedder import Embedder
from rondel.core.ending import End
from rondel.core.errors import ConfigError, Conflict, NotFound, RondelError, nearest
from rondel.core.files import File
from rondel.core.otel import Otel
from rondel.core.run import Event, OutputT, Run, Status
from rondel.core.secrets import Secrets
from rondel.core.server import Server
from rondel.core.state import RunState
from rondel.core.sub_agent import SubAgent
from rondel.core.tenant import Region, Tenancy, Tenant, as_tones
from rondel.core.tool import Approver
from rondel.models.endpoint import Transport
from rondel.models.providers import provider_keys
from rondel.records.service import Records
from rondel.scheduling import attachments, decisions, follow, submission
from rondel.scheduling.crews import open_crews
from rondel.scheduling.feed import Feed
from rondel.scheduling.models import Lineups, choose_lineups
from rondel.scheduling.worker import JOB_KINDS, Settings, Worker
from rondel.store import address, approvals, commit, files, jobs, journal, leases, runs, spend, workers
from rondel.store.approvals import Which
from rondel.store.database import Database
from rondel.store.journal import RunRef
from rondel.store.runs import Submitted, Where
from rondel.store.transaction import Transaction
from rondel.tools.threads import from_thread
from rondel.trace.views import Role, Viewer, approval_of, events_of, run_of
from rondel.triggers.service import Triggers
from rondel.triggers.settings import Trigger, by_name
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from rondel.embedding.vectors import Vectors
    from rondel.knowledge.library import Library
    from rondel.memory.people import Memory

T = TypeVar("T")

_IDLE_POLL_SECONDS = 0.05
_ROLES = get_args(Role)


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


class Runtime:
    """Runs agents against one database. Use it with `async with`.

    An open runtime works on its own agents' runs, whoever submitted them. With `worker="own"` it works only
    on the threads that it submitted to, and with `worker=False` on nothing. It serves the tenants of one
    `region`, on that region's database, or else the tenants that are pinned to none.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        *,
        db: str | os.PathLike[str] = "rondel.db",
        deps: Any = None,
        triggers: Sequence[Trigger] = (),
        worker: bool | Literal["own"] = True,
        model: Models | None = None,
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
        self.agents = checks.named("agents", agents, Agent)
        self._all_agents = _with_sub_agents(self.agents)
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
        every, override = self._all_agents.values(), as_models(model)
        self._lineups = choose_lineups(every, override, self._env, self._tenancy) if worker else Lineups()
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
        self._secrets = Secrets(
            [checks.text("A secret", secret) for secret in checks.listed("secrets", secrets)]
            + self._own_secrets()
        )
        self._vectors: Vectors | None = None
        self._memory: Memory | None = None
        self._library: Library | None = None
        self._triggers: Triggers | None = None
        self._records: Records | None = None
        self._feed = Feed()
        self._stack: contextlib.AsyncExitStack | None = None
        self._database: Database | None = None
        self._worker: Worker | None = None

    def _own_secrets(self) -> list[str]:
        agents = self._all_agents.values()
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

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] = "rondel.toml", **overrides: Any) -> Self:
        """`overrides` are arguments of `Runtime`, and win over the file."""
        return cls(**Config.read(path).runtime_arguments(overrides))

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
            )
            self._worker = Worker(database, self._feed, crews, self._settings)
            stack.push_async_callback(self._worker.stop)
        self._records = Records(
            database, self._tenancy.served, list(self._all_agents.values()), self._changed_elsewhere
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
        return Sources(self.memory if personal else None, self.knowledge if general else None, self._tones)

    def _changed_elsewhere(self) -> None:
        self._feed.changed_elsewhere()
        if self._triggers:
            self._triggers.changed_elsewhere()
        self._wake()

    def _wake(self) -> None:
        if self._worker:
            self._worker.wake()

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

        self._memory = self._memory or Memory(self._db, self._open_vectors())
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

    @property
    def _db(self) -> Database:
        if self._database is None:
            raise RondelError("This runtime is not open. Use it inside `async with`.")
        return self._database

    def asgi(self) -> "ASGIApp":
        """The HTTP API and the console over this runtime, to mount in an application."""
        from rondel.server.app import build

        return build(self, self._server)

    async def run(
        self, agent: Agent[OutputT] | str, input: str, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Submits a message and returns when its run has ended or waits for a person. No status raises."""
        submitted = await self._submit(agent, input, options)
        return self._view(await follow.to_rest(self._db, self._feed, submitted.run))

    async def stream(
        self, agent: Agent | str, input: str, **options: Unpack[Submission]
    ) -> AsyncGenerator[Event]:
        """Submits a message and gives its run's events until it ends or waits. Leaving cancels nothing."""
        run, state, *_ = await self._submit(agent, input, options)
        # A key may name a run that has waited before.
        waits_from = state.seq + (state.status != "waiting")
        events = follow.events(self._db, self._feed, run, self._viewer(run.identity.agent), 0)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event
                if event.type == "run.waiting" and event.id >= waits_from:
                    return

    async def submit(
        self, agent: Agent[OutputT] | str, input: str, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Returns as soon as the run is stored. The same `key` gives the same run."""
        return self._view((await self._submit(agent, input, options)).state)

    async def _submit(self, agent: Agent | str, input: str, options: Submission) -> Submitted:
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
            return await self._worker.submit(who, queued, key, attached)
        return await db.write(runs.submit, who, queued, key, attached=attached)

    async def get(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Run:
        """Here and below: given a `user` or a `tenant`, someone else's run raises NotFound.

        `role` says who is to see it. Only "admin" gets unguarded text, and "user" gets no inner workings.
        """
        return self._view(await self._db.read(_get_for, _where(id, user, tenant), role), role)

    async def wait(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Run:
        """Returns when the run has ended, or waits for a person."""
        run = await self._db.read(_find_for, _where(id, user, tenant), role)
        return self._view(await follow.to_rest(self._db, self._feed, run), role)

    async def events(
        self,
        id: str,
        *,
        after: int = 0,
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> AsyncGenerator[Event]:
        """The run's events with ids above `after`, stored and then live, until it ends."""
        checks.whole("after", after, least=0)
        run = await self._db.read(_find_for, _where(id, user, tenant), role)
        events = follow.events(self._db, self._feed, run, self._viewer(run.identity.agent, role), after)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def journal(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> list[Event]:
        """The events that are stored so far, those of its write-back too, without waiting for more."""
        run = await self._db.read(_find_for, _where(id, user, tenant), role)
        entries = await self._db.read(journal.read, run)
        return await asyncio.to_thread(
            list, events_of(run.identity, entries, self._viewer(run.identity.agent, role))
        )

    async def file(
        self, run_id: str, file_id: str, *, user: str | None = None, tenant: str | None = None
    ) -> File:
        """One of the files that came with a run's message."""
        state = await self._db.read(runs.get, where := _where(run_id, user, tenant))
        wanted = [file["id"] for file in state.files if file["id"] == file_id]
        if wanted and (found := await self._db.read(lambda tx: files.read(tx, runs.find(tx, where), wanted))):
            return found[file_id]
        raise NotFound(f"The run {run_id} has no file {file_id!r}.")

    async def spend(
        self,
        *,
        days: int = 30,
        tenant: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        by: Sequence[str] = ("day", "agent", "user"),
    ) -> list[dict[str, Any]]:
        """What model calls have cost, as JSON rows. `by` is any of day, tenant, user and agent."""
        for group in checks.listed("by", by) or [None]:
            checks.choice("by", group, spend.GROUPS)
        owner = (*_where(None, user, tenant)[1:3], submission.name("agent", agent))
        return await self._db.read(spend.report, checks.whole("days", days), owner, list(dict.fromkeys(by)))

    async def cancel(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Run:
        """Ends the run now, whichever process holds it. One that has already ended is returned as it is."""
        run = await self._db.read(runs.find, _where(id, user, tenant))
        if parent := (await self.get(id)).parent:
            raise Conflict(f"{id} is a sub-agent's run. Cancel the run that it works for, {parent}.")

        async def end_and_tell() -> RunState:
            state, entries = await self._db.write(commit.end, run, End("cancelled"))
            if entries:
                self._feed.wrote(state, entries)
                self._feed.changed_elsewhere()
            if entries and self._worker:
                self._worker.drop(run.n)
                self._worker.wake()
            return state

        return self._view(await asyncio.shield(end_and_tell()))

    async def runs(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        agent: Agent | str | None = None,
        thread: str | None = None,
        status: Status | None = None,
        limit: int = 50,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Run]:
        """Newest first. For the next page, give the last run's id as `before`."""
        if status is not None:
            checks.choice("status", status, get_args(Status))
        where = _where(None, user, tenant)._replace(
            agent=agent.name if isinstance(agent, Agent) else submission.name("agent", agent),
            thread=submission.name("thread", thread),
            status=status,
        )
        found = await self._db.read(
            runs.search, where, checks.whole("limit", limit), submission.name("before", before)
        )
        return [self._view(state, role) for state in found]

    async def approvals(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        run_id: str | None = None,
        approver: Approver | None = None,
        status: ApprovalStatus | None = "open",
        limit: int = 100,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Approval]:
        """Newest first. `status=None` gives the decided ones too."""
        if status is not None:
            checks.choice("status", status, get_args(ApprovalStatus))
        where = _approval(None, user, tenant)._replace(
            run_id=submission.name("run_id", run_id), approver=approver, status=status
        )
        found = await self._db.read(
            approvals.search, where, checks.whole("limit", limit), submission.name("before", before)
        )
        return [approval_of(one, self._viewer(one.agent, role)) for one in found]

    async def approval(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Approval:
        found = await self._db.read(approvals.get, _approval(id, user, tenant))
        return approval_of(found, self._viewer(found.agent, role))

    async def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """`arguments` take the place of the model's. A second decision raises Conflict."""
        edited, asked = None, await self.approval(id, user=user, tenant=tenant, role="admin")
        if arguments is not None and asked.status == "open":
            shown = approval_of(asked, self._viewer(asked.agent))
            edited = decisions.edited(asked, shown, arguments, self._all_agents.get(asked.agent))
        decision = Decision("approved", submission.name("by", by), None, edited)
        return await self._decide(_approval(id, user, tenant), decision)

    async def deny(
        self,
        id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """The model is given the reason, and may ask for something else."""
        decision = Decision("denied", submission.name("by", by), decisions.reason(reason))
        return await self._decide(_approval(id, user, tenant), decision)

    async def _decide(self, where: Which, decision: Decision) -> Approval:
        written = self._db.write(approvals.decide, where, decision)
        written.add_done_callback(lambda _: self._wake())
        decided = await asyncio.shield(written)
        return approval_of(decided, self._viewer(decided.agent))

    async def has_worker(self, agent: Agent | str) -> bool:
        """Whether any process that works on this agent's runs has been heard from within its lease."""
        return await self._db.read(workers.any_alive, agent.name if isinstance(agent, Agent) else agent)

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

    def _name_of(self, agent: Agent | str) -> str:
        name = agent.name if isinstance(agent, Agent) else checks.text("agent", agent)
        if name not in self.agents:
            raise ConfigError(f"This runtime has no agent {name!r}. {nearest(name, self.agents)}")
        if isinstance(agent, Agent) and agent.pin.hash != self.agents[name].pin.hash:
            raise ConfigError(
                f"This runtime was given a different agent named {name!r}. Pass that one, or its name."
            )
        return name

    def _view(self, state: RunState, role: Role = "service") -> Run:
        return run_of(state, self._viewer(state.identity.agent, role))

    def _viewer(self, agent: str, role: Role = "service") -> Viewer:
        checks.choice("role", role, _ROLES)
        return Viewer(self._all_agents.get(agent), role, self._secrets)


def _get_for(tx: Transaction, where: Where, role: Role) -> RunState:
    if Viewer(role=role).is_kept_from(state := runs.get(tx, where)):
        raise NotFound(f"There is no run {where.id!r}.")
    return state


def _find_for(tx: Transaction, where: Where, role: Role) -> RunRef:
    if role == "user":
        _get_for(tx, where, role)
    return runs.find(tx, where)


def _idle(tx: Transaction, scope: leases.Scope) -> bool:
    return leases.idle(tx, scope) and jobs.idle(tx, scope, JOB_KINDS)


def _where(id: str | None, user: str | None, tenant: str | None) -> Where:
    # "ana" at one tenant is not "ana" at another, so a user is always a user of some tenant.
    tenant = submission.name("tenant", tenant) or (None if user is None else submission.DEFAULT_TENANT)
    return Where(None if id is None else checks.text("An id", id), tenant, submission.name("user", user))


def _approval(id: str | None, user: str | None, tenant: str | None) -> Which:
    return Which(*_where(id, user, tenant)[:3])


def _with_sub_agents(named: dict[str, Agent]) -> dict[str, Agent]:
    every = checks.named("agents", [below for one in named.values() for below in under(one, named)], Agent)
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


def run_blocking(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is already running on this thread.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: asyncio.run(main())).result()
    return asyncio.run(main())
