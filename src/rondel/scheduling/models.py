"""Finds each agent's models, and says what is wrong with them before any run depends on it."""

import logging
import time
from collections.abc import Collection, Mapping

from rondel.core.agent import Agent, under
from rondel.core.errors import ConfigError
from rondel.core.model import Model
from rondel.core.tenant import Tenant
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.models.providers import default_model
from rondel.ring.crew import Lineup

log = logging.getLogger("rondel")


def lineups_for(
    agents: Collection[Agent], override: list[Model], env: Mapping[str, str], tenants: Collection[Tenant] = ()
) -> dict[str, Lineup]:
    """By agent. Models that are one `Model`, or only one name, share their connections."""
    made: dict[object, Endpoint] = {}

    def endpoints(models: list[Model]) -> list[Endpoint]:
        for model in override or models:
            if _key(model) not in made:
                _require_extra(model)
                made[_key(model)] = Endpoint(model, env)
        return [made[_key(model)] for model in override or models]

    default = [] if override or all(agent.models for agent in agents) else [_default(env)]
    found = {
        agent.name: Lineup(
            endpoints(agent.models or default),
            endpoints(agent.small_models or agent.models or default),
            {segment: endpoints(models) for segment, models in agent.model_by_segment.items()},
        )
        for agent in agents
    }
    capped = next((f"The tenant {tenant.name}" for tenant in tenants if tenant.spend), None)
    for agent in agents:
        whose = f"The agent {agent.name}" if agent.budget.usd is not None or agent.spend else capped
        for below in under(agent, {one.name: one for one in agents}) if whose else ():
            for endpoint in found[below.name].every():
                _require_price(str(whose), endpoint)
    return found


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


def _require_price(whose: str, endpoint: Endpoint) -> None:
    if endpoint.tariff.dearest(0, time.time()) is None:
        raise ConfigError(
            f"{whose} has a dollar cap, but the price of {endpoint.name} is not known, so the cap could not "
            "be kept. Give the model a price in dollars per million tokens, such as "
            "price = { input = 2.0, output = 10.0 }, or remove the cap."
        )
