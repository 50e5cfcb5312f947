import asyncio

import pytest

from rondel import ConfigError, NotFound, Tenant
from rondel.records import retention

from helpers.people import ANA, HOOK, audit, hook, query, tables_with
from helpers.running import until

pytestmark = pytest.mark.store

DAY = 86_400
MONTH = {"runs": "30d"}


async def age(rondel, days=31):
    await rondel.idle()
    for table, column in (("runs", "ended_at"), ("firings", "at"), ("inbox", "created_at")):
        await query(rondel, f"UPDATE {table} SET {column} = {column} - ?", days * DAY)


@pytest.fixture
async def pair(opened, shop):
    """A worker that sweeps nothing, and the records of a runtime that has a retention."""
    sweeper = await opened(retention=MONTH, worker=False)
    return await opened(triggers=[HOOK]), sweeper.records


@pytest.mark.parametrize(("period", "days"), [("90d", 90), (" 2 Weeks", 14), ("1y", 365), ("36h", 1.5)])
def test_a_period_is_read(period, days):
    assert Tenant("t", retention={"runs": period}).retention == (days * DAY, None)


@pytest.mark.parametrize(
    "given", [{"runs": 90}, {"runs": "90"}, {"runs": "6m"}, {"memory": "0d"}, {"run": "1d"}, "9d"]
)
def test_a_doubtful_period_is_refused(given):
    with pytest.raises(ConfigError, match="retention"):
        Tenant("t", retention=given)


async def test_old_runs_go_whole_and_only_in_their_tenant(pair, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    rondel, records = pair
    other = await rondel.run("a", "Hello", user="ana", tenant="globex")
    they = {"user": "oldword", "tenant": "acme"}
    old = [await rondel.run("a", f"{tool}: oldword", **they) for tool in ("photo", "child", "child: pay")]
    await rondel.approve(old[-1].approvals[0].id)
    await hook(rondel, user="oldword", text="Hi"), await hook(rondel, user="oldword")
    await query(
        rondel, """INSERT INTO inbox (agent, input, tenant, "user") VALUES ('a', 'Hi', 'acme', 'oldword')"""
    )
    await age(rondel)
    new = await rondel.run("a", "Hello", **ANA)

    due = [{"tenant": "acme", "runs": 5, "events": 3, "memories": 0, "held_back": 0}]
    assert await records.sweep(dry_run=True) == due and not await audit(rondel, action="sweep")
    assert await records.sweep() == due
    assert [run.id for run in await rondel.runs()] == [new.id, other.id]
    assert await tables_with(rondel, "oldword") == {"spend", "spend_totals"}
    assert await query(rondel, "SELECT count(*) FROM threads") == [(2,)]
    assert [row["details"].get("runs") for row in await audit(rondel, action="sweep")][:3] == [2, 2, 1]
    assert (await hook(rondel, user="oldword", text="Hi")).body["duplicate"]
    assert await records.sweep() == [due[0] | {"runs": 0, "events": 0}]


async def test_a_run_that_has_not_ended_or_has_a_job_stays_and_so_does_what_it_was_shown(pair):
    rondel, records = pair
    shown = await rondel.run("a", "Hello", **ANA, thread="t")
    waiting = await rondel.run("a", "pay: 1", **ANA, thread="t")
    await rondel.submit("a", "Later", **ANA, delay=3600)
    undelivered = await rondel.run("a", "Hello", **ANA)
    await age(rondel)
    await query(
        rondel,
        "INSERT INTO jobs (tenant, run, kind, subject, status, created_at) "
        "SELECT tenant, n, 'announce', '', 'failed', 0 FROM runs WHERE id = ?",
        undelivered.id,
    )
    await query(rondel, "UPDATE runs SET created_at = 0")
    [report] = await records.sweep()
    assert (report["runs"], report["held_back"], len(await rondel.runs(**ANA))) == (0, 2, 4)
    await rondel.approve(waiting.approvals[0].id)
    await rondel.idle()
    assert (await records.sweep())[0]["runs"] == 1
    with pytest.raises(NotFound):
        await rondel.get(shown.id)


async def test_a_thread_goes_on_without_its_old_turns_and_their_summary(opened, shop, monkeypatch):
    monkeypatch.setattr("rondel.turn.session._MOST_TURNS", 4)
    shop.summary = "They spoke of oldword."
    rondel, sweeper = await opened(), await opened(retention=MONTH, worker=False)
    await rondel.run("a", "oldword", **ANA, thread="t")
    await age(rondel)
    for number in range(5):
        await rondel.run("a", f"Turn {number}", **ANA, thread="t")
        await rondel.idle()
    assert b"spoke of oldword" in shop.asked()[-1].raw
    await sweeper.records.sweep()
    assert await tables_with(rondel, "oldword") == set()
    assert (await rondel.run("a", "And now?", **ANA, thread="t")).output == "Echo And now?"
    assert b"Turn 4" in shop.asked()[-1].raw and b"oldword" not in shop.asked()[-1].raw


async def test_a_rewrite_that_quotes_an_old_turn_is_blanked(opened, shop):
    rondel, sweeper = await opened(agent=shop.agent(memory=True)), await opened(retention=MONTH, worker=False)
    await rondel.run("a", "Is oldword good?", **ANA, thread="t")
    await age(rondel)
    await rondel.run("a", "And on Sunday?", **ANA, thread="t")
    await rondel.idle()
    assert b"oldword" in shop.asked("rewrite")[0].raw
    await sweeper.records.sweep()
    assert await tables_with(rondel, "oldword") == {"memories"}


async def test_no_run_gets_the_number_of_a_removed_one(pair):
    rondel, records = pair
    await rondel.run("a", "child: oldword", **ANA)
    [(newest,)] = await query(rondel, "SELECT max(n) FROM runs")
    await age(rondel)
    assert [(await records.sweep())[0]["runs"] for _ in range(2)] == [1, 0]
    assert await tables_with(rondel, "oldword") == set() and not await rondel.runs(**ANA)
    await rondel.run("a", "Hello", **ANA)
    await records.sweep()
    assert await query(rondel, "SELECT n FROM runs") == [(newest + 1,)]


@pytest.mark.slow
async def test_workers_sweep_by_themselves_and_a_slow_follower_still_gets_the_end(opened):
    rondel = await opened(retention={"runs": "1s"})
    run = await rondel.submit("a", "pay: oldword", **ANA)
    await rondel.wait(run.id)
    events = rondel.events(run.id)
    await anext(events)
    other = await opened(worker=False)
    await other.cancel(run.id)
    await rondel.run("a", "Hello", tenant="globex")

    async def swept():
        return not await rondel.runs(**ANA)

    await until(swept)
    assert await tables_with(rondel, "oldword") == set()
    async with asyncio.timeout(30):
        assert [event.type async for event in events][-1] == "run.ended"


async def test_old_memories_go_and_the_applications_profile_stays(opened):
    rondel = await opened(retention={"memory": "1y"}, worker=False)
    old = {"text": "Loved oldword jam.", "at": "2020-01-01"}
    await rondel.memory.add([old, old | {"thread": "t"}, {"text": "Loves plum jam."}], **ANA)
    await rondel.memory.add([old], user="oldword", tenant="acme")
    await rondel.memory.set_profile({"name": "Ana"}, **ANA)
    assert len(await rondel.memory.search("jam", **ANA)) == 3
    assert (await rondel.records.sweep())[0]["memories"] == 3
    assert [hit.text for hit in await rondel.memory.search("jam", **ANA)] == ["Loves plum jam."]
    assert await rondel.memory.profile(**ANA) == {"name": "Ana"}
    assert await tables_with(rondel, "oldword") == set()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["sweep", "delete_thread"])
@pytest.mark.only_on("sqlite")
async def test_fault_27_the_space_is_used_again_and_can_be_given_back(pair, db, how):
    rondel, records = pair
    pages = []
    for _ in range(3):
        for number in range(10):
            await rondel.run("a", f"photo: {number}" + "x" * 1500, **ANA, thread="t")
        await age(rondel)
        pages += (await query(rondel, "PRAGMA page_count"))[0]
        await (records.sweep() if how == "sweep" else records.delete_thread("t", **ANA))
    [(free,)] = await query(rondel, "PRAGMA freelist_count")
    assert free > 20 and pages[2] - pages[0] < free / 2
    await records.compact()
    assert db.stat().st_size <= (pages[2] - free + 2) * 4096
