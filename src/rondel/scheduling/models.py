"""Finds each agent's models, and says what is wrong with them before any run depends on it."""

import logging
import time
from collections.abc import Collection, Mapping

from rondel.core.agent import Agent, under
from rondel.core.errors import ConfigError
from rondel.core.model import Model
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.models.providers import default_model

log = logging.getLogger("rondel")


def endpoints_for(
    agents: Collection[Agent], override: list[Model], env: Mapping[str, str]
) -> dict[str, list[Endpoint]]:
    """By agent, in fallback order. Agents that share a `Model` share its connections."""
    made: dict[Model, Endpoint] = {}
    default: list[Model] = []
    found = {}
    for agent in agents:
        if not (override or agent.models or default):
            model, why = default_model(env)
            default = [model]
            _require_extra(model, "No model is named and no API key, such as ANTHROPIC_API_KEY, is set. ")
            log.warning("%s", why)
        models = override or agent.models or default
        for model in models:
            if model not in made:
                _require_extra(model)
                made[model] = Endpoint(model, env)
        found[agent.name] = [made[model] for model in models]
    for agent in agents:
        for below in under(agent, {one.name: one for one in agents}):
            for endpoint in found[below.name]:
                _require_price(agent, endpoint)
    return found


def _require_extra(model: Model, background: str = "") -> None:
    try:
        if model.provider == "local":
            local.require()
    except ConfigError as error:
        raise ConfigError(f"{background}{error}") from None


def _require_price(agent: Agent, endpoint: Endpoint) -> None:
    if agent.budget.usd is not None and endpoint.tariff.dearest(0, time.time()) is None:
        raise ConfigError(
            f"The agent {agent.name} has a dollar cap, but the price of {endpoint.name} is not known, so the "
            "cap could not be kept. Give the model a price in dollars per million tokens, such as "
            "price = { input = 2.0, output = 10.0 }, or remove budget.usd."
        )
