"""Where an agent's results and approval requests are sent, and a delivery that has not arrived yet."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal, cast
from urllib.parse import unquote, urlsplit

from rondel.common import checks
from rondel.common.checks import checker, duration, rule
from rondel.common.clock import iso
from rondel.common.declare import Kept, check_fields, setting, settings, table_of, written
from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.settings.values import signing
from rondel.settings.values.web import Trimmed, is_url

Occasion = Literal["run.ended", "approval.requested", "run.waiting"]
DeliveryStatus = Literal["pending", "failed"]

_is_name = re.compile(r"[A-Za-z0-9_.-]{1,100}").fullmatch
_Name = Annotated[str, rule(_is_name, "has up to 100 letters, digits, _, . and -.")]
_Timeout = Annotated[float, duration(most=600)]
# A piece of a path or a query that is long and has a digit is taken for a token.
_TOKEN = re.compile(r"[^/?&=]{16,}")


@settings
class Webhook:
    url: Annotated[Trimmed, rule(is_url, "must be like https://example.com/results, with no spaces.")]
    secret: signing.Secret = setting(None, "The signing secret, or a list of them for rotation.")
    name: _Name | None = setting(None, "What stored deliveries find it by, in place of its url.")
    timeout: _Timeout = setting(15.0, "The seconds that one try may take.")

    def __post_init__(self) -> None:
        check_fields(self, "webhook.{}")
        parts = urlsplit(self.url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        whose = f"The secret for {origin}"
        self.secrets = [] if self.secret is None else signing.checked(whose, self.secret, standard=True)
        # What a stored delivery finds it by, wherever it stands in the list.
        self.key = digest("webhook", self.name or self.url)
        # Safe to show: it has no path, query or password.
        self.label = f"{self.name} ({origin})" if self.name else origin


@settings
class Function:
    function: Annotated[Callable[..., Any], written(str)]
    name: _Name | None = setting(None, "What stored deliveries find it by, in place of its own name.")
    timeout: _Timeout = setting(60.0, "The seconds that one try may take.")

    def __post_init__(self) -> None:
        check_fields(self, "function.{}")
        if not callable(call := self.function):
            raise ConfigError(f"A function in deliver must be callable, not {type(call).__name__}.")
        self.label = self.name or _place_of(call)
        self.key = digest("function", self.label)
        if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
            raise ConfigError(f"{self.label} in deliver has a `yield`, so calling it would do nothing.")
        try:
            inspect.signature(call).bind("run", "ctx")
        except TypeError:
            raise ConfigError(f"{self.label} in deliver must take two arguments, (run, ctx).") from None
        except ValueError:  # Some built-in functions do not say what they take.
            pass


Target = Webhook | Function
_Webhook = Annotated[Any, table_of(Webhook, "a url")]
_Function = Annotated[Any, table_of(Function)]


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One message for one target. `id` is its webhook-id, or its function's idempotency key."""

    id: str
    run_id: str
    agent: str
    tenant: str
    user: str | None
    event: Occasion
    approval_id: str | None
    target: str
    status: DeliveryStatus
    failures: int
    error: str | None
    created_at: float
    next_try_at: float | None  # None while it is being sent, and once it has failed.

    def to_json(self) -> dict[str, Any]:
        times = {
            "created_at": iso(self.created_at),
            "next_try_at": self.next_try_at and iso(self.next_try_at),
        }
        return vars(self) | times


def targets(deliver: object) -> list[Target]:
    found: dict[str, Target] = {}
    for target in map(_target, checks.listed("deliver", deliver)):
        if target.key in found:
            raise ConfigError(
                f"deliver has {target.label} twice. Leave one out, or give each a `name` of its own, "
                'as in {"url": ..., "name": "crm"} or {"function": ..., "name": "crm"}.'
            )
        found[target.key] = target
    return list(found.values())


Targets = Kept[list[Target], Annotated[Sequence[Any], written(list[str | _Webhook | _Function], targets)]]


def secrets_of(targets: list[Target]) -> list[str]:
    found = []
    for target in targets:
        if isinstance(target, Webhook):
            found += secrets_in_url(target.url)
            found += [*target.secrets, *(one.removeprefix(signing.PREFIX) for one in target.secrets)]
    return found


def secrets_in_url(text: str) -> list[str]:
    url = urlsplit(text)
    pieces = _TOKEN.findall(f"{url.username or ''}/{url.path}?{url.query}")
    found = [one for one in pieces if re.search(r"\d", one)] + ([url.password] if url.password else [])
    return [*found, *map(unquote, found)]


def _target(given: object) -> Target:
    if isinstance(given, Target):
        return given
    if isinstance(given, str) or callable(given):
        given = {"function" if callable(given) else "url": given}
    if isinstance(given, Mapping):
        return cast(Target, checker(_Function if "function" in given else _Webhook)("deliver", given))
    raise ConfigError(
        "deliver takes URLs, tables with a url and a secret, and functions (run, ctx), "
        f"not {type(given).__name__}."
    )


def _place_of(call: Any) -> str:
    """Names a function by its file, because its module's name depends on how the program was started."""
    while isinstance(call := inspect.unwrap(call), partial):
        call = call.func
    name = getattr(call, "__qualname__", type(call).__qualname__)
    code = getattr(call, "__code__", None)
    return f"{PurePath(code.co_filename).name}:{name}" if code else name
