"""A tenant's own rules."""

from collections.abc import Mapping

from rondel.core import checks
from rondel.core.money import Dollars
from rondel.core.retention import as_retention
from rondel.core.spend import Spend, as_spend


class Tenant:
    def __init__(
        self,
        name: str,
        *,
        spend: Spend | Mapping[str, Dollars] | None = None,
        retention: Mapping[str, str] | None = None,
    ) -> None:
        self.name = checks.text("A tenant's name", name)
        self.spend = as_spend(spend)
        self.retention = as_retention(retention)

    def __repr__(self) -> str:
        return f"Tenant({self.name!r})"
