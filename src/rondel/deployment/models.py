"""Finds each agent's models, and says what is wrong with them before any run depends on it."""

import logging
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rondel.common.errors import ConfigError
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.models.providers import default_model
from rondel.ring.crew import AgentModels
from rondel.settings.agent import AgentSettings, under
from rondel.settings.model import Model
from rondel.settings.tenant import Region, Tenancy, Tenant

log = logging.getLogger("rondel")


class Lineups(NamedTuple):
    by_agent: Mapping[str, AgentModels] = {}
    by_tenant: Mapping[str, AgentModels] = {}

    def every(self) -> list[Endpoint]:
        lineups = (*self.by_agent.values(), *self.by_tenant.values())
        return list(dict.fromkeys(endpoint for lineup in lineups for endpoint in lineup.every()))


def choose_lineups(
    agents: Collection[AgentSettings], override: list[Model], env: Mapping[str, str], tenancy: Tenancy
) -> Lineups:
    """Models that are one `Model`, or only one name, share their connections."""
    made: dict[object, Endpoint] = {}
    region, tenants = tenancy.region, tenancy.served.values()

    def endpoints(models: list[Model]) -> list[Endpoint]:
        models = override or models
        if region:
            models = _in_region(models, region) or region.models
        for model in models:
            if _key(model) not in made:
                _require_extra(model)
                made[_key(model)] = Endpoint(model, env)
        return [made[_key(model)] for model in models]

    for chosen in (override, *(tenant.models for tenant in tenants)):
        if region and (outside := [model for model in chosen if not _in_region([model], region)]):
            raise ConfigError(f"{outside[0].name} is not among the models of the region {region.name}.")
    default = [] if override or region or all(agent.models for agent in agents) else [_default(env)]
    lineups = Lineups(
        {
            agent.name: AgentModels(
                endpoints(agent.models or default),
                endpoints(agent.small_models or agent.models or default),
                {segment: endpoints(models) for segment, models in agent.model_by_segment.items()},
            )
            for agent in agents
        },
        {
            one.name: AgentModels(endpoints(one.models), endpoints(one.models), {})
            for one in tenants
            if one.models
        },
    )
    _require_prices(agents, tenants, lineups)
    return lineups


def _in_region(models: list[Model], region: Region) -> list[Model]:
    return [model for model in models if _key(model) in map(_key, region.models)]


def _require_prices(agents: Collection[AgentSettings], tenants: Collection[Tenant], lineups: Lineups) -> None:
    named = {agent.name: agent for agent in agents}
    for agent in (one for one in agents if one.budget.usd is not None or one.spend):
        below = [lineups.by_agent[one.name] for one in under(agent, named)]
        require_price(f"The agent {agent.name}", [*below, *lineups.by_tenant.values()])
    for tenant in (one for one in tenants if one.spend):
        own = lineups.by_tenant.get(tenant.name)
        require_price(f"The tenant {tenant.name}", [own] if own else list(lineups.by_agent.values()))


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


def require_price(whose: str, lineups: list[AgentModels]) -> None:
    for endpoint in (one for lineup in lineups for one in lineup.every()):
        if endpoint.tariff.dearest(0, time.time()) is None:
            raise ConfigError(
                f"{whose} has a dollar cap, but the price of {endpoint.name} is not known, so the cap could "
                "not be kept. Give the model a price in dollars per million tokens, such as "
                "price = { input = 2.0, output = 10.0 }, or remove the cap."
            )
