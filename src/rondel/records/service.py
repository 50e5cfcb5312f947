"""`Runtime.records`."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from rondel.common import checks, heavy
from rondel.common.clock import bound
from rondel.common.errors import ConfigError, LookupFailed, RondelError, StoreError
from rondel.common.paged import PagedObject
from rondel.common.secrets import Secrets
from rondel.intake.submission import DEFAULT_TENANT, name
from rondel.records import caches, compaction, erasure, export, retention
from rondel.records.erasure import Person
from rondel.settings.agent import AgentSettings
from rondel.settings.tenancy import Tenancy
from rondel.settings.tenant import Tenant
from rondel.store.access import audit
from rondel.store.database import Database
from rondel.store.work import setups
from rondel.trace.views import Role, Viewer

if TYPE_CHECKING:
    from rondel.memory.recall import Recall

log = logging.getLogger("rondel")

T = TypeVar("T")

_SWEEP_SECONDS = 600
_BETWEEN_BATCHES = 0.02  # So that other processes get the write lock.
# For workers to hear that a run was cancelled, and to stop its tools.
_SETTLE_SECONDS = 0.5
_AUDIT_PAGE = 500
_TENANTS_PAGE = 500
_FIRST_LOOKUPS_SECONDS = 30  # An application that is starting is not asked for all its tenants at once.


class Records:
    def __init__(
        self,
        db: Database,
        tenancy: Tenancy,
        agents: Sequence[AgentSettings],
        changed: Callable[[], None],
        *,
        secrets: Secrets,
        memory: Callable[[], "Recall | None"],
    ) -> None:
        """`changed` tells this process's worker and followers that runs were ended behind their backs.

        `memory` gives this process's memory, if it has opened one.
        """
        self._db = db
        self._tenancy = tenancy
        self._agents = agents
        self._changed = changed
        self._secrets = secrets
        self._caches = caches.Caches(db, memory)
        self._loops = [asyncio.create_task(self._caches.watch())]
        self._under_way: set[asyncio.Task[Any]] = set()
        self._compacting = asyncio.Lock()

    def start(self) -> None:
        """Starts sweeping."""
        if self.recurring():
            self._loops.append(asyncio.create_task(self._keep_sweeping()))

    def recurring(self) -> dict[str, Callable[[], Awaitable[float | None]]]:
        """In place of `start`, for a scheduler that keeps the timers."""
        kept = sorted(
            (one.name, *one.retention) for one in self._tenancy.served.values() if any(one.retention)
        )
        return {f"retention {kept}": self._sweep_once} if kept or self._tenancy.looks_up else {}

    def wait_for_news(self) -> Callable[[], None]:
        """Stops polling for other processes' erasures, and gives a function to call when there may be one."""
        self._caches.polls = False
        return self._caches.ask

    async def stop(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, *self._under_way, return_exceptions=True)

    async def erase(
        self, *, user: str, tenant: str | None = None, by: str | None = None, compact: bool = True
    ) -> dict[str, Any]:
        """Removes everything about one person, and cancels their runs. It is safe to repeat.

        Gives counts, and the pseudonym that their rows in the audit have. To erase many people from a large
        SQLite file, pass `compact=False` and call `compact` after the last.
        """
        who = await self._person(tenant, user)
        return await self._to_the_end(self._erase(who, name("by", by), checks.flag("compact", compact)))

    async def _erase(self, who: Person, by: str | None, compact: bool) -> dict[str, Any]:
        from rondel.records import folders

        first = await self._db.write(erasure.erase, who, by)
        self._changed()
        counts = Counter(first.counts)
        try:
            if first.interrupted:
                await asyncio.sleep(_SETTLE_SECONDS)
                second = await self._db.write(erasure.erase, who, by, first)
                self._changed()
                counts.update(second.counts)
            try:
                workspaces = await folders.remove(self._db.path, self._agents, who)
            finally:
                if compact:
                    await self.compact()
        except RondelError as error:
            raise StoreError(
                f"The person's rows are erased (as {first.pseudonym} in the audit), but the erasure is not "
                f"complete. {error} Then erase them again."
            ) from None
        return {"pseudonym": first.pseudonym, **counts, "workspaces": workspaces}

    async def delete_thread(
        self,
        thread: str,
        *,
        agent: AgentSettings | str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        by: str | None = None,
    ) -> dict[str, int]:
        """Removes one conversation and the facts that only it taught, and cancels its runs."""
        whose = await self._tenant(tenant), name("user", user)
        agent = agent.name if isinstance(agent, AgentSettings) else name("agent", agent)
        which = *whose, agent, checks.text("thread", thread)
        return await self._to_the_end(self._delete_thread(*which, name("by", by)))

    async def _delete_thread(
        self, tenant: str, user: str | None, agent: str | None, thread: str, by: str | None
    ) -> dict[str, int]:
        from rondel.records import folders

        has_copies = any(one.takes_attachments for one in self._agents)
        copies = await self._db.read(folders.attached_to, tenant, user, agent, thread) if has_copies else ()
        try:
            counts = await self._db.write(erasure.delete_thread, tenant, user, agent, thread, by)
        finally:
            self._changed()
        if copies:
            await folders.remove_attached(self._db.path, self._agents, tenant, user, tuple(copies))
        return counts

    async def export(
        self, *, user: str, tenant: str | None = None, role: Role = "service", by: str | None = None
    ) -> dict[str, Any]:
        """All that is stored about one person, as JSON. `role` says who is to see it."""
        return await (await self.export_in_pages(user=user, tenant=tenant, role=role, by=by)).whole()

    async def export_in_pages(
        self,
        *,
        user: str,
        tenant: str | None = None,
        role: Role = "service",
        by: str | None = None,
        agents: Collection[str] | None = None,
    ) -> PagedObject:
        """Given `agents`, it leaves out what any other agent has done about the person."""
        from rondel.records import folders

        who, named = await self._person(tenant, user), {agent.name: agent for agent in self._agents}
        checks.choice("role", role, get_args(Role))
        await self._db.write(
            audit.record, "export", tenant=who.tenant, user=user, by=name("by", by), details={"role": role}
        )
        made = export.Export(
            self._db, who, lambda agent: Viewer(named.get(agent), role, self._secrets, named), agents
        )
        return await made.begin(folders.read(self._db.path, self._agents, who))

    async def sweep(self, *, tenant: str | None = None, dry_run: bool = False) -> list[dict[str, Any]]:
        """Removes what is past its period, and counts it for each tenant that has one. Workers do it too."""
        checks.flag("dry_run", dry_run)
        only = None if tenant is None else await self._tenant(tenant)
        return [await self._sweep(one, dry_run) async for one in self._tenants(only) if any(one.retention)]

    async def _tenants(self, only: str | None) -> AsyncGenerator[Tenant]:
        """Those that are listed, and then those that were looked up for a run at some time."""
        served = self._tenancy.served
        for tenant in (one for one in served.values() if only in (None, one.name)):
            yield tenant
        names, after = [only or DEFAULT_TENANT], ""
        while self._tenancy.looks_up and names:
            for one in (one for one in names if one not in served):
                try:
                    yield await self._tenancy.find(one)
                except ConfigError:  # It has gone, and with it its periods.
                    pass
                except LookupFailed as error:
                    log.warning("Nothing old was removed for the tenant %r. %s", one, error)
            page = (
                [] if only else await self._db.read(setups.tenants_of, setups.DECLARED, _TENANTS_PAGE, after)
            )
            names, after = [one for one in page if one != DEFAULT_TENANT], page[-1] if page else after

    async def _sweep(self, tenant: Tenant, dry_run: bool) -> dict[str, Any]:
        db, whose = self._db, (tenant.name, tenant.retention)
        counts = dict.fromkeys((kind.name for kind in retention.KINDS), 0)
        for kind in (kind for kind in retention.KINDS if getattr(tenant.retention, kind.period)):
            if dry_run:
                counts[kind.name] += await self._read_heavy(kind.total, *whose)
            while not dry_run and await db.read(kind.is_due, *whose):
                counts[kind.name] += await db.write(kind.sweep, *whose)
                await asyncio.sleep(_BETWEEN_BATCHES)
        period = tenant.retention.runs
        if not dry_run:
            from rondel.records import folders

            await asyncio.to_thread(folders.remove_unused_attachments, db.path, self._agents, tenant.name)
        held = await db.read(retention.held_back, tenant.name, period) if period else 0
        return {"tenant": tenant.name, **counts, "held_back": held}

    async def _keep_sweeping(self) -> None:
        if not any(any(one.retention) for one in self._tenancy.served.values()):
            await asyncio.sleep(_FIRST_LOOKUPS_SECONDS)
        while True:
            await asyncio.sleep(await self._sweep_once())

    async def _sweep_once(self) -> float:
        """Says in how many seconds to sweep again."""
        try:
            await self.sweep()
        except StoreError as error:
            log.error("Old runs and memories could not be removed. %s", error)
        except Exception:
            log.exception("Old runs and memories could not be removed.")
        periods = (period for one in self._tenancy.served.values() for period in one.retention if period)
        return min([_SWEEP_SECONDS, *periods]) * random.uniform(0.5, 1)

    async def compact(self) -> None:
        """On SQLite, rewrites the file without a trace of what was deleted. Writers wait meanwhile."""
        async with self._compacting:
            await asyncio.to_thread(compaction.compact, self._db.path)

    async def audit(
        self,
        *,
        tenant: str | None = None,
        user: str | None = None,
        by: str | None = None,
        pseudonym: str | None = None,
        action: str | None = None,
        run_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: int = 0,
    ) -> AsyncGenerator[dict[str, Any]]:
        """The rows with ids above `after`, oldest first. `user` and `by` are names, not pseudonyms."""
        which = audit.AuditFilter(
            name("tenant", tenant) or (None if user is None else DEFAULT_TENANT),
            name("user", user),
            name("by", by),
            name("pseudonym", pseudonym),
            name("action", action),
            name("run_id", run_id),
            _instant("since", since),
            _instant("until", until),
        )
        checks.count("after", after)
        while rows := await self._read_heavy(audit.search, which, after, _AUDIT_PAGE):
            after = rows[-1]["id"]
            for row in rows:
                yield row

    async def _read_heavy(self, work: Callable[..., T], *arguments: Any) -> T:
        with heavy.under_way():
            return await self._db.read(work, *arguments)

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work to its end even if the caller gives up, so that no erasure is left half done."""
        self._under_way.add(task := asyncio.create_task(work))
        task.add_done_callback(self._under_way.discard)
        return await asyncio.shield(task)

    async def _person(self, tenant: str | None, user: str) -> Person:
        if not checks.text("user", user):
            raise ConfigError("user cannot be empty.")
        name("user", user)
        return Person(await self._tenant(tenant), user)

    async def _tenant(self, tenant: str | None) -> str:
        """Checks a tenant's name, so that a slip in it does not pass for a person who had nothing stored."""
        tenant = name("tenant", tenant) or DEFAULT_TENANT
        try:
            await self._tenancy.find(tenant)
        except ConfigError:
            # A customer who has left can still be erased and exported.
            if not (
                self._tenancy.looks_up and setups.DECLARED in await self._db.read(setups.of_tenant, tenant)
            ):
                raise
        return tenant


def _instant(what: str, moment: datetime | None) -> float | None:
    if not isinstance(moment, datetime | None):
        raise ConfigError(f"{what} must be a datetime, not {type(moment).__name__}.")
    return bound(moment)
