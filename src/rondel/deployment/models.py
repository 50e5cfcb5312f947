"""Finds each agent's models, and says what is wrong with them before any run depends on it."""

import asyncio
import contextlib
import copy
import inspect
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest
from rondel.common.threads import Threads
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.models.providers import default_model
from rondel.settings.agent import AgentSettings, under
from rondel.settings.model import Model
from rondel.settings.tenant import Region, Tenant

log = logging.getLogger("rondel")

_MOST_IDLE = 64  # Of the models of tenants that were looked up, this many keep their connections.
_MOST_TENANTS = 1_024


class AgentModels(NamedTuple):
    """Each list is in fallback order."""

    main: list[Endpoint]
    small: list[Endpoint]
    by_segment: Mapping[str, list[Endpoint]]

    def every(self) -> list[Endpoint]:
        return [*self.main, *self.small, *(one for tier in self.by_segment.values() for one in tier)]


_NONE = AgentModels([], [], {})


def window_of(endpoints: Iterable[Endpoint]) -> int | None:
    return min((one.window for one in endpoints if one.window), default=None)


class ModelPool:
    """A worker's model endpoints. Agents that use one `Model` object, or the same bare name, share one."""

    def __init__(
        self,
        override: list[Model],
        named: Mapping[str, Model] | Callable[[str], Model] | None,
        env: Mapping[str, str],
        region: Region | None,
    ) -> None:
        """`named` may be a function, so that a model's key is needed only once a run names that model."""
        table = {} if named is None or callable(named) else checks.table("models", named)
        if not all(isinstance(one, Model) for one in table.values()):
            raise ConfigError("models must give a Model for each name.")
        self._model_named = named if callable(named) else lambda name: table.get(name) or Model(name)
        self._listed = list(named) if isinstance(named, Mapping) else None if named else []
        self._named: dict[str, Model] = {}
        self._override, self._env, self._region = override, env, region
        self._by_agent: dict[str, AgentModels] = {}
        self._endpoints: dict[object, Endpoint] = {}
        self._connected: set[Endpoint] = set()
        self._connecting = asyncio.Lock()
        self.on_connect: Callable[[Endpoint], None] = lambda endpoint: None
        self._listed_tenants: dict[str, Tenant] = {}
        self._lent: dict[object, Model] = {}  # By their settings, the one used longest ago first.
        self._borrowers: Counter[object] = Counter()
        self._latest: dict[str, list[Endpoint]] = {}  # Of the tenants that were looked up, by name.

    def choose(self, agents: Collection[AgentSettings], tenants: Collection[Tenant]) -> None:
        """Finds the models of a worker's agents and listed tenants.

        Raises ConfigError, and connects nothing.
        """
        self._require_region(self._override)
        has_all = self._override or self._region or all(agent.models or agent.is_workflow for agent in agents)
        default = [] if has_all else [_default(self._env)]
        self._by_agent |= {agent.name: _NONE for agent in agents if agent.is_workflow}
        for agent in (agent for agent in agents if not agent.is_workflow):
            self._by_agent[agent.name] = AgentModels(
                self._find(agent.models or default),
                self._find(agent.small_models or agent.models or default),
                {segment: self._find(models) for segment, models in agent.model_by_segment.items()},
            )
        self._listed_tenants = {tenant.name: tenant for tenant in tenants}
        self._require_prices(agents, {agent.name: agent for agent in agents}, tenants)

    def _require_prices(
        self,
        agents: Collection[AgentSettings],
        named: Mapping[str, AgentSettings],
        tenants: Collection[Tenant],
    ) -> None:
        own = [self.of(agent.name, tenant) for tenant in tenants if tenant.models for agent in agents]
        for agent in (one for one in agents if one.budget.usd is not None or one.spend):
            require_price(
                f"The agent {agent.name}", [*(self._by_agent[one.name] for one in under(agent, named)), *own]
            )
        for tenant in (one for one in tenants if one.spend):
            require_price(f"The tenant {tenant.name}", [self.of(name, tenant) for name in named])

    def of(self, agent: str, tenant: Tenant | None) -> AgentModels:
        if not (tenant and tenant.models) or self._by_agent.get(agent) is _NONE:
            return self._by_agent[agent]
        self._require_region(tenant.models)
        return AgentModels(own := self._find(tenant.models), own, {})

    def main(self, agent: str, tenant: str) -> list[Endpoint]:
        """Where a run is expected to go, before its tenant is looked up again. Any thread may ask."""
        if self._by_agent.get(agent) is _NONE:
            return []
        return self._latest.get(tenant) or self.of(agent, self._listed_tenants.get(tenant)).main

    async def check(self, tenant: Tenant, agents: Mapping[str, AgentSettings], agent: str) -> None:
        """Checks the prices for a tenant that was looked up, as `choose` does for those that are listed."""
        async with self.lent_to(tenant) as (lent, _):
            self._require_prices(list(under(agents[agent], agents)), agents, [lent])

    @contextlib.asynccontextmanager
    async def lent_to(self, tenant: Tenant) -> AsyncIterator[tuple[Tenant, list[Endpoint]]]:
        """Gives the tenant with pooled models in place of its own, and their endpoints.

        Each lookup makes new `Model` objects, and equal ones should share their connections.
        """
        keys = [*map(_settings, tenant.models)]
        tenant, given = copy.copy(tenant), zip(keys, tenant.models, strict=True)
        tenant.models = []
        for key, model in given:
            kept = copy.copy(model) if type(model) is Model else model  # The application may change its own.
            self._lent[key] = self._lent.pop(key, kept)
            in_region = (
                one for one in (self._region.models if self._region else ()) if _settings(one) == key
            )
            tenant.models.append(next(in_region, self._lent[key]))
        self._borrowers.update(keys)
        try:
            self._require_region(tenant.models)
            endpoints = self._find(tenant.models) if keys else []
            self._latest.pop(tenant.name, None)
            if endpoints:
                self._latest[tenant.name] = endpoints
            yield tenant, endpoints
        finally:
            self._borrowers -= Counter(keys)
            await self._close_idle()

    async def _close_idle(self) -> None:
        while len(self._latest) > _MOST_TENANTS:
            del self._latest[next(iter(self._latest))]
        while len(self._lent) - len(self._borrowers) > _MOST_IDLE:
            model = self._lent.pop(next(key for key in self._lent if key not in self._borrowers))
            # One that is only a name is kept under that name, and shared with the agents.
            if (endpoint := self._endpoints.pop(model, None)) in self._connected:
                assert endpoint
                self._connected.remove(endpoint)
                await endpoint.close()

    def listed(self, name: str) -> str:
        """Gives the name back if it is among the runtime's `models`.

        A run's sender cannot spell out another model.
        """
        if self._listed is not None and name not in self._listed:
            hint = nearest(name[:100], self._listed)
            raise ConfigError(f"model must be a name from the runtime's models, not {name[:100]!r}. {hint}")
        return name

    def require(self, name: str) -> None:
        """Raises ConfigError unless the name is among the runtime's `models`, and its key is set."""
        if self.listed(name) not in self._named:
            self._model_named(name)

    def named(self, name: str, tenant: Tenant) -> Endpoint:
        """The model that a fork or a sender chose.

        The journal holds only its name, so each worker finds it anew.
        """
        model = self._named.get(name) or self._model_named(name)
        if self._region and not _is_among(model, self._region.models):
            raise ConfigError(f"{name} is not among the models of the region {self._region.name}.")
        if tenant.models and not _is_among(model, tenant.models):
            raise ConfigError(
                f"The tenant {tenant.name} has models of its own, and {name} is not one of them."
            )
        endpoint = self._endpoint(model)
        self._named[name] = model
        return endpoint

    def every(self) -> list[Endpoint]:
        return list(self._endpoints.values())

    async def connect(self, endpoints: list[Endpoint], threads: Threads) -> None:
        if self._connected.issuperset(endpoints):  # No run waits while another's local model loads.
            return
        async with self._connecting:
            for endpoint in (one for one in endpoints if one not in self._connected):
                if endpoint.is_local:
                    await threads.run(endpoint.start_local)
                endpoint.connect()
                self.on_connect(endpoint)
                self._connected.add(endpoint)

    async def close(self) -> None:
        while self._connected:
            await self._connected.pop().close()

    def _find(self, models: list[Model]) -> list[Endpoint]:
        models = self._override or models
        if self._region:
            models = [model for model in models if self._is_in_region(model)] or self._region.models
        return [*map(self._endpoint, models)]

    def _endpoint(self, model: Model) -> Endpoint:
        if (key := _key(model)) not in self._endpoints:
            _require_extra(model)
            if self._region and model.provider == "vertex":
                _require_location(model, self._env, self._region)
            self._endpoints[key] = Endpoint(model, self._env)
        return self._endpoints[key]

    def _is_in_region(self, model: Model) -> bool:
        return self._region is None or _key(model) in map(_key, self._region.models)

    def _require_region(self, models: list[Model]) -> None:
        for model in models:
            if self._region and not self._is_in_region(model):
                raise ConfigError(f"{model.name} is not among the models of the region {self._region.name}.")


def _is_among(model: Model, models: list[Model]) -> bool:
    return any(vars(model) == vars(one) for one in models)


def _settings(model: Model) -> object:
    """Equal for two models that reach the same account in the same way. Code is equal only to itself."""
    if type(model) is not Model:
        return id(model)
    function = model.api_key if callable(model.api_key) else None
    plain = {name: value for name, value in vars(model).items() if value is not function and name != "via"}
    return repr(plain), id(model.via), function if inspect.ismethod(function) else id(function)


def _key(model: Model) -> object:
    return model.name if type(model) is Model and vars(model) == vars(Model(model.name)) else model


def _default(env: Mapping[str, str]) -> Model:
    model, why = default_model(env)
    _require_extra(model, "No model is named and no API key, such as ANTHROPIC_API_KEY, is set. ")
    log.warning("%s", why)
    return model


def _require_extra(model: Model, background: str = "") -> None:
    try:
        if model.provider == "local":
            local.require()
    except ConfigError as error:
        raise ConfigError(f"{background}{error}") from None


def _require_location(model: Model, env: Mapping[str, str], region: Region) -> None:
    from rondel.models.clouds import vertex

    if not vertex.chosen_location(model, env):
        raise ConfigError(
            f"{model.name} serves the region {region.name}, but has no location, so Google could serve it in "
            'any country. Give it one, such as location = "europe-west4", or "global" if that is meant.'
        )


class PriceUnknown(ConfigError):
    """A dollar cap could not be kept."""


def require_price(whose: str, models: list[AgentModels]) -> None:
    for endpoint in (one for own in models for one in own.every()):
        if endpoint.tariff.dearest(0, time.time()) is None:
            raise PriceUnknown(
                f"{whose} has a dollar cap, but the price of {endpoint.name} is not known, so the cap could "
                "not be kept. Give the model a price in dollars per million tokens, such as "
                "price = { input = 2.0, output = 10.0 }, or remove the cap."
            )
