import asyncio
import time
from decimal import Decimal

import pytest
from compatibility.surface import MIGRATIONS
from prometheus_client.parser import text_string_to_metric_families

from rondel import Agent, Client, ConfigError, Runtime, ToolError, tool
from rondel.service.operating import totals
from rondel.store.journals.listing import tool_calls

from helpers.provider import Says, calls, error
from helpers.running import sql
from helpers.server import live
from helpers.small import last

pytestmark = pytest.mark.store


@tool(effect="read")
def look(broken: bool = False) -> str:
    if broken:
        raise RuntimeError("The shop is down.")
    return "A teapot."


@tool
def pay() -> str:
    raise ToolError("The card was declined.")


def reply(request):
    if request.messages[-1]["role"] == "tool":
        return "Done."
    return {
        "look": calls("look"),
        "break": Says(calls=[("look", {"broken": True}), ("pay", {})]),
        "pay": calls("pay"),
        "delegate": calls("helper", input="pay"),
        "invent": Says(calls=[("tell_ana_smith", {}), ("look", {"broken": "very"})]),
        "dear": Says("Long.", usage=(9_000, 100)),
        "fail": error(400),
    }.get(last(request), "Hi.")


@pytest.fixture
async def shop(provider, db):
    provider.answer = reply
    helper = Agent("helper", model=provider.model(), tools=[pay])
    agents = [
        Agent("a", model=provider.model(), tools=[look, pay, helper]),
        Agent("b", model=provider.model()),
    ]
    async with live(agents, db=db) as server:
        said = ("look", "break", "pay", "delegate", "invent", "dear", "fail")
        server.runs = {text: await server.runtime.run("a", text, user="ana") for text in said}
        server.runs["theirs"] = await server.runtime.run("a", "pay", tenant="acme")
        server.runs["b"] = await server.runtime.run("b", "Hello")
        yield server


async def test_the_cost_of_a_run_that_has_not_ended_is_counted(provider, db):
    provider.play("Hi.", Says(calls=[("refund", {})], usage=(9_000, 100)))
    refund = tool(lambda: "Refunded.", name="refund", approval=True)
    async with Runtime([Agent("a", model=provider.model(), tools=[refund])], db=db) as rondel:
        done, waiting = await rondel.run("a", "Hello"), await rondel.run("a", "Refund it")
        found = await rondel.overview()
        assert (await rondel.overview(tenant="acme"))["costliest"] == []
    assert found["statuses"] == {"done": 1, "waiting": 1}
    assert [one["id"] for one in found["costliest"]] == [waiting.id, done.id]
    for usd in (Decimal(found["usd"]), sum(Decimal(step["usd"]) for step in found["steps"])):
        assert usd == done.bill.reported.usd + waiting.bill.reported.usd


async def test_each_figure_counts_exactly_the_runs_that_its_filter_lists(shop, db):
    rondel, runs = shop.runtime, shop.runs
    for name, rating in [("pay", "down"), ("look", "up"), ("theirs", "down"), ("b", "down")]:
        await rondel.feedback(runs[name].id, rating, comment=f"About {name}")
    sql(db, "UPDATE runs SET created_at = created_at - 3 * 3600 WHERE id = ?", runs["look"].id)
    sql(db, "UPDATE runs SET created_at = created_at - 30 * 3600 WHERE id = ?", runs["b"].id)
    await asyncio.to_thread(lambda: [Client(db).submit("gone", "Hi", delay=delay) for delay in (0, 600)])
    service = await shop.client()
    found = (await service.get("/v1/overview")).json()

    async def listed(period=found, **filters):
        within = {name: period[name] for name in ("since", "until")} if period else {}
        answer = await service.get("/v1/runs", params=within | filters)
        return answer.raise_for_status().json()["items"]

    assert found["statuses"] == {"done": 6, "failed": 1, "queued": 2}
    assert found["failing_tools"] == [
        {"tool": "pay", "errors": 3, "runs": 3},
        {"tool": "look", "errors": 1, "runs": 1},
    ]
    assert found["ratings"] == {"up": 1, "down": 1}
    assert [(one["id"], one["feedback"][0]["comment"]) for one in found["disliked"]] == [
        (runs["pay"].id, "About pay")
    ]
    assert [one["input"] for one in found["costliest"][:2]] == ["dear", "delegate"]
    assert [(one["agent"], one["runs"]) for one in found["unclaimed"]] == [("gone", 1)]

    assert sum(step["runs"] for step in found["steps"]) == found["runs"] and len(found["steps"]) == 25
    for period in (found, *(step for step in found["steps"] if step["runs"])):
        every = await listed(period)
        assert len(every) == period["runs"]
        assert sum(Decimal(run["bill"]["reported"]["usd"]) for run in every) == Decimal(period["usd"])
        for status, count in period["statuses"].items():
            assert len(await listed(period, status=status)) == count
    for one in found["failing_tools"]:
        assert len(await listed(tool_error=one["tool"])) == one["runs"]
    assert [run["id"] for run in await listed(rating="down")] == [runs["pay"].id]
    assert [run["id"] for run in await listed(sort="cost", limit=5)] == [
        one["id"] for one in found["costliest"]
    ]
    assert len(await listed(None, unclaimed="true")) == 1

    assert (await rondel.overview(hours=48))["runs"] == 11
    assert (await rondel.overview(hours=48, agent="b"))["ratings"] == {"up": 0, "down": 1}
    theirs = await rondel.overview(tenant="acme")
    assert (theirs["runs"], theirs["unclaimed"], len(theirs["failing_tools"])) == (1, [], 1)
    with pytest.raises(ConfigError, match="at most 2,160 hours"):
        await rondel.overview(hours=2_161)


async def test_latency_is_of_the_runs_that_are_done_to_two_digits(shop, db):
    for name, millis in zip(
        shop.runs, [7, 123, 1_249, 1_251, 45_678, 2_000, 999_999, 3_000, 3_000], strict=True
    ):
        sql(db, "UPDATE runs SET millis = ? WHERE id = ?", millis, shop.runs[name].id)
    found = await shop.runtime.overview()
    assert (found["p50_seconds"], found["p95_seconds"]) == (1.3, 46)
    assert (found["steps"][0]["runs"], found["steps"][0]["p50_seconds"]) == (0, None)


@pytest.mark.no_replay
async def test_a_run_whose_worker_died_or_left_it_is_one_that_no_worker_can_take(provider, db):
    async with Runtime([Agent("a", model=provider.model())], db=db, worker=False) as rondel:
        held, orphaned = [await rondel.submit("a", "Hi") for _ in range(2)]
        claimed = "UPDATE runs SET status = 'running', lease_until = ? WHERE id = ?"

        async def unclaimed():
            return [(one["runs"], one["why"]) for one in (await rondel.overview())["unclaimed"]]

        sql(db, claimed, time.time() + 600, orphaned.id)
        assert await unclaimed() == [(1, "No worker for this agent is running.")]
        sql(db, claimed, time.time() - 600, orphaned.id)
        assert await unclaimed() == [(2, "No worker for this agent is running.")]
        sql(db, "INSERT INTO workers (id, agent, alive_until) VALUES ('wrk_1', 'a', ?)", time.time() + 600)
        assert await unclaimed() == []
        sql(db, "UPDATE runs SET left_because = 'Its code has changed.' WHERE id = ?", held.id)
        assert await unclaimed() == [(1, "Its code has changed.")]


async def test_the_migration_finds_the_same_figures_in_the_journal(shop, db, backend):
    await shop.runtime.idle()
    figures = [
        "SELECT * FROM tool_errors ORDER BY 1, 2",
        "SELECT pico, unreported_pico, millis FROM runs ORDER BY n",
    ]
    before = [sql(db, query) for query in figures]
    sql(db, "DELETE FROM tool_errors")
    sql(db, "UPDATE runs SET pico = 0, millis = NULL")
    script = (MIGRATIONS / backend / "0030_overview.sql").read_text(encoding="utf-8")
    for statement in script.split(";\n"):
        if statement.strip().startswith(("INSERT", "UPDATE")):
            await shop.runtime._db.write(lambda tx, statement=statement: tx.execute(statement))
    assert [sql(db, query) for query in figures] == before and len(before[0]) == 5


async def scrape(client):
    text = (await client.get("/metrics")).text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    return {" ".join([one.name.removeprefix("rondel_"), *one.labels.values()]): one.value for one in samples}


def of_tools(found):
    return {
        name.removeprefix("tool_calls_total "): n for name, n in found.items() if name.startswith("tool_")
    }


async def test_metrics_count_each_call_once_under_real_names_and_for_one_tenant(shop, monkeypatch):
    monkeypatch.setattr(tool_calls, "_RUNS_AT_ONCE", 3)
    monkeypatch.setattr(totals, "_CATCHING_UP_SECONDS", 600)
    admin, acme = await shop.client("admin"), await shop.client(tenant="acme")
    expected = {"ok look": 1, "error look": 1, "invalid look": 1, "declined pay": 4, "ok helper": 1}
    expected["invalid (unknown)"] = 1
    for _ in range(2):
        assert of_tools(found := await scrape(admin)) == expected
    [spent] = await shop.runtime.spend(agent="a", by=["agent"])
    assert found["cost_usd_total a"] == float(spent["usd"]) and found["unreported_usd a"] == 0
    assert found["tokens_total a input"] == spent["input_tokens"] and found["model_calls_total b"] == 1

    theirs = await scrape(acme)
    assert of_tools(theirs) == {"declined pay": 1}
    assert (theirs["model_calls_total a"], theirs["model_calls_total b"]) == (2, 0)

    await shop.runtime.run("a", "look")
    assert of_tools(await scrape(admin)) == expected | {"ok look": 2}


async def test_metrics_name_only_so_many_tools(shop, monkeypatch):
    monkeypatch.setattr(totals, "_MOST_TOOLS", 1)
    found = of_tools(await scrape(await shop.client("admin")))
    assert {name.split()[1] for name in found} == {"look", "(other)", "(unknown)"} and sum(
        found.values()
    ) == 9
