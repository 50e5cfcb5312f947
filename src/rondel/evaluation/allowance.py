"""An eval's dollar cap, kept by the breaker as a spend cap is."""

import time
from decimal import Decimal

from rondel.core.costs.budget import SpendCap
from rondel.settings.spend import Spend

_DAY = 86_400


class Allowance(Spend):
    """A daily spend cap that lapses at midnight in UTC, in place of being renewed.

    The eval then goes on under a new one, for what is left.
    """

    _day: int

    def __init__(self, usd: Decimal | None) -> None:
        super().__init__(usd_per_day=usd)
        object.__setattr__(self, "_day", int(time.time() // _DAY))

    @property
    def lapsed(self) -> bool:
        return bool(self) and time.time() // _DAY != self._day

    def caps(self, tenant: str, user: str | None, agent: str | None) -> list[SpendCap]:
        return [_Lapsing(*cap).under(self) for cap in super().caps(tenant, user, agent)]


class _Lapsing(SpendCap):
    def under(self, allowance: Allowance) -> SpendCap:
        self._allowance = allowance
        return self

    # Read inside the transaction that reserves, after that has chosen its day.
    @property
    def usd(self) -> Decimal:
        return Decimal(0) if self._allowance.lapsed else super().usd
