"""What a model costs and how much it can read: from the user, or else from genai-prices."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rondel.core.costs.money import Price, Rates, Tokens
from rondel.models.providers import Target

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# With these options, or these charges, the table's rates per token would understate the bill.
_REPRICING_OPTIONS = {"service_tier", "speed", "inference_geo", "models", "plugins", "web_search_options"}
_REPRICING_OPTIONS |= {"serviceTier", "performanceConfig"}
_OTHER_CHARGES = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
# A call may end, and be billed, after a timed price has changed.
_LONGEST_CALL = 1800
# What a long-lived write to the cache costs, as a multiple of plain input. The usual write costs 1.25.
_ANTHROPICS_HOUR, _OPENAIS_12_HOURS = Decimal(2), Decimal("2.5")
# By the option and the lifetime that it asks for. None is the usual lifetime, whose price is in the table.
_CACHE_LIFETIMES: dict[str, dict[str, Decimal | None]] = {
    "cache_control": {"5m": None, "1h": _ANTHROPICS_HOUR},
    "prompt_cache_options": {"30m": None, "12h": _OPENAIS_12_HOURS},
}


class Tariff:
    def __init__(self, target: Target) -> None:
        self._target = target
        lifetimes = {
            option: str(cache["ttl"])
            for option in _CACHE_LIFETIMES
            if isinstance(cache := target.model.options.get(option), dict) and cache.get("ttl")
        }
        markups = [_CACHE_LIFETIMES[option].get(ttl) for option, ttl in lifetimes.items()]
        self._long_cache = max(filter(None, markups), default=None)
        has_other_lifetime = any(ttl not in _CACHE_LIFETIMES[option] for option, ttl in lifetimes.items())
        self._fixed: Rates | None = None
        self._listed: ModelInfo | None = None
        self.window: int | None = None
        price = target.model.price or (Price(input=0, output=0) if target.model.provider == "local" else None)
        if price:
            self._fixed = self._rates(price.input, price.output, price.cache_read, price.cache_write, None)
        # Loading the table takes a fifth of a second, and a priced model on its own server needs none.
        if price and (target.model.base_url or not target.provider.priced_as):
            return
        if listed := _look_up(target):
            self.window = listed.context_window
            if not has_other_lifetime and not target.model.options.keys() & _REPRICING_OPTIONS:
                self._listed = listed

    def cost(self, tokens: Tokens, at: float) -> Decimal | None:
        """None where the price is unknown, which is never taken for zero."""
        if self._long_cache and not tokens.cache_write_1h:
            # Gateways do not report which writes are kept for long. Where that was asked for, all are.
            tokens = tokens._replace(cache_write_1h=tokens.cache_write)
        rates = self.rates(tokens.input, at)
        return rates and rates.cost(tokens)

    def rates(self, input_tokens: int, at: float) -> Rates | None:
        if self._fixed or not self._listed:
            return self._fixed
        prices = vars(self._listed.get_prices(datetime.fromtimestamp(at, UTC)))
        if any(prices.get(charge) for charge in _OTHER_CHARGES):
            return None
        plain, output, read, write, hour = (
            _at_tier(prices.get(f"{unit}_mtok"), input_tokens)
            for unit in ("input", "output", "cache_read", "cache_write", "cache_write_1h")
        )
        if plain is None or output is None:
            return None
        read, write = (plain if rate is None else rate for rate in (read, write))
        rates = self._rates(plain, output, read, write, hour)
        markup = self._target.markup
        return rates if markup == 1 else Rates(*(rate * markup for rate in rates))

    def input_rate(self, at: float) -> Decimal | None:
        """For one token of a model that has no output, such as an embedder."""
        if self._fixed or not self._listed:
            return self._fixed.input if self._fixed else None
        prices = vars(self._listed.get_prices(datetime.fromtimestamp(at, UTC)))
        rate = _at_tier(prices.get("input_mtok"), 0)
        return None if rate is None else rate / 1_000_000

    def _rates(
        self, plain: Decimal, output: Decimal, read: Decimal, write: Decimal, hour: Decimal | None
    ) -> Rates:
        is_claude = "claude" in self._target.model.base_id or self._target.model.provider == "anthropic"
        markup = self._long_cache or (_ANTHROPICS_HOUR if is_claude else _OPENAIS_12_HOURS)
        return Rates.per_million(plain, output, read, write, max(hour or write, write, markup * plain))

    def dearest(self, input_tokens: int, at: float) -> tuple[Decimal, Decimal] | None:
        """The most that one token of input, and one of output, can cost in a call of up to this size."""
        if self._fixed:
            return self._dearest_input(self._fixed), self._fixed.output
        cases = [(0, at), (input_tokens, at), (input_tokens, at + _LONGEST_CALL)]
        possible = [rates for case in cases if (rates := self.rates(*case))]
        if len(possible) < len(cases):
            return None
        return max(map(self._dearest_input, possible)), max(one.output for one in possible)

    def _dearest_input(self, rates: Rates) -> Decimal:
        write = rates.cache_write_1h if self._long_cache else rates.cache_write
        return max(write, rates.input, rates.cache_read)


def _at_tier(price: Any, input_tokens: int) -> Decimal | None:
    if price is None or isinstance(price, Decimal):
        return price
    reached = [tier.price for tier in price.tiers if input_tokens > tier.start]
    return Decimal(reached[-1] if reached else price.base)


def _look_up(target: Target) -> "ModelInfo | None":
    if target.provider.priced_as is None:
        return None
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        provider = table.find_provider(None, None, target.base_url)
    except LookupError:
        # An unknown address is taken for a gateway to the provider that the name gives.
        provider = table.find_provider(None, target.provider.priced_as, None)
    return provider.find_model(target.model.base_id, all_providers=table.providers)
