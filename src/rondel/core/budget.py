"""The ceilings on one run."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from rondel.common import checks
from rondel.core.money import Dollars, usd_to_json

Cap = Literal["passes", "tokens", "usd", "seconds", "repeated_failure", "spend_cap"]


@dataclass(frozen=True, init=False)
class Budget:
    """The most that one run may use. `tokens` counts input and output, over all its model calls."""

    passes: int
    tokens: int | None
    usd: Decimal | None
    seconds: float

    def __init__(
        self, *, passes: int = 10, tokens: int | None = None, usd: Dollars | None = None, seconds: float = 300
    ) -> None:
        checked = {
            "passes": checks.whole("budget.passes", passes),
            "tokens": None if tokens is None else checks.whole("budget.tokens", tokens),
            "usd": None if usd is None else checks.dollars("budget.usd", usd),
            "seconds": checks.seconds("budget.seconds", seconds),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "usd": usd_to_json(self.usd)}


class SpendCap(NamedTuple):
    """A ceiling on what runs together may spend. None stands for all."""

    tenant: str | None
    user: str | None
    agent: str | None
    usd: Decimal
