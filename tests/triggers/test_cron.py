import asyncio
import itertools
import json
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from rondel import Agent, ConfigError, Runtime
from rondel.common.times.cron import Schedule
from rondel.testing import ScriptedModel
from rondel.triggers.settings import Trigger

import helpers
from helpers.clock import skip
from helpers.provider import Says
from helpers.running import sql, until

DIES = [sys.executable, str(Path(helpers.__file__).with_name("dies.py"))]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def ticks(cron, zone, start, count):
    schedule = Schedule(cron, zone)
    return [schedule.local(tick).isoformat() for tick in itertools.islice(schedule.after(at(start)), count)]


def hourly(**settings):
    return Trigger(
        "t", **{"agent": "a", "cron": "0 * * * *", "input": "{{ tick.strftime('%H:%M') }}"} | settings
    )


async def inputs(runtime):
    return [run.input for run in reversed(await runtime.runs(limit=1000))]


async def advance(runtime, clock, to):
    clock.now = at(f"2027-01-01T{to}Z")
    return await runtime.triggers.catch_up()


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
def test_fault_49_a_daily_job_fires_once_on_the_days_that_clocks_change(cron):
    assert ticks(cron, "Europe/Berlin", "2027-03-27T12:00Z", 2) == [
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]
    assert ticks(cron, "Europe/Berlin", "2027-10-30T12:00Z", 2) == [
        "2027-10-31T02:30:00+02:00",
        "2027-11-01T02:30:00+01:00",
    ]
    # A process that starts within the repeated hour does not fire it again.
    assert ticks(cron, "Europe/Berlin", "2027-10-31T02:10+01:00", 1) == ["2027-11-01T02:30:00+01:00"]


CHANGES = [
    ("Europe/Helsinki", "2027-10-30"),
    ("Europe/Helsinki", "2027-03-27"),
    ("America/Santiago", "2027-09-04"),
    ("America/Santiago", "2027-04-03"),
    ("America/Havana", "2027-11-06"),
    ("Australia/Lord_Howe", "2027-10-01"),
    ("Australia/Lord_Howe", "2027-04-02"),
]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize(
    ("cron", "matches"),
    [
        ("*/15 * * * *", lambda wall: True),
        ("0 * * * *", lambda wall: wall.minute == 0),
        ("45 * * * *", lambda wall: wall.minute == 45),
        ("0 */3 * * *", lambda wall: wall.minute == 0 and wall.hour % 3 == 0),
        ("*/30 0,3,23 * * *", lambda wall: wall.minute % 30 == 0 and wall.hour in (0, 3, 23)),
        ("*/30 * * * SUN", lambda wall: wall.minute % 30 == 0 and wall.weekday() == 6),
    ],
)
def test_fault_50_an_interval_follows_elapsed_time_from_any_start(zone, day, cron, matches):
    start, schedule = at(f"{day}T00:00Z"), Schedule(cron, zone)
    quarters = [start + 900 * n for n in range(4 * 72)]
    walls = [datetime.fromtimestamp(instant, ZoneInfo(zone)) for instant in quarters]
    assert walls[0].utcoffset() != walls[-1].utcoffset()
    wanted = [instant for instant, wall in zip(quarters, walls, strict=True) if matches(wall)]
    assert schedule.last(1000, start - 1, quarters[-1]) == wanted
    for instant in quarters:
        if instant < wanted[-1]:
            assert next(schedule.after(instant)) == next(tick for tick in wanted if tick > instant)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("cron", ["0 0 * * *", "30 23 * * *", "30 3 * * *", "45 1 * * *", "15 2 * * *"])
def test_fault_50_a_fixed_time_keeps_advancing_by_one_local_day(zone, day, cron):
    schedule, tick, days = Schedule(cron, zone), at(f"{day}T00:00Z") - 86400, []
    for _ in range(5):
        tick = next(schedule.after(tick))
        days.append(schedule.local(tick).date())
    assert days == [days[0] + timedelta(days=n) for n in range(5)]


def test_long_downtime_is_not_walked_through():
    now = at("2027-01-01T00:00Z")
    assert Schedule("* * * * * *", "UTC").last(3, 0, now) == [now - 2, now - 1, now]
    assert Schedule("@yearly", "UTC").last(1, 0, now - 1) == [at("2026-01-01T00:00Z")]


@pytest.mark.slow
async def test_fault_51_runtimes_that_race_for_a_tick_start_one_run(opened, clock):
    # Each names another user, so nothing but the tick's own record can tell them that it is taken.
    runtimes = [await opened(hourly(overlap="allow", user=f"u{n}")) for n in range(4)]
    for hour, started in (("00:30", 0), ("01:00", 1), ("02:00", 1)):
        assert sum(await asyncio.gather(*(advance(one, clock, hour) for one in runtimes))) == started
    assert await inputs(runtimes[0]) == ["01:00", "02:00"]


def every_second(project):
    project.provider.answer = lambda request: Says("Done.")
    trigger = 'agent = "a"\ncron = "* * * * * *"\ninput = "{{ tick }}"\nmissed = "all"\noverlap = "allow"'
    project.write(top=f"[triggers.t]\n{trigger}")


def assert_one_run_a_second(db):
    bodies = sql(db, "SELECT body FROM journal WHERE type = 'run.queued'")
    fired = sorted(at(json.loads(body)["input"]) for (body,) in bodies)
    assert fired == [fired[0] + n for n in range(len(fired))]
    return fired


def count(db):
    return sql(db, "SELECT count(*) FROM runs")[0][0]


@pytest.mark.slow
async def test_fault_51_several_processes_fire_each_tick_once(project):
    every_second(project)
    workers = [project.start("worker") for _ in range(3)]
    for worker in workers:
        assert "Working for" in await asyncio.to_thread(worker.stderr.readline)
    before = count(project.db)
    await until(lambda: count(project.db) >= before + 3)
    assert all(worker.poll() is None for worker in workers)
    assert_one_run_a_second(project.db)


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "stored"), [("before", 0), ("after", 1)])
async def test_a_kill_while_firing_neither_loses_nor_repeats_the_tick(project, moment, stored):
    every_second(project)
    project.rondel("1", moment, "worker", command=DIES, code=-signal.SIGKILL)
    [(settled,)] = sql(project.db, "SELECT settled FROM schedules")
    assert min(count(project.db), 1) == stored
    async with Runtime.from_config(project.config, worker=False) as runtime:
        await until(runtime.triggers.catch_up)
    assert int(settled) + 1 in assert_one_run_a_second(project.db)


@pytest.mark.parametrize(
    ("missed", "back", "wanted"),
    [
        (None, "03:30", ["03:00"]),
        ("latest", "03:00:05", ["03:00"]),
        ("all", "03:30", ["01:00", "02:00", "03:00"]),
        ("skip", "03:30", []),
        ("skip", "03:00:05", ["03:00"]),
    ],
)
async def test_missed_ticks(opened, clock, caplog, missed, back, wanted):
    await advance(await opened(hourly(missed=missed, overlap="allow")), clock, "00:30")
    runtime = await opened(hourly(missed=missed, overlap="allow"))
    assert await advance(runtime, clock, back) == len(wanted)
    await advance(runtime, clock, "04:00")
    assert await inputs(runtime) == [*wanted, "04:00"]
    assert ("missed ticks from 2027-01-01T01:00" in caplog.text) == (missed != "all")


async def test_at_most_a_hundred_missed_ticks_are_made_up(opened, clock):
    runtime = await opened(hourly(cron="* * * * *", missed="all", overlap="allow"))
    await advance(runtime, clock, "00:00")
    assert await advance(runtime, clock, "10:00") == 100
    assert (await inputs(runtime))[-1] == "10:00"


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards"), [("allow", 1, 0), ("skip", 0, 0), ("wait", 0, 1), (None, 0, 1)]
)
async def test_overlapping_ticks(opened, clock, overlap, meanwhile, afterwards):
    runtime = await opened(hourly(overlap=overlap))
    await advance(runtime, clock, "00:30")
    await advance(runtime, clock, "01:00")
    [first] = await runtime.runs()
    assert await advance(runtime, clock, "02:00") == meanwhile
    await runtime.cancel(first.id)
    assert await advance(runtime, clock, "02:20") == afterwards


async def test_a_changed_schedule_starts_from_now_and_a_changed_input_does_not(opened, clock):
    await advance(await opened(hourly()), clock, "00:30")
    assert await advance(await opened(hourly(cron="15 * * * *")), clock, "05:30") == 0
    runtime = await opened(hourly(cron="15 * * * *", input="New {{ tick }}"))
    await advance(runtime, clock, "07:30")
    assert await inputs(runtime) == ["New 2027-01-01T07:15:00+00:00"]


async def test_a_clock_that_is_set_back_repeats_no_tick_and_silences_none(opened, clock):
    runtime = await opened(hourly(overlap="allow"))
    for time in ("00:30", "01:00", "00:50", "01:00", "20:00", "00:30", "01:00", "02:00"):
        await advance(runtime, clock, time)
    assert await inputs(runtime) == ["01:00", "20:00", "02:00"]


async def test_a_tick_that_cannot_become_a_run_is_listed_and_blocks_nothing(opened, clock, monkeypatch):
    monkeypatch.setattr("rondel.common.limits.THREAD_BACKLOG", 1)
    runtime = await opened(hourly(overlap="allow", thread="log"))
    assert [await advance(runtime, clock, time) for time in ("00:30", "01:00", "02:00")] == [0, 1, 0]
    [refused] = await runtime.triggers.rejected()
    assert (refused["source"], refused["at"]) == ("cron:t", "2027-01-01T02:00:00.000Z")
    assert "unanswered" in refused["error"]
    await runtime.cancel((await runtime.runs())[0].id)
    assert await advance(runtime, clock, "03:00") == 1


async def test_describe(opened, clock):
    hook = Trigger("h", agent="a", webhook="github", secret="a-private-secret", tenant="bank")
    runtime = await opened(hourly(timezone="Asia/Kolkata", input="{{ tick }}"), hook)
    await advance(runtime, clock, "00:00")
    await advance(runtime, clock, "00:30")
    [run] = await runtime.runs()
    assert run.input == "2027-01-01T06:00:00+05:30"
    cron, webhook = described = await runtime.triggers.describe()
    assert (cron["last_run"], cron["last_tick"]) == (run.id, "2027-01-01T00:30:00.000Z")
    assert cron["next_ticks"] == [f"2027-01-01T0{hour}:30:00.000Z" for hour in (1, 2, 3)]
    assert (webhook["kind"], webhook["last_run"]) == ("webhook", None)
    assert "private" not in json.dumps(described)
    assert await runtime.triggers.describe(tenant="bank") == [webhook]


async def test_an_open_runtime_fires_and_answers_by_itself(db):
    agent = Agent("a", model=ScriptedModel(["Done."] * 100))
    trigger = Trigger("t", agent=agent, cron="* * * * * *", input="{{ tick }}")
    async with Runtime([agent], db=db, triggers=[trigger]) as runtime:
        await until(lambda: runtime.runs(status="done"))
        run = (await runtime.runs(status="done"))[0]
        assert datetime.fromisoformat(run.input) <= datetime.now(UTC)
        assert (await runtime.journal(run.id))[0].data["trigger"] == "cron:t"


async def test_an_idle_runtime_neither_polls_nor_writes(db, monkeypatch):
    agent = Agent("a", model=ScriptedModel([]))
    async with Runtime([agent], db=db, triggers=[hourly(cron="0 0 29 2 *")]) as runtime:
        await runtime.triggers.catch_up()
        asked = []
        for method in ("read", "write"):
            real = getattr(runtime._db, method)

            def record(work, *arguments, method=method, real=real):
                if work.__module__.startswith("rondel.triggers"):
                    asked.append(method)
                return real(work, *arguments)

            monkeypatch.setattr(runtime._db, method, record)
        for _ in range(10):
            skip(monkeypatch, 1)
            await runtime.runs()  # Meanwhile, any timer that has come due fires.
        assert len(asked) <= 2  # The first look of each loop may come late.
        asked.clear()
        await runtime.triggers.catch_up()
        assert set(asked) == {"read"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "daily"}, "wrong number of fields"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "never ticks"),
        ({"cron": None}, "either cron"),
        ({"webhook": "github"}, "not both"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "../zone"}, "must be a time zone"),
        ({"missed": "lastest"}, "Did you mean 'latest'"),
        ({"missed": "all", "overlap": "skip"}, "would drop"),
        ({"secret": "s"}, "only to a trigger with webhook"),
        ({"input": None}, "needs an input"),
        ({"input": "{{ tick.yaer }}"}, "no field 'yaer'"),
        ({"input": "{{ payload }}"}, "no variable 'payload'"),
        ({"agent": None}, "needs an agent"),
    ],
)
def test_wrong_settings_are_found_when_the_trigger_is_made(settings, message):
    with pytest.raises(ConfigError, match=message):
        hourly(**settings)


async def test_a_runtime_refuses_triggers_that_it_cannot_serve(opened):
    with pytest.raises(ConfigError, match="Did you mean 'support'"):
        await opened(hourly(agent="suport"), agents=["support"])
    with pytest.raises(ConfigError, match="Two triggers"):
        await opened(hourly(), hourly())


@pytest.mark.parametrize(
    ("wrapping", "plain"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * wed,fri-mon", "0 9 * * 3,5,6,0,1"),
        ("0 9 * * 5-2/2", "0 9 * * 5,0,2"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 9 30-2 NOV-FEB *", "0 9 30,31,1,2 11,12,1,2 *"),
        ("59-0 58-1 22-2 * * *", "59,0 58,59,0,1 22,23,0,1,2 * * *"),
    ],
)
def test_a_range_may_run_past_the_end_of_its_field(wrapping, plain):
    start = "2026-06-01T00:00:00+00:00"
    assert ticks(wrapping, "UTC", start, 50) == ticks(plain, "UTC", start, 50)


@pytest.mark.parametrize("cron", ["0 25-2 * * *", "0 9 * * SAT-JAN", "0 9 * * 8-1", "0 9 * * SAT-SUN/0"])
def test_a_range_with_a_wrong_end_is_refused(cron):
    with pytest.raises(ConfigError, match="cron cannot be"):
        Schedule(cron, "UTC")
