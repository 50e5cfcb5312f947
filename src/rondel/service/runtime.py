"""Making a runtime from its settings, and opening it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from rondel.common import checks, zones
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.common.secrets import Secrets
from rondel.common.threads import from_thread
from rondel.deployment.setup import ByName, setup_of
from rondel.models.endpoint import Transport
from rondel.models.providers import provider_keys
from rondel.records.service import Records
from rondel.reminders.calendar import Calendar
from rondel.scheduler.protocol import Timers
from rondel.service.approvals import Approvals
from rondel.service.base import Parts
from rondel.service.batches import Batches
from rondel.service.deferred import DeferredResults
from rondel.service.feedback import Ratings
from rondel.service.lists import Lists
from rondel.service.load import Load
from rondel.service.oauth import SignOuts
from rondel.service.questions import Questions
from rondel.service.reminders import Reminders
from rondel.service.steering import Steering
from rondel.service.work import Work, require_embedder_price
from rondel.settings import channel
from rondel.settings.agent import AgentSettings, Models, as_models, under
from rondel.settings.channel import Channel
from rondel.settings.delivery import secrets_of
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.tenancy import Tenancy, Tenants
from rondel.settings.tenant import Region, Tenant, as_tones
from rondel.settings.tools.sub_agent import SubAgent
from rondel.store import address, signals
from rondel.store.database import Database
from rondel.store.vault import Vault
from rondel.tools.deps import PerCall
from rondel.triggers.service import Triggers
from rondel.triggers.settings import Trigger, by_name
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from rondel.embedding.tool_search import ToolSearch
    from rondel.embedding.vectors import Vectors
    from rondel.knowledge.library import Library
    from rondel.memory.people import Memory
    from rondel.service.channels import Channels
    from rondel.service.valkey import Shared


_IDLE_POLL_SECONDS = 0.05
_HANDING_ON_SECONDS = 1


class Service(
    Batches, Lists, Approvals, Questions, DeferredResults, Steering, Reminders, SignOuts, Ratings, Load
):
    """What the Python API, the server, the command line and the evals all work through."""

    def __init__(
        self,
        agents: Sequence[AgentSettings],
        *,
        db: str | os.PathLike[str] = "rondel.db",
        deps: Any = None,
        deps_per_call: Callable[..., Any] | None = None,
        triggers: Sequence[Trigger] = (),
        channels: Sequence[Channel] = (),
        worker: bool | Literal["own"] = True,
        model: Models | None = None,
        models: Mapping[str, Model] | Callable[[str], Model] | None = None,
        embedder: Embedder | None = None,
        server: Server | None = None,
        otel: Otel | None = None,
        fleet: Fleet | None = None,
        tones: Mapping[str, str] | None = None,
        timezone: str | None = None,
        tenants: Tenants = (),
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
        self._fleet = _checked(fleet, self._path)
        self._deps = deps
        self._per_call = None if deps_per_call is None else PerCall(deps_per_call)
        if worker not in (True, False, "own"):
            raise ConfigError(f"worker must be True, False or 'own', not {worker!r}.")
        self._env = os.environ if env is None else env
        self._tones = as_tones(tones)
        self._zone = None if timezone is None else zones.checked("timezone", timezone)
        every, override = all_agents.values(), as_models(model)
        self._server = server or Server()
        self._work = Work(
            self.agents,
            all_agents,
            worker=worker,
            model=override,
            models=models,
            env=self._env,
            tenancy=self._tenancy,
            setup=setup_of(
                override, every, self._env, by_name=isinstance(model, ByName), own_env=env is not None
            ),
            lease_seconds=checks.seconds("lease_seconds", lease_seconds),
            drain_seconds=checks.pause("drain_seconds", drain_seconds),
            concurrency=checks.whole("concurrency", concurrency),
            vault=Vault(self._path, self._env, self._server.public_url),
            fleet=self._fleet,
        )
        self._embedder = pinned.embedder if pinned else embedder or Embedder()
        if worker and not pinned:
            require_embedder_price(self._embedder, self._env, every, self._tenancy.served.values())
            self._tenancy.vet = lambda found: require_embedder_price(
                self._embedder, self._env, every, [found]
            )
        # With only scripted models, nothing is downloaded.
        mains = [override or agent.models for agent in every if not agent.is_workflow]
        self._scripted = bool(mains) and all(main and isinstance(main[0], Transport) for main in mains)
        self._trigger_settings = [
            one
            for one in by_name(triggers, self.agents).values()
            if not self._tenancy.is_elsewhere(one.tenant)
        ]
        self._channel_settings = [
            one
            for one in channel.by_name(channels, self.agents).values()
            if not self._tenancy.is_elsewhere(one.tenant)
        ]
        for tenant in [one.tenant for one in self._trigger_settings] + [
            one.tenant for one in self._channel_settings
        ]:
            if not self._tenancy.looks_up:
                self._tenancy.rules(tenant)
        self._otel = otel
        listed = checks.texts("secrets", secrets)
        hidden = Secrets(listed + self._own_secrets(every))
        super().__init__(Parts(self.agents, all_agents, self._tenancy, hidden, self._work))
        self._channels: Channels | None = None
        if self._channel_settings:
            from rondel.service import channels as chat_services

            self._channels = chat_services.Channels(self, self._channel_settings, self._server)
            self._work.job_kinds = self._work.job_kinds | self._channels.job_kinds()
        self._vectors: Vectors | None = None
        self._tool_search: ToolSearch | None = None
        self._memory: Memory | None = None
        self._library: Library | None = None
        self._triggers: Triggers | None = None
        self._records: Records | None = None
        self._valkey: Shared | None = None
        self._stack: contextlib.AsyncExitStack | None = None

    def _own_secrets(self, agents: Collection[AgentSettings]) -> list[str]:
        holders: list[Any] = [*filter(None, [self._otel]), self._server, self._work, *self._trigger_settings]
        holders += self._channel_settings
        holders += [toolset for agent in agents for toolset in agent.toolsets]
        found = [secret for holder in holders for secret in holder.secrets]
        found += [secret for agent in agents for secret in secrets_of(agent.deliver)]
        return [
            *found,
            *self._work.vault.secrets,
            *self._fleet.secrets,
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
        if self._database:
            self._database.patience.end_in(self._work.drain_seconds + _HANDING_ON_SECONDS)
        try:
            if self._stack is not None:
                await self._stack.aclose()
        finally:
            self._stack = self._database = self._work.scheduler = self._triggers = None
            self._vectors = self._tool_search = self._memory = self._library = None
            self._feed.fail(
                RondelError("The runtime was closed. The run is stored, and a worker will carry it on.")
            )

    async def _open(self, stack: contextlib.AsyncExitStack) -> None:
        on_change = functools.partial(from_thread, asyncio.get_running_loop(), self._changed_elsewhere)
        valkey = self._valkey = _valkey_of(self._fleet)
        database = await asyncio.to_thread(
            Database, self._path, on_change, valkey.server.signal if valkey else None
        )
        stack.push_async_callback(asyncio.to_thread, database.close)
        self._database = self._work.vault.db = database
        self._work.open(stack, database)
        if valkey:
            await valkey.open(stack, database, self._changed_elsewhere)
            self._work.share_models(valkey.share_places)
        if self._work.takes_all and database.dialect == "postgres":
            await database.write(signals.set_heard, not valkey)
        await stack.enter_async_context(self._feed.linked(database, valkey.server if valkey else None))
        secrets = self._parts.secrets
        self._calendar = Calendar(database, list(self.agents), self._zone, self._work.wake)
        await self._work.ownership.open(database, [one.tenant for one in self._trigger_settings])
        if self._channels:
            stack.push_async_callback(self._channels.close)
        if self._work.wanted:
            await self._work.start(
                stack,
                database,
                self._feed,
                calendar=self._calendar,
                deps=self._deps,
                per_call=self._per_call,
                secrets=secrets,
                sources=self._sources,
                otel=self._otel,
            )
        self._records = Records(
            database,
            self._tenancy,
            list(self._parts.every_agent.values()),
            self._changed_elsewhere,
            secrets=secrets,
            memory=lambda: self._memory._recall if self._memory else None,
        )
        stack.push_async_callback(self._records.stop)
        self._triggers = Triggers(
            database,
            self._trigger_settings,
            self.agents,
            self._work.wake,
            self._work.ownership.triggers_stamp,
            self._calendar,
        )
        stack.push_async_callback(self._triggers.stop)
        if self._channels:
            stack.push_async_callback(self._channels.stop)
        if self._work.is_under_temporal:
            recurring = self._triggers.recurring() | self._records.recurring() if self._work.takes_all else {}
            if self._channels and self._work.takes_all:
                recurring |= self._channels.recurring()
            by_kind = await self._triggers.by_kind(self._work.takes_all)
            await self._work.join_temporal(Timers(recurring, by_kind, self._records.wait_for_news()))
        elif self._work.takes_all:
            self._triggers.start()
            self._records.start()
            if self._channels:
                self._channels.start(self._work.lease_seconds)

    def _sources(self, found: Tenant | None) -> Sources:
        agents = self._parts.every_agent.values()
        tenants = [found] if found else list(self._tenancy.served.values())
        segments = {segment for tones in (self._tones, *(one.tones for one in tenants)) for segment in tones}
        personal = segments - {"default"} or any(
            agent.memory or agent.model_by_segment or agent.needs_the_time for agent in agents
        )
        general = [one for agent in agents for one in agent.knowledge]
        general += [one for tenant in tenants for one in tenant.knowledge]
        return Sources(
            self.memory._recall if personal else None,
            self.knowledge if general else None,
            self._tones,
            untrusted={one.name for one in general if one.untrusted},
            zone=self._zone,
            tool_search=self._open_tool_search,
        )

    def _changed_elsewhere(self) -> None:
        self._feed.changed_elsewhere()
        if self._triggers:
            self._triggers.changed_elsewhere()
        self._work.wake()

    def _open_vectors(self) -> "Vectors":
        from rondel.embedding.vectors import Vectors

        if self._vectors is None:
            assert self._stack is not None
            self._vectors = Vectors(self._embedder, self._env, download=not self._scripted)
            self._stack.push_async_callback(self._vectors.close)
        return self._vectors

    def _open_tool_search(self) -> "ToolSearch":
        from rondel.embedding.tool_search import ToolSearch

        if self._tool_search is None:
            assert self._stack is not None
            self._tool_search = ToolSearch(self._open_vectors())
            self._stack.push_async_callback(self._tool_search.close)
        return self._tool_search

    @property
    def memory(self) -> "Memory":
        from rondel.memory.people import Memory

        self._memory = self._memory or Memory(self._db, self._open_vectors(), self._tenancy.find)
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

    async def idle(self) -> None:
        """Returns once none of this runtime's agents has a run or a job that is due or held."""
        while True:
            # A tick that waits for an earlier run can fire only once that run has ended.
            idle = await self._work.is_idle(self._db)
            if not (self._work.takes_all and await self.triggers.catch_up()) and idle:
                # The triggers' own loops may have started a run between the two looks.
                if await self._work.is_idle(self._db):
                    return
            await asyncio.sleep(_IDLE_POLL_SECONDS)


def _checked(fleet: Fleet | None, db: str) -> Fleet:
    if not isinstance(fleet, Fleet | None):
        raise ConfigError(f"fleet must be a Fleet, not a {type(fleet).__name__}.")
    if fleet and (fleet.temporal or fleet.valkey) and not address.is_postgres(db):
        raise ConfigError("A fleet needs PostgreSQL. Set db to a postgresql:// address, or leave fleet out.")
    return fleet or Fleet()


async def count_request(service: Service, who: object, per_minute: int) -> float | None:
    """0, or the seconds until the fleet has room for it. None if the fleet keeps no count now."""
    return await service._valkey.rates.take(who, per_minute) if service._valkey else None


def _valkey_of(fleet: Fleet) -> "Shared | None":
    if not fleet.valkey:
        return None
    from rondel.service.valkey import Shared

    return Shared(fleet)


def channels_of(service: Service) -> "Channels | None":
    return service._channels


def _with_sub_agents(named: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
    every = checks.named(
        "agents", [below for one in named.values() for below in under(one, named)], AgentSettings
    )
    for agent in every.values():
        for name in (tool.agent for tool in agent.hand_offs):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to hand off to. {nearest(name, every)}")
            if every[name].is_workflow:
                raise ConfigError(f"{name} is a workflow, and cannot hold a conversation. Make it a tool.")
            if every[name].spend and name not in named:
                raise ConfigError(
                    f"{name} only takes hand-offs, which are charged to the agent that was asked, so its own "
                    "spend cap could not be kept. Put the cap on that agent."
                )
        for name in (tool.agent for tool in agent.tools.values() if isinstance(tool, SubAgent)):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to be a sub-agent. {nearest(name, every)}")
            if every[name].spend and name != agent.name:
                raise ConfigError(
                    f"{name} is a sub-agent, and is charged to the agent above it, so its own spend cap "
                    "could not be kept. Put the cap on that agent, or give this one a budget."
                )
    return every
