"""A model and how to reach it."""

from collections.abc import Mapping
from typing import Any

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError
from rondel.core.money import Dollars, Price
from rondel.settings.web import check_header, check_headers, check_url

# The breaker's ceiling and the journal's record both depend on Rondel writing these itself.
_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream", "n"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "background"}
)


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
        self.headers = check_headers({} if headers is None else headers)
        self.options = _options({} if options is None else options)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"


def _count(name: str, value: int | None) -> int | None:
    return None if value is None else checks.whole(name, value)


def _price(price: Price | Mapping[str, Dollars] | None) -> Price | None:
    if price is None or isinstance(price, Price):
        return price
    rates = checks.known_keys("price", price, ("input", "output", "cache_read", "cache_write"))
    if "input" not in rates or "output" not in rates:
        raise ConfigError("price needs both input and output, in dollars per million tokens.")
    return Price(**rates)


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
