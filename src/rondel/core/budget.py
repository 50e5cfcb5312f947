"""The ceilings on one run."""

from decimal import Decimal
from typing import Any, Literal, NamedTuple

from rondel.common.checks import Seconds, Whole
from rondel.common.declare import check_fields, frozen_settings, setting
from rondel.core.money import Limit, usd_to_json

Cap = Literal["passes", "tokens", "usd", "seconds", "repeated_failure", "spend_cap"]


@frozen_settings
class Budget:
    """The most that one run may use. `tokens` counts input and output, over all its model calls."""

    passes: Whole = setting(10, "The most passes round the ring.")
    tokens: Whole | None = setting(None, "The most tokens, input and output together.")
    usd: Limit = setting(None, "The most dollars.")
    seconds: Seconds = setting(300.0, "The most seconds of work.")

    def __post_init__(self) -> None:
        check_fields(self, "budget.{}")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "usd": usd_to_json(self.usd)}


class SpendCap(NamedTuple):
    """A ceiling on what runs together may spend. None stands for all."""

    tenant: str | None
    user: str | None
    agent: str | None
    usd: Decimal
