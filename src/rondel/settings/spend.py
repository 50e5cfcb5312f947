"""Ceilings on what all runs together may spend in a day or a month."""

from collections.abc import Mapping
from typing import Annotated

from rondel.common.declare import Kept, check_fields, frozen_settings, setting, table_of
from rondel.core.costs.budget import SpendCap
from rondel.core.costs.money import Dollars, Limit


@frozen_settings
class Spend:
    """Dollars in a calendar day or month, in UTC."""

    usd_per_day: Limit = setting(None, "The most dollars in a day.")
    usd_per_user_per_day: Limit = setting(None, "The most dollars for one user in a day.")
    usd_per_month: Limit = setting(None, "The most dollars in a month.")
    usd_per_user_per_month: Limit = setting(None, "The most dollars for one user in a month.")

    def __post_init__(self) -> None:
        check_fields(self, "spend.{}")

    def __bool__(self) -> bool:
        daily = self.usd_per_day, self.usd_per_user_per_day
        return any(usd is not None for usd in (*daily, self.usd_per_month, self.usd_per_user_per_month))

    def caps(self, tenant: str, user: str | None, agent: str | None) -> list[SpendCap]:
        """An agent's cap on all runs spans its tenants. With no `agent`, these are the tenant's own."""
        caps = []
        for monthly, for_all, for_each in (
            (False, self.usd_per_day, self.usd_per_user_per_day),
            (True, self.usd_per_month, self.usd_per_user_per_month),
        ):
            if for_all is not None:
                caps.append(SpendCap(None if agent else tenant, None, agent, for_all, monthly))
            if for_each is not None and user:
                caps.append(SpendCap(tenant, user, agent, for_each, monthly))
        return caps


SpendSetting = Kept[Spend, Annotated[Spend | Mapping[str, Dollars], table_of(Spend)] | None]
