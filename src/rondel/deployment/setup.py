"""Names the `model` that a runtime was given, so that runtimes on one database can tell each other apart."""

import functools
import inspect
from collections.abc import Mapping
from decimal import Decimal

from rondel.common.ids import digest
from rondel.models.endpoint import Transport
from rondel.models.providers import provider_of
from rondel.settings.model import Model
from rondel.store.work.workers import PLAIN

_KEYED = "keyed_"


class ByName(list[Model]):
    """Models that an operator chose by name from the settings file. Their keys are the deployment's."""


def setup_of(models: list[Model], env: Mapping[str, str], *, by_name: bool, own_env: bool) -> str:
    """The same in every process that has the same models, addresses and keys."""
    if not models:
        return PLAIN
    accounts = [
        (one.api_key, one.base_url, one.headers, one.via, one.project, one.location) for one in models
    ]
    described = [
        (one.name, _described(account, 4), [] if one.api_key or one.via else _keys(one, env))
        for one, account in zip(models, accounts, strict=True)
    ]
    described += [(one.name, _described(one, 5), []) for one in models if type(one) is not Model]
    is_real = not all(isinstance(one, Transport) for one in models)
    has_own_account = not by_name and (own_env or any(map(any, accounts)))
    return (_KEYED if is_real and has_own_account else "named_") + digest(described)[:20]


def is_keyed(setup: str) -> bool:
    """Whether it brought a key or an address of its own, which may be one customer's."""
    return setup.startswith(_KEYED)


def _keys(model: Model, env: Mapping[str, str]) -> list[str | None]:
    return [] if isinstance(model, Transport) else [env.get(name) for name in provider_of(model).keys]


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
