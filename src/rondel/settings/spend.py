"""Ceilings on what all runs together may spend in a day."""

from dataclasses import dataclass
from decimal import Decimal

from rondel.common import checks
from rondel.core.budget import SpendCap
from rondel.core.money import Dollars


@dataclass(frozen=True, init=False)
class Spend:
    """Dollars in a calendar day, in UTC."""

    usd_per_day: Decimal | None
    usd_per_user_per_day: Decimal | None

    def __init__(
        self, *, usd_per_day: Dollars | None = None, usd_per_user_per_day: Dollars | None = None
    ) -> None:
        for name, value in (("usd_per_day", usd_per_day), ("usd_per_user_per_day", usd_per_user_per_day)):
            object.__setattr__(self, name, None if value is None else checks.dollars(f"spend.{name}", value))

    def __bool__(self) -> bool:
        return self.usd_per_day is not None or self.usd_per_user_per_day is not None

    def caps(self, tenant: str, user: str | None, agent: str | None) -> list[SpendCap]:
        """An agent's cap for the day spans its tenants. With no `agent`, these are the tenant's own."""
        caps = []
        if self.usd_per_day is not None:
            caps.append(SpendCap(None if agent else tenant, None, agent, self.usd_per_day))
        if self.usd_per_user_per_day is not None and user:
            caps.append(SpendCap(tenant, user, agent, self.usd_per_user_per_day))
        return caps


def as_spend(spend: object) -> Spend:
    if isinstance(spend, Spend):
        return spend
    return Spend(**checks.known_keys("spend", {} if spend is None else spend, Spend.__annotations__))
