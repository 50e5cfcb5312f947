"""Names the models and keys that a runtime was given, so that runtimes on one database can be told apart.

A setup is one of these, and is the same in every process with the same settings:

- `plain`: the agents' own models, with the process's keys.
- `agents_KEYS`: the agents' own models, with keys or addresses from the agents or from `env`.
- `named_MODELS`: a `model` in their place, with the deployment's keys.
- `keyed_ACCOUNT-MODELS`: a `model` with a key or an address of its own, which may be one customer's.
"""

import functools
import hashlib
import inspect
from collections.abc import Collection, Mapping
from decimal import Decimal

from rondel.common.ids import digest
from rondel.models.endpoint import Transport
from rondel.models.providers import provider_keys, provider_of
from rondel.settings.agent import AgentSettings
from rondel.settings.model import Model
from rondel.store.work.workers import PLAIN

_KEYED, _OF_AGENTS = "keyed_", "agents_"


class ByName(list[Model]):
    """Models that an operator chose by name from the settings file. Their keys are the deployment's."""


class OwnEnvironment(dict[str, str]):
    """The process's variables with those of .env, as a settings file reads them. They are no customer's."""


def setup_of(
    models: list[Model],
    agents: Collection[AgentSettings],
    env: Mapping[str, str],
    *,
    by_name: bool,
    own_env: bool,
) -> str:
    if not models:
        keys = {str(_account(one, {})) for agent in agents for one in agent.models if _has_account(one)}
        keys.update(provider_keys(env) if own_env else ())
        return _OF_AGENTS + _fingerprint(sorted(keys)) if keys else PLAIN
    whole = _fingerprint([(one.name, _account(one, env)) for one in models])
    own = [one for one in models if _has_account(one) or (own_env and not isinstance(one, Transport))]
    if by_name or not own:
        return f"named_{whole}"
    return f"{_KEYED}{_fingerprint(_account(own[0], env))}-{whole}"


def is_keyed(setup: str) -> bool:
    return setup.startswith(_KEYED)


def has_agents_keys(setup: str) -> bool:
    return setup.startswith(_OF_AGENTS)


def is_of_agents(setup: str) -> bool:
    return setup == PLAIN or has_agents_keys(setup)


def account_of(setup: str) -> str:
    """The part that stays when a deploy changes the model, or adds a fallback, and keeps the key."""
    return setup.partition("-")[0]


def source_of_keys(model: Model) -> object:
    """Tells apart the code that has a model's keys, such as two tenants' closures of one function."""
    return _described((model.api_key if callable(model.api_key) else None, model.via), 4)


def _access(model: Model) -> tuple[object, ...]:
    return model.api_key, model.base_url, model.headers, model.via, model.project, model.location


def _has_account(model: Model) -> bool:
    return not isinstance(model, Transport) and any(_access(model))


def _account(model: Model, env: Mapping[str, str]) -> object:
    if type(model) is not Model:
        return _described(model, 5)
    variables = () if model.api_key or model.via else provider_of(model).keys
    return _described(_access(model), 4), [env.get(name) for name in variables]


def _fingerprint(described: object) -> str:
    return _stretched(digest(described))


@functools.lru_cache(1_024)
def _stretched(fast_digest: str) -> str:
    """A gateway's key may be as weak as a password, so each guess at it is made to cost some milliseconds."""
    return hashlib.scrypt(fast_digest.encode(), salt=b"rondel setup", n=2**11, r=8, p=1, dklen=10).hex()


def _described(value: object, depth: int) -> object:
    """A function or an object is told from its like by the plain values that it holds."""
    if isinstance(value, str | bytes | int | float | Decimal | None):
        return repr(value)
    held: object
    if not depth:
        return type(value).__name__
    if isinstance(value, list | tuple):
        return [_described(one, depth - 1) for one in value]
    if isinstance(value, Mapping):
        return sorted(str((_described(key, 0), _described(one, depth - 1))) for key, one in value.items())
    if isinstance(value, functools.partial):
        held = (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        held = (value.__self__,)
    elif inspect.isfunction(value):
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # A variable that it uses has no value yet.
            cells = []
        held = (*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    else:
        held = getattr(value, "__dict__", None)
    return getattr(value, "__qualname__", type(value).__qualname__), _described(held, depth)
