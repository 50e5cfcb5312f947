"""The ceilings on one run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeVar

from rondel.common import limits
from rondel.common.checks import Seconds, Whole
from rondel.common.declare import check_fields, frozen_settings, setting
from rondel.core.costs.money import Limit, usd_to_json

T = TypeVar("T")

Cap = Literal["passes", "tokens", "usd", "seconds", "repeated_failure", "spend_cap", "batch"]


class _DefaultPasses(int):
    """Tells the default from a 10 that was given."""


class _DefaultSeconds(float):
    pass


@frozen_settings
class Budget:
    """The most that one run may use. `tokens` counts input and output, over all its model calls."""

    passes: Whole = setting(_DefaultPasses(10), "The most passes round the ring.")
    tokens: Whole | None = setting(None, "The most tokens, input and output together.")
    usd: Limit = setting(None, "The most dollars.")
    seconds: Seconds = setting(_DefaultSeconds(300), "The most seconds of work.")

    def __post_init__(self) -> None:
        check_fields(self, "budget.{}")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "usd": usd_to_json(self.usd)}

    @property
    def has_deadline(self) -> bool:
        """A workflow's has none, unless one was set."""
        return self.seconds < limits.LONGEST_WAIT

    def given(self) -> dict[str, Any]:
        """As JSON, the caps that were set, so that `Budget(usd=1)` for one run lowers no other."""
        unset = _DefaultPasses | _DefaultSeconds | None
        return {name: cap for name, cap in self.to_json().items() if not isinstance(cap, unset)}

    def lowered_to(self, given: Mapping[str, Any]) -> "Budget":
        if not given:
            return self
        own, asked = vars(self), vars(Budget(**given))
        return replace(
            self, **{name: asked[name] for name in given if own[name] is None or asked[name] < own[name]}
        )


class Spendable(NamedTuple):
    """What is left under the ceilings that a run shares with others. None is no ceiling."""

    usd: Decimal | None = None  # Under the spend caps.
    batch_usd: Decimal | None = None
    batch_tokens: int | None = None

    def covers(self, worst: "WorstCase") -> bool:
        needs: list[Any] = [worst.usd, worst.usd, worst.tokens]
        return all(left is None or not need or need <= left for need, left in zip(needs, self, strict=True))


class WorstCase(NamedTuple):
    usd: Decimal = Decimal(0)
    tokens: int = 0


# Fits a model call to what is left, and gives the call and the most that it can cost.
Plan = Callable[[Spendable], tuple[T, WorstCase]]


class SpendCap(NamedTuple):
    """A ceiling on what runs together may spend. None stands for all."""

    tenant: str | None
    user: str | None
    agent: str | None
    usd: Decimal
    monthly: bool = False  # It is for the calendar month, and not for the day.
