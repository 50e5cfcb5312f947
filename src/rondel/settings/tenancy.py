"""Whom a runtime serves: the tenants that it lists, and those that its function finds."""

import asyncio
import contextvars
import copy
import inspect
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from rondel.common import checks
from rondel.common.errors import ConfigError, LookupFailed
from rondel.common.threads import Threads, from_thread
from rondel.settings.tenant import DEFAULT_TENANT, Region, Tenant

FindTenant = Callable[[str], Tenant | Awaitable[Tenant | None] | None]
Tenants = FindTenant | Sequence[Tenant | FindTenant]

_PATIENCE_SECONDS = 5
# A thread that hangs cannot be ended, so only this many may be out, for one name and for all.
_THREADS_FOR_ONE, _THREADS_FOR_ALL = 8, 256


class Tenancy:
    """The tenants of one region.

    If none is listed and there is no function to find them, any name is a tenant.
    """

    def __init__(self, tenants: Tenants, regions: Sequence[Region], region: str | None) -> None:
        given = [tenants] if callable(tenants) else checks.listed("tenants", tenants)
        if len(functions := [one for one in given if callable(one)]) > 1:
            raise ConfigError("tenants takes one function at most.")
        self._lookup = _Lookup(functions[0]) if functions else None
        self._declared = checks.named("tenants", [one for one in given if not callable(one)], Tenant)
        by_name = checks.named("regions", regions, Region)
        for name in (region, *(tenant.region for tenant in self._declared.values())):
            if name is not None:
                checks.choice("region", name, by_name)
        self.region = None if region is None else by_name[region]
        self.served = {name: tenant for name, tenant in self._declared.items() if tenant.region == region}
        self._plain = Tenant(DEFAULT_TENANT)
        # Raises ConfigError for a tenant that was found, and whose rules this runtime could not keep.
        self.vet: Callable[[Tenant], None] = lambda tenant: None

    @property
    def looks_up(self) -> bool:
        return self._lookup is not None

    async def find(self, name: str) -> Tenant:
        """Like `rules`, but also asks the user's function.

        Its answers are not cached, so none is ever stale.
        """
        if self._lookup and name not in self._declared:
            if tenant := await self._lookup.find(name):
                self.vet(self._if_here(name, tenant))
                return tenant
            if name != DEFAULT_TENANT:
                raise ConfigError(f"There is no tenant {name!r}. The function for tenants gave None.")
        return self.rules(name)

    def rules(self, name: str) -> Tenant:
        """The settings of a listed tenant.

        Raises ConfigError for one that is unknown, or is another region's.
        """
        tenant = self._declared.get(name, self._plain)
        if tenant is self._plain and (self._declared or self._lookup) and name != DEFAULT_TENANT:
            raise ConfigError(f"There is no tenant {name!r}. Declare it under tenants.")
        return self._if_here(name, tenant)

    def _if_here(self, name: str, tenant: Tenant) -> Tenant:
        if tenant.region != (self.region and self.region.name):
            where = f"the region {tenant.region}" if tenant.region else "no region"
            raise ConfigError(f"The tenant {name} belongs to {where}, and is not served here.")
        return tenant

    def listing(self, tenant: Tenant) -> "Tenancy":
        """A copy with only this tenant, so that a run or a job keeps the settings found at its claim."""
        fixed = copy.copy(self)
        fixed._declared = {tenant.name: tenant}
        return fixed

    def has_settings(self, tenant: Tenant) -> bool:
        """Whether the tenant has settings that a worker must know to run it rightly.

        All know the default tenant.
        """
        return tenant is not self._plain and (tenant.name != DEFAULT_TENANT or bool(tenant.models))

    def was_looked_up(self, tenant: Tenant) -> bool:
        return tenant is not self._plain and tenant.name not in self._declared

    def owners_of(self, knowledge: str) -> list[str]:
        return [
            name
            for name, one in self._declared.items()
            if any(own.name == knowledge for own in one.knowledge)
        ]

    def is_elsewhere(self, name: str) -> bool:
        known = name in self._declared or (name == DEFAULT_TENANT and not self._lookup)
        return known and self._declared.get(name, self._plain).region != (self.region and self.region.name)


class _Lookup:
    def __init__(self, function: FindTenant) -> None:
        self._function = function
        self._asking: dict[str, asyncio.Task[Tenant | None]] = {}
        self._threads = Threads()
        self._in_threads: Counter[str] = Counter()

    async def find(self, name: str) -> Tenant | None:
        """Those who ask for one name at the same time share one call."""
        task = self._asking.get(name)
        if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
            # The answer is shared, so it must not depend on one asker's context variables.
            task = self._asking[name] = asyncio.create_task(self._ask(name), context=contextvars.Context())
            task.add_done_callback(lambda done: self._forget(name, done))
        # An async function that blocks its cancellation must not hold up those who wait for it.
        await asyncio.wait([task], timeout=_PATIENCE_SECONDS + 1)
        if not task.done() or task.cancelled():
            self._forget(name, task)
            raise _too_slow(name)
        return task.result()

    def _forget(self, name: str, task: "asyncio.Task[Tenant | None]") -> None:
        if self._asking.get(name) is task:
            del self._asking[name]
        if task.done() and not task.cancelled():
            task.exception()  # Everyone who waited for it may have left.

    async def _ask(self, name: str) -> Tenant | None:
        is_async = inspect.iscoroutinefunction(self._function)
        if self._in_threads[name] >= _THREADS_FOR_ONE or self._in_threads.total() >= _THREADS_FOR_ALL:
            raise _too_slow(name)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience:
                found = self._function(name) if is_async else await self._in_a_thread(name)
                found = await found if inspect.isawaitable(found) else found
        except (Exception, SystemExit) as error:
            if patience.expired():
                raise _too_slow(name) from None
            # The error's own text may hold a key that Rondel never saw, and so could not hide.
            place = traceback.extract_tb(error.__traceback__)[-1]
            said = f" {error}" if isinstance(error, ConfigError) else ""
            raise LookupFailed(
                f"The function for tenants raised {type(error).__name__} for {name!r}, in {place.name}, "
                f"line {place.lineno}.{said}"
            ) from None
        return _checked(name, found)

    async def _in_a_thread(self, name: str) -> object:
        loop = asyncio.get_running_loop()

        def back() -> None:
            self._in_threads -= Counter([name])

        def call() -> object:
            try:
                return self._function(name)
            finally:
                from_thread(loop, back)

        self._in_threads[name] += 1
        return await self._threads.run(call)


def _too_slow(name: str) -> LookupFailed:
    return LookupFailed(
        f"The function for tenants gave no answer for {name!r} in {_PATIENCE_SECONDS} seconds."
    )


def _checked(name: str, found: object) -> Tenant | None:
    if found is None:
        return None
    if not isinstance(found, Tenant):
        raise LookupFailed(
            f"The function for tenants must give a Tenant or None, not {type(found).__name__}."
        )
    if found.name != name:
        raise ConfigError(f"There is no tenant {name!r}. The function for tenants gave one of another name.")
    if any(one.paths for one in found.knowledge):
        raise ConfigError(
            f"The tenant {name} comes from a function, so its knowledge takes names and no paths. "
            "Store the documents with runtime.knowledge.sync."
        )
    return found
