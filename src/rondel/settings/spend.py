"""Ceilings on what all runs together may spend in a day."""

from collections.abc import Mapping
from typing import Annotated

from rondel.common.declare import Kept, check_fields, frozen_settings, setting, table_of
from rondel.core.budget import SpendCap
from rondel.core.money import Dollars, Limit


@frozen_settings
class Spend:
    """Dollars in a calendar day, in UTC."""

    usd_per_day: Limit = setting(None, "The most dollars in a day.")
    usd_per_user_per_day: Limit = setting(None, "The most dollars for one user in a day.")

    def __post_init__(self) -> None:
        check_fields(self, "spend.{}")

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


SpendSetting = Kept[Spend, Annotated[Spend | Mapping[str, Dollars], table_of(Spend)] | None]
