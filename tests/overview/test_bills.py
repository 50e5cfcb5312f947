"""A run's bill, the spend and the chart's totals all equal what the provider charged."""

from decimal import Decimal

import pytest

from rondel import Agent, Bill, Runtime, replay, tool
from rondel.service.operating import charts

from helpers.provider import Says, calls, error, hang
from helpers.running import sql, until
from helpers.small import Small

pytestmark = pytest.mark.store


@tool(effect="read")
def look() -> str:
    return "A teapot."


@tool(approval=True)
def refund() -> str:
    return "Refunded."


def charged(count):
    """For this many replies of the stand-in: the calls, the tokens and the dollars."""
    return count, 25 * count, Decimal("0.00009") * count


def reported(bill):
    return bill.reported.calls, bill.reported.tokens, bill.reported.usd


async def totals(rondel, run):
    chart = await charts.load(rondel, await charts.find(rondel, run.id, None, None), "admin")
    return chart["run"]["figures"]


async def assert_billed(rondel, db, run, count):
    assert reported((await rondel.get(run.id)).bill) == charged(count)
    figures = await totals(rondel, run)
    assert figures[1].startswith(f"{count} model call") and figures[3] == f"{25 * count} tokens"
    assert sql(db, "SELECT pico FROM runs WHERE id = ?", run.id) == [(90_000_000 * count,)]


async def test_a_write_back_is_on_the_bill_and_not_in_the_budget(provider, db):
    Small(provider)
    async with Runtime([Agent("a", model=provider.model(), memory=True)], db=db) as rondel:
        run = await rondel.run("a", "I live in Oslo.", user="ana")
        await rondel.idle()
        assert len(provider.requests) > 1
        await assert_billed(rondel, db, run, len(provider.requests))
        assert (await rondel.get(run.id)).usage.input_tokens == 20
        [spent] = await rondel.spend()
        assert Bill.from_json(spent) == (await rondel.get(run.id)).bill


async def test_a_sub_agents_calls_count_once_even_while_it_waits(provider, db):
    provider.play(calls("helper", input="Go"), calls("refund"), "Done.", "All done.")
    helper = Agent("helper", model=provider.model(), tools=[refund])
    async with Runtime([Agent("a", model=provider.model(), tools=[helper])], db=db) as rondel:
        run = await rondel.run("a", "Hello")
        assert reported((await rondel.get(run.id)).bill) == charged(2)
        assert (await totals(rondel, run))[1] == "2 model calls"
        await rondel.approve(run.approvals[0].id)
        assert reported((await rondel.wait(run.id, until="ended")).bill) == charged(4)
        await assert_billed(rondel, db, run, 4)


async def test_a_fork_and_a_retry_pay_nothing_for_what_they_took_over(provider, db):
    provider.play(calls("look"), error(400), "A teapot.", "A kettle.")
    async with Runtime([Agent("a", model=provider.model(), tools=[look])], db=db) as rondel:
        failed = await rondel.run("a", "Hello")
        retried = await rondel.retry(failed.id)
        fork = await rondel.wait((await replay.fork(rondel, retried.id, at=2)).id)
        assert (failed.status, retried.output, fork.output) == ("failed", "A teapot.", "A kettle.")
        for run in (failed, retried, fork):
            await assert_billed(rondel, db, run, 1)


async def test_a_429_is_no_call_and_a_stopped_call_is_only_a_worst_case(provider, db, no_backoff):
    busy = error(429, headers={"retry-after": "0"})
    provider.play(busy, busy, calls("look"), hang())
    async with Runtime([Agent("a", model=provider.model(), tools=[look])], db=db) as rondel:
        run = await rondel.submit("a", "Hello", user="ana")
        await until(lambda: len(provider.requests) == 4)
        run = await rondel.cancel(run.id)
        await assert_billed(rondel, db, run, 1)
        worst = run.bill.unreported
        assert worst.calls == 1 and worst.usd == run.usage.usd - charged(1)[2] > 0
        assert f"no usage reported for 1 call, at most ${worst.usd.normalize()} more" in await totals(
            rondel, run
        )
        found = await rondel.overview()
        assert (found["usd"], Decimal(found["unreported_usd"])) == ("0.00009", worst.usd)
        for _ in ("as it was spent", "and once it is nobody's"):
            [spent] = await rondel.spend()
            assert Bill.from_json(spent) == run.bill
            assert (spent["calls"], Decimal(spent["usd"])) == (2, run.usage.usd)  # What the caps count.
            await rondel.records.erase(user="ana", compact=False)


async def test_a_reply_without_usage_is_unreported_and_one_without_a_price_is_not_free(provider, db):
    provider.play(Says("Hi.", usage=None), "Hi.")
    agents = [Agent("a", model=provider.model()), Agent("b", model=provider.model(price=None))]
    async with Runtime(agents, db=db) as rondel:
        silent, unpriced = await rondel.run("a", "Hello"), await rondel.run("b", "Hello")
        assert (silent.bill.reported.calls, silent.bill.unreported.calls) == (0, 1)
        assert (await rondel.get(unpriced.id)).bill.reported.unpriced == 1
        assert "price unknown" in await totals(rondel, unpriced)
        assert [(await rondel.overview(agent=name))["has_unpriced_calls"] for name in "ab"] == [False, True]
