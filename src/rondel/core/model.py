"""A model and how to reach it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from rondel.core import checks, jsontext
from rondel.core.errors import ConfigError
from rondel.core.money import Dollars, Price

# The breaker's ceiling and the journal's record both depend on Rondel writing these itself.
_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream", "n"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "background"}
)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")


class Model:
    """`name` is `PROVIDER:MODEL`, `local` or `local:PATH`. `options` go into each request as they are."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | Mapping[str, Dollars] | None = None,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        images: bool | None = None,
        retries: int = 2,
        concurrency: int | None = None,
        idle_timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = checks.text("A model's name", name)
        self.provider, _, self.id = name.partition(":")
        self.base_url = None if base_url is None else check_url("base_url", base_url)
        self.api_key = None if api_key is None else check_header("api_key", api_key)
        self.price = _price(price)
        self.max_output_tokens = _count("max_output_tokens", max_output_tokens)
        self.context_window = _count("context_window", context_window)
        self.images = self.provider != "local" if images is None else checks.flag("images", images)
        self.retries = checks.whole("retries", retries, least=0)
        self.concurrency = _count("concurrency", concurrency)
        self.idle_timeout = None if idle_timeout is None else checks.seconds("idle_timeout", idle_timeout)
        self.headers = _headers({} if headers is None else headers)
        self.options = _options({} if options is None else options)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"


def check_url(name: str, value: object) -> str:
    url = checks.text(name, value).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ConfigError(f"{name} must be an address such as http://127.0.0.1:8000/v1.")
    if parts.username is not None:
        raise ConfigError(f"{name} must not hold a user name or password. Use api_key or headers.")
    return url


def check_header(name: str, value: object) -> str:
    line = checks.text(name, value).strip()
    if not _HEADER_VALUE.fullmatch(line):
        raise ConfigError(f"{name} holds a line break or a character that is not ASCII. Copy it again.")
    return line


def _count(name: str, value: int | None) -> int | None:
    return None if value is None else checks.whole(name, value)


def _price(price: Price | Mapping[str, Dollars] | None) -> Price | None:
    if price is None or isinstance(price, Price):
        return price
    rates = checks.known_keys("price", price, ("input", "output", "cache_read", "cache_write"))
    if "input" not in rates or "output" not in rates:
        raise ConfigError("price needs both input and output, in dollars per million tokens.")
    return Price(**rates)


def _headers(headers: object) -> dict[str, str]:
    checked = {}
    for name, value in checks.table("headers", headers).items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} is not the name of an HTTP header.")
        checked[name.lower()] = check_header(f"headers.{name}", value)
    return checked


def _options(value: object) -> dict[str, Any]:
    options = checks.table("options", value)
    if own := sorted(_OWN_FIELDS & options.keys()):
        fix = "Set the model's max_output_tokens instead." if own[0].startswith("max_") else "Remove it."
        raise ConfigError(f"options cannot set {own[0]!r}, which Rondel sets itself. {fix}")
    try:
        jsontext.dumps(options)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"options must hold only JSON values: {error}.") from None
    return options
