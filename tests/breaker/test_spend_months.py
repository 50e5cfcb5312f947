import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from rondel import Agent, ConfigError, Model, Runtime, Spend, Tenant
from rondel.core.costs.budget import SpendCap
from rondel.store.spend import charges

from helpers.provider import Says
from helpers.running import sql


def bill(provider):
    """Each reply is as long as it may be. Gives the provider's own account."""
    billed = []

    def answer(request):
        usage = (len(request.raw) // 3, min(3000, request.json["max_tokens"]))
        billed.append(Decimal(2 * usage[0] + 10 * usage[1]) / 10**6)
        return Says("Done.", usage=usage, delay=0.02)

    provider.answer = answer
    return billed


@pytest.mark.parametrize("cap", ["usd_per_month", "usd_per_user_per_month"])
async def test_runs_at_once_on_two_workers_never_pass_a_monthly_cap(provider, db, cap):
    billed = bill(provider)
    agent = Agent("a", model=provider.model(), spend={"usd_per_day": 5})
    settings = {"db": db, "tenants": [Tenant("shop", spend={cap: "0.25"})]}
    async with Runtime([agent], **settings) as one, Runtime([agent], **settings) as other:
        asked = [(one, other)[n % 2].run(agent, "Go", tenant="shop", user="ana") for n in range(14)]
        runs = await asyncio.gather(*asked)
        assert Decimal("0.2") <= sum(billed) == sum(run.usage.usd for run in runs) <= Decimal("0.25")
        assert {(run.status, run.reason) for run in runs} == {("done", None), ("stopped", "spend_cap")}
        assert (await one.run(agent, "Go", user="ana")).status == "done"
    sliced = "SELECT coalesce(sum(spent), 0) FROM spend_slices WHERE tenant = 'shop'"
    totals = sql(db, f"SELECT pico + ({sliced}) FROM spend_totals WHERE tenant = 'shop'")
    assert totals == [(sum(run.usage.usd for run in runs) * 10**12,)]


class At:
    """A transaction at a chosen time."""

    def __init__(self, tx, moment):
        self._tx, self.now = tx, moment.timestamp

    def __getattr__(self, name):
        return getattr(self._tx, name)


@pytest.mark.parametrize("month", [(2027, 2, 28), (2028, 2, 29), (2027, 12, 31)])
async def test_a_month_counts_its_first_and_last_days_and_no_others(store, month):
    last = datetime(*month, 23, 59, 59, tzinfo=UTC)
    first = last.replace(day=1, hour=0, minute=0, second=0)
    cap = [SpendCap("shop", "ana", None, Decimal(10), monthly=True)]

    async def charge(moment, usd, caps=cap, user="ana"):
        def advance(tx):
            return charges.advance(At(tx, moment), ("shop", user, "a"), caps, 1, Decimal(usd))

        while (charged := await store.write(advance)) is True:
            pass
        return bool(charged)

    # These three were spent before there was a cap.
    await charge(first - timedelta(seconds=1), 100, caps=[])
    await charge(first, 100, caps=[], user="bo")
    await charge(first, 4, caps=[])
    assert [await charge(first + timedelta(days=9), usd) for usd in (7, 3)] == [False, True]
    assert [await charge(last, usd) for usd in (4, 3, 1)] == [False, True, False]
    assert await charge(last + timedelta(seconds=1), 10)


def test_a_monthly_cap_needs_a_price_and_a_number():
    unpriced = Model("openai-chat:x", base_url="http://127.0.0.1:1")
    with pytest.raises(ConfigError, match="price"):
        Runtime([Agent("a", model=unpriced, spend=Spend(usd_per_user_per_month=1))])
    with pytest.raises(ConfigError, match="usd_per_month"):
        Spend(usd_per_month=-1)
