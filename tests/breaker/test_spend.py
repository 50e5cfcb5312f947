import asyncio
from collections import Counter
from decimal import Decimal

import pytest

from rondel import Agent, ConfigError, Model, Runtime, Tenant, tool
from rondel.store.spend.charges import hold

from helpers.provider import Says, calls, hang
from helpers.running import sql, until
from helpers.small import Small


class Biller:
    """A provider that writes as much as it may, and keeps its own account."""

    def __init__(self, provider, delay=0.0):
        self.usd, self.delay = Decimal(0), delay
        provider.answer = self.answer

    def answer(self, request):
        usage = (len(request.raw) // 3, min(3000, request.json["max_tokens"]))
        self.usd += Decimal(2 * usage[0] + 10 * usage[1]) / 10**6
        return Says("Done.", usage=usage, delay=self.delay)


@pytest.mark.slow
async def test_fifty_runs_at_once_use_most_of_a_cap_and_never_pass_it(provider, db):
    biller = Biller(provider, delay=0.05)
    agent = Agent("a", model=provider.model(), spend={"usd_per_day": 1})
    async with Runtime([agent], db=db) as one, Runtime([agent], db=db) as other:
        runs = await asyncio.gather(*((one, other)[n % 2].run(agent, "Go", user=f"u{n}") for n in range(50)))
        [row] = await one.spend(by=["agent"])
    assert Decimal("0.80") <= biller.usd <= 1
    assert Decimal(row["usd"]) == biller.usd == sum(run.usage.usd for run in runs)
    assert {(run.status, run.reason) for run in runs} == {("done", None), ("stopped", "spend_cap")}
    assert sql(db, "SELECT * FROM reservations") == []


@pytest.mark.slow
async def test_a_kill_in_the_middle_does_not_lift_the_cap(project, provider):
    biller = Biller(provider, delay=0.3)
    project.write("spend = { usd_per_day = 1 }", top="lease_seconds = 1")
    async with Runtime.from_config(project.config, worker=False) as no_worker:
        for _ in range(50):
            await no_worker.submit("a", "Go")
    worker = project.start("worker")
    await until(lambda: len(provider.requests) >= 10, 90)
    worker.kill()
    async with Runtime.from_config(project.config) as rondel:
        await rondel.idle()
        runs = await rondel.runs()
    assert any(run.usage.estimated for run in runs) and {run.status for run in runs} <= {"done", "stopped"}
    assert biller.usd <= sum(run.usage.usd for run in runs) <= 1


async def test_a_run_that_is_blocked_only_by_a_reservation_waits_for_it(provider, monkeypatch):
    held = []
    monkeypatch.setattr(
        "rondel.store.spend.charges.hold", lambda *given: held.append(call := hold(*given)) or call
    )
    provider.play(hang(), "Done.")
    agent = Agent("a", model=provider.model(), spend={"usd_per_day": "0.06"})
    async with Runtime([agent], db=":memory:") as rondel:
        first = await rondel.submit(agent, "Go")
        await until(lambda: provider.requests)
        second = await rondel.submit(agent, "Go")
        await until(lambda: held.count(None) >= 2)  # It was refused, and has asked again.
        assert ((await rondel.get(second.id)).status, len(provider.requests)) == ("running", 1)
        await rondel.cancel(first.id)
        assert (await rondel.wait(second.id)).status == "done"
    assert provider.requests[1].json["max_tokens"] < 2000


async def test_each_cap_counts_only_its_own_and_starts_anew_each_day(provider, db):
    Biller(provider)
    a = Agent("a", model=provider.model(), spend={"usd_per_user_per_day": "0.02"})
    b = Agent("b", model=provider.model())
    async with Runtime(
        [a, b], db=db, tenants=[Tenant("bank", spend={"usd_per_day": "0.02"}), Tenant("x")]
    ) as rondel:

        async def status(agent, **who):
            return (await rondel.run(agent, "Go", **who)).status

        assert [await status(a, user="ana") for _ in range(2)] == ["done", "stopped"]
        assert {
            await status(a, user="ben"),
            await status(b, user="ana"),
            await status(a, user="ana", tenant="x"),
        } == {"done"}
        assert [await status(b, tenant="bank"), await status(a, user="eve", tenant="bank")] == [
            "done",
            "stopped",
        ]
        for table in ("spend", "spend_totals", "spend_slices"):
            sql(db, f"UPDATE {table} SET day = day - 1")
        assert await status(a, user="ana") == "done"
        rows = await rondel.spend(user="ana")
        assert Counter(row["agent"] for row in rows) == {"a": 2, "b": 1}
        assert len(await rondel.spend(user="ana", days=1)) == 1


async def test_a_cap_set_today_counts_what_was_spent_before_it(provider, db):
    Biller(provider)
    for spend, wanted in ((None, "done"), ({"usd_per_day": "0.02"}, "stopped")):
        async with Runtime([Agent("a", model=provider.model(), spend=spend)], db=db) as rondel:
            assert (await rondel.run("a", "Go")).status == wanted


async def test_sub_agents_and_write_backs_are_under_the_cap(provider):
    def ring(request):
        return (
            calls("child", input="Go")
            if b"child" in request.raw and not request.results
            else Says("Done.", usage=(20, 200))
        )

    small = Small(provider, ring=ring)
    model = provider.model(max_output_tokens=200)
    child = Agent("child", model=model, tools=[tool(lambda: 1, name="step")])
    for cap, extracts in (("1", 1), ("0.014", 1)):
        agent = Agent("a", model=model, tools=[child], memory=True, spend={"usd_per_day": cap})
        async with Runtime([agent], db=":memory:") as rondel:
            run = await rondel.run(agent, "I like tea.", user="ana")
            await rondel.idle()
            [row] = await rondel.spend()
        assert (run.status, row["agent"], len(small.asked("extract"))) == ("done", "a", extracts)
        assert (Decimal(row["usd"]) > run.usage.usd) == (cap == "1")


@pytest.mark.parametrize("where", ["model", "small_model"])
def test_a_spend_cap_on_a_model_without_a_price_is_a_configuration_error(provider, where):
    models = {"model": provider.model(), where: Model("openai-chat:x", base_url=provider.url)}
    with pytest.raises(ConfigError, match="price of openai-chat:x"):
        Runtime([Agent("a", spend={"usd_per_day": 1}, **models)])
    with pytest.raises(ConfigError, match="tenant bank"):
        Runtime([Agent("a", **models)], tenants=[Tenant("bank", spend={"usd_per_day": 1})])


async def test_nobody_waits_for_the_reservation_of_a_run_that_no_worker_holds(provider, db):
    provider.play(hang(), "Hello.")
    agent = Agent("a", model=provider.model(), spend={"usd_per_day": "0.06"})
    async with Runtime([agent], db=db, drain_seconds=0) as rondel:
        await rondel.submit(agent, "One")
        await until(lambda: provider.requests)
    async with Runtime([agent], db=db, worker="own") as rondel:
        assert (await rondel.run(agent, "Two")).status == "done"
    assert provider.requests[1].json["max_tokens"] < 2000
