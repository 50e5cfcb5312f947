"""Making a runtime from its settings, and opening it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from rondel.common import checks
from rondel.common.errors import ConfigError, RondelError
from rondel.common.secrets import Secrets
from rondel.common.threads import from_thread
from rondel.common.times import zones
from rondel.deployment.setup import ByName, setup_of
from rondel.deployment.sub_agents import with_sub_agents
from rondel.models.providers import provider_keys
from rondel.records.service import Records
from rondel.reminders.calendar import Calendar
from rondel.scheduler.protocol import Timers
from rondel.service.base import Parts
from rondel.service.batches import Batches
from rondel.service.lists import Lists
from rondel.service.operating.agent_pauses import AgentPauses
from rondel.service.operating.bulk import Bulk
from rondel.service.operating.feedback import Ratings
from rondel.service.operating.load import Load
from rondel.service.operating.overview import Overview
from rondel.service.search import Search, SearchSettings
from rondel.service.waits.approvals import Approvals
from rondel.service.waits.deferred import DeferredResults
from rondel.service.waits.oauth import SignOuts
from rondel.service.waits.questions import Questions
from rondel.service.waits.reminders import Reminders
from rondel.service.waits.steering import Steering
from rondel.service.work import Work
from rondel.settings import channel
from rondel.settings.agent import AgentSettings, Models, as_models
from rondel.settings.channel import Channel
from rondel.settings.delivery import secrets_of
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.tenancy import Tenancy, Tenants
from rondel.settings.tenant import Region, as_tones
from rondel.store import address, signals
from rondel.store.access.vault import Vault
from rondel.store.database import Database
from rondel.tools.deps import PerCall
from rondel.triggers.service import Triggers
from rondel.triggers.settings import Trigger
from rondel.triggers.settings import by_name as triggers_by_name

if TYPE_CHECKING:
    from rondel.knowledge.library import Library
    from rondel.memory.people import Memory
    from rondel.service.chat.channels import Channels
    from rondel.service.valkey import ValkeyServices


WayIn = TypeVar("WayIn", Trigger, Channel)

_IDLE_POLL_SECONDS = 0.05
_HANDING_ON_SECONDS = 1


class Service(
    AgentPauses,
    Batches,
    Bulk,
    Lists,
    Approvals,
    Questions,
    DeferredResults,
    Steering,
    Reminders,
    SignOuts,
    Ratings,
    Load,
    Overview,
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
        if worker not in (True, False, "own"):
            raise ConfigError(f"worker must be True, False or 'own', not {worker!r}.")
        self.agents = checks.named("agents", agents, AgentSettings)
        every_agent, override = with_sub_agents(self.agents), as_models(model)
        own_env, env = env is not None, os.environ if env is None else env
        self._tenancy = tenancy = Tenancy(tenants, regions, region)
        self._path = address.checked(tenancy.region.db if tenancy.region else db)
        self._fleet = _checked(fleet, self._path)
        self._server, self._otel = server or Server(), otel
        self._deps, self._per_call = deps, None if deps_per_call is None else PerCall(deps_per_call)
        embedder = tenancy.region.embedder if tenancy.region else embedder or Embedder()
        zone = None if timezone is None else zones.checked("timezone", timezone)
        self._search_settings = SearchSettings(embedder, env, as_tones(tones), zone, override)
        by_name = isinstance(model, ByName)
        self._work = Work(
            self.agents,
            every_agent,
            worker=worker,
            model=override,
            models=models,
            env=env,
            tenancy=tenancy,
            setup=setup_of(override, every_agent.values(), env, by_name=by_name, own_env=own_env),
            lease_seconds=checks.seconds("lease_seconds", lease_seconds),
            drain_seconds=checks.pause("drain_seconds", drain_seconds),
            concurrency=checks.whole("concurrency", concurrency),
            vault=Vault(self._path, env, self._server.public_url),
            fleet=self._fleet,
        )
        if worker and not tenancy.region:
            self._work.require_embedder_price(embedder, env)
        self._trigger_settings = _served_here(triggers_by_name(triggers, self.agents).values(), tenancy)
        self._channel_settings = _served_here(channel.by_name(channels, self.agents).values(), tenancy)
        hidden = Secrets(self._own_secrets(every_agent.values()), listed=checks.texts("secrets", secrets))
        super().__init__(Parts(self.agents, every_agent, tenancy, hidden, self._work))
        self._channels = self._make_channels()
        # These exist only while the runtime is open.
        self._search: Search | None = None
        self._triggers: Triggers | None = None
        self._records: Records | None = None
        self._valkey: ValkeyServices | None = None
        self._stack: contextlib.AsyncExitStack | None = None

    def _own_secrets(self, agents: Collection[AgentSettings]) -> list[str]:
        holders: list[Any] = [self._otel, self._server, self._fleet, self._work, self._work.vault]
        holders += [*self._trigger_settings, *self._channel_settings]
        holders += [toolset for agent in agents for toolset in agent.toolsets]
        return [
            *(secret for holder in holders if holder is not None for secret in holder.secrets),
            *(secret for agent in agents for secret in secrets_of(agent.deliver)),
            *address.secrets_in(self._path),
            self._search_settings.embedder.api_key or "",
            *provider_keys(self._search_settings.env),
        ]

    def _make_channels(self) -> "Channels | None":
        if not self._channel_settings:
            return None
        from rondel.service.chat.channels import Channels

        channels = Channels(self, self._channel_settings, self._server)
        self._work.job_kinds = self._work.job_kinds | channels.job_kinds()
        return channels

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
            self._stack = self._database = self._work.scheduler = self._triggers = self._search = None
            self._feed.fail(
                RondelError("The runtime was closed. The run is stored, and a worker will carry it on.")
            )

    async def _open_database(self, stack: contextlib.AsyncExitStack) -> Database:
        """Also starts listening for what other processes write to it."""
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
        return database

    async def _open(self, stack: contextlib.AsyncExitStack) -> None:
        """The stack closes in reverse, so what starts runs is stopped before the worker is."""
        database, secrets = await self._open_database(stack), self._parts.secrets
        self._search = Search(stack, database, self._parts, self._search_settings)
        self._calendar = Calendar(database, list(self.agents), self._search_settings.zone, self._work.wake)
        await self._work.ownership.open(database, [one.tenant for one in self._trigger_settings])
        if self._channels:
            stack.push_async_callback(self._channels.close)
        self._records = Records(
            database,
            self._tenancy,
            list(self._parts.every_agent.values()),
            self._changed_elsewhere,
            secrets=secrets,
            memory=self._search.recall_if_loaded,
        )
        # It waits for an erasure that is under way, which must not hold up the worker's drain.
        stack.push_async_callback(self._records.stop)
        if self._work.wanted:
            await self._work.start(
                stack,
                database,
                self._feed,
                calendar=self._calendar,
                deps=self._deps,
                per_call=self._per_call,
                secrets=secrets,
                sources=self._search.sources,
                otel=self._otel,
            )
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
        await self._start_timers()

    async def _start_timers(self) -> None:
        """Ticks, reminders, retention and listening channels: as Temporal's timers, or as loops of ours."""
        work, triggers, records, channels = self._work, self.triggers, self.records, self._channels
        if work.is_under_temporal:
            recurring = triggers.recurring() | records.recurring() if work.takes_all else {}
            if channels and work.takes_all:
                recurring |= channels.recurring()
            by_kind = await triggers.by_kind(work.takes_all)
            await work.join_temporal(Timers(recurring, by_kind, records.wait_for_news()))
        elif work.takes_all:
            triggers.start()
            records.start()
            if channels:
                channels.start(work.lease_seconds)

    def _changed_elsewhere(self) -> None:
        self._feed.changed_elsewhere()
        if self._triggers:
            self._triggers.changed_elsewhere()
        self._work.wake()

    @property
    def memory(self) -> "Memory":
        assert self._db and self._search
        return self._search.memory

    @property
    def knowledge(self) -> "Library":
        assert self._db and self._search
        return self._search.library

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


def _served_here(ways_in: Iterable[WayIn], tenancy: Tenancy) -> list[WayIn]:
    """Leaves out those of other regions. Raises ConfigError for one whose tenant is unknown."""
    here = [one for one in ways_in if not tenancy.is_elsewhere(one.tenant)]
    if not tenancy.looks_up:
        for one in here:
            tenancy.rules(one.tenant)
    return here


def _checked(fleet: Fleet | None, db: str) -> Fleet:
    if not isinstance(fleet, Fleet | None):
        raise ConfigError(f"fleet must be a Fleet, not a {type(fleet).__name__}.")
    if fleet and (fleet.temporal or fleet.valkey) and not address.is_postgres(db):
        raise ConfigError("A fleet needs PostgreSQL. Set db to a postgresql:// address, or leave fleet out.")
    return fleet or Fleet()


async def count_request(service: Service, who: object, per_minute: int) -> float | None:
    """0, or the seconds until the fleet has room for it. None if the fleet keeps no count now."""
    return await service._valkey.rates.take(who, per_minute) if service._valkey else None


def _valkey_of(fleet: Fleet) -> "ValkeyServices | None":
    if not fleet.valkey:
        return None
    from rondel.service.valkey import ValkeyServices

    return ValkeyServices(fleet)


def channels_of(service: Service) -> "Channels | None":
    return service._channels
