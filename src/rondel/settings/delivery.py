"""Where an agent's results and approval requests are sent, and a delivery that has not arrived yet."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from rondel.common import checks
from rondel.common.clock import iso
from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.settings import signing
from rondel.settings.web import is_url

Occasion = Literal["run.ended", "approval.requested"]
DeliveryStatus = Literal["pending", "failed"]

_WEBHOOK_SECONDS = 15
_FUNCTION_SECONDS = 60
_LONGEST_TIMEOUT = 600
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
# A piece of a path or a query that is long and has a digit is taken for a token.
_TOKEN = re.compile(r"[^/?&=]{16,}")


@dataclass(frozen=True, kw_only=True)
class Webhook:
    key: str  # What a stored delivery finds it by, wherever it stands in the list.
    label: str  # Safe to show: it has no path, query or password.
    timeout: float
    url: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Function:
    key: str
    label: str
    timeout: float
    call: Callable[..., Any] = field(repr=False)


Target = Webhook | Function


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
    if isinstance(given, str):
        return _webhook({"url": given})
    if callable(given):
        return _function({"function": given})
    if isinstance(given, Mapping):
        return _function(given) if "function" in given else _webhook(given)
    raise ConfigError(
        "deliver takes URLs, tables with a url and a secret, and functions (run, ctx), "
        f"not {type(given).__name__}."
    )


def _webhook(given: object) -> Webhook:
    settings = checks.known_keys("A webhook in deliver", given, ("url", "secret", "name", "timeout"))
    if "url" not in settings:
        raise ConfigError("A webhook in deliver needs a url.")
    url, name = checks.text("A url in deliver", settings["url"]).strip(), _name(settings)
    origin, secrets = _origin(url), []
    if "secret" in settings:
        secrets = signing.checked(f"The secret for {origin}", settings["secret"], standard=True)
    return Webhook(
        key=digest("webhook", name or url),
        label=f"{name} ({origin})" if name else origin,
        timeout=_timeout(settings, _WEBHOOK_SECONDS),
        url=url,
        secrets=tuple(secrets),
    )


def _origin(url: str) -> str:
    """The error does not repeat the URL, which may hold a token."""
    if not is_url(url):
        raise ConfigError("A url in deliver must be like https://example.com/results, with no spaces.")
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _function(given: object) -> Function:
    settings = checks.known_keys("A function in deliver", given, ("function", "name", "timeout"))
    call = settings["function"]
    if not callable(call):
        raise ConfigError(f"A function in deliver must be callable, not {type(call).__name__}.")
    label = _name(settings) or _place_of(call)
    if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
        raise ConfigError(f"{label} in deliver has a `yield`, so calling it would do nothing.")
    try:
        inspect.signature(call).bind("run", "ctx")
    except TypeError:
        raise ConfigError(f"{label} in deliver must take two arguments, (run, ctx).") from None
    except ValueError:  # Some built-in functions do not say what they take.
        pass
    timeout = _timeout(settings, _FUNCTION_SECONDS)
    return Function(key=digest("function", label), label=label, timeout=timeout, call=call)


def _place_of(call: Any) -> str:
    """By its file, since a module's name depends on how it was started and where it is installed."""
    while isinstance(call := inspect.unwrap(call), partial):
        call = call.func
    name = getattr(call, "__qualname__", type(call).__qualname__)
    code = getattr(call, "__code__", None)
    return f"{PurePath(code.co_filename).name}:{name}" if code else name


def _name(settings: dict[str, Any]) -> str | None:
    name: str | None = settings.get("name")
    if name is not None and not _NAME.fullmatch(checks.text("A name in deliver", name)):
        raise ConfigError("A name in deliver has up to 100 letters, digits, _, . and -.")
    return name


def _timeout(settings: dict[str, Any], default: float) -> float:
    return checks.seconds("A timeout in deliver", settings.get("timeout", default), most=_LONGEST_TIMEOUT)
