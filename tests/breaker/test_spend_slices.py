"""A cap on a whole tenant or agent, which PostgreSQL keeps in slices."""

import asyncio
import contextlib
import random
import threading
from decimal import Decimal

import pytest

from rondel.core.costs.budget import SpendCap, WorstCase
from rondel.core.costs.money import Tokens
from rondel.core.entries import ModelReplied
from rondel.intake import submission
from rondel.store.database import Database
from rondel.store.journals.writing import submitting
from rondel.store.spend import charges, reports

from helpers.running import sql, until

pytestmark = pytest.mark.only_on("postgres")

DAY, MONTH = (SpendCap("shop", None, None, Decimal(1000), monthly) for monthly in (False, True))
PROMISED = "SELECT (SELECT coalesce(sum(pico), 0) FROM spend) + coalesce(sum(pico), 0) FROM reservations"


class Killed(Exception):
    pass


@pytest.fixture
def opened(db):
    """Each has connections of its own, as a process has."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Database(db)))


def new_run(tx, user):
    who = submission.identity("a", user=user, tenant="shop", thread=None)
    return submitting.submit(tx, who, submission.first_entry("Hi", None), None, lease=600).run


def hold(tx, run, caps, usd):
    """True if it is reserved, False if it is refused, and None if it must wait."""
    return charges.hold(
        tx, run, "", caps, lambda left: (usd <= left.usd, WorstCase(Decimal(usd * (usd <= left.usd))))
    )


def settle(tx, run, usd):
    charges.settle(tx, run, ModelReplied(stop="end", legs=0, parts=(), tokens=Tokens(1, 1), usd=Decimal(usd)))


def killed_before_the_commit(tx, work, *arguments):
    work(tx, *arguments)
    raise Killed


@pytest.mark.parametrize("seed", range(3))
async def test_the_ceiling_is_exact_whatever_the_workers_do(db, opened, seed):
    chance, workers = random.Random(seed), [opened() for _ in range(3)]
    cap, paid = chance.randint(300, 500), []
    caps = [
        DAY._replace(usd=Decimal(cap + 7 * (seed % 2))),
        MONTH._replace(usd=Decimal(cap + 7 * (1 - seed % 2))),
    ]
    caps.append(SpendCap(None, None, "a", Decimal(cap + 3)))

    async def caller(worker, user, chance):
        run, most = await worker.write(new_run, user), 20
        own = [*caps, SpendCap("shop", user, None, Decimal(cap))] if user else caps
        while most:
            worst = chance.randint(1, most)
            cost, fate = chance.randint(0, worst), chance.choice(["dies", "is lost", "embeds", *["ends"] * 5])
            if fate == "dies":
                with pytest.raises(Killed):
                    await worker.write(killed_before_the_commit, hold, run, own, worst)
                continue
            if fate == "embeds":
                held = await worker.write(charges.advance, ("shop", user, "a"), own, 1, Decimal(worst))
                held = None if held is True else held
            else:
                held = await worker.write(hold, run, own, worst)
            if held is False:
                most = worst - 1
            elif held:
                assert (await worker.read(lambda tx: tx.execute(PROMISED)))[0][0] <= cap * 10**12
                paid.append(worst if fate == "is lost" else cost)
                if fate == "embeds":
                    await worker.write(charges.correct, held, 1, Decimal(cost))
                else:  # A dead worker's call is settled by whoever takes the run over.
                    await chance.choice(workers).write(settle, run, paid[-1])

    users = [*(f"u{n}" for n in range(6)), None, None, None]
    await asyncio.gather(
        *(caller(workers[n % 3], user, random.Random(chance.random())) for n, user in enumerate(users))
    )
    assert sum(paid) <= cap
    # An embedding's worst case may have turned the last callers away. All that is left can still be had.
    last, left = await workers[0].write(new_run, "last"), cap - sum(paid)
    assert [await workers[0].write(hold, last, caps, usd) for usd in (left + 1, left)] == [False, True]
    [row], _ = await workers[1].read(reports.report, reports.Report(1, [None] * 3, ["tenant"]), 10)
    assert (Decimal(row["usd"]), row["calls"]) == (sum(paid), len(paid))


async def test_two_hundred_calls_leave_the_totals_alone(db, store):
    run = await store.write(new_run, "ana")
    await store.write(hold, run, [DAY, MONTH], 5)
    # Each lock or update of a row leaves its transaction's number there.
    untouched = sql(db, "SELECT xmin::text, xmax::text FROM spend_totals ORDER BY day")
    for _ in range(200):
        assert await store.write(hold, run, [DAY, MONTH], 5)
        await store.write(settle, run, 1)
    assert sql(db, "SELECT xmin::text, xmax::text FROM spend_totals ORDER BY day") == untouched
    assert await store.write(charges.hold, run, "", [DAY, MONTH], lambda left: (left.usd, WorstCase())) == 800


async def test_runs_without_a_user_settle_side_by_side_and_are_reported_as_one(opened):
    frozen, other = opened(), opened()
    one, two = [await other.write(new_run, None) for _ in range(2)]
    for run in (one, two):
        assert await other.write(hold, run, [DAY], 5)
    stuck, woken = threading.Event(), threading.Event()

    def freeze(tx):
        settle(tx, one, 1)
        tx.execute("SELECT 1")  # PostgreSQL has then done all that was sent.
        stuck.set()
        woken.wait()

    writing = frozen.write(freeze)
    try:
        await until(stuck.is_set)
        await other.write(settle, two, 2)
        assert sql(other.path, "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'")
    finally:
        woken.set()
    await writing
    for _ in range(3):
        charged = await other.write(charges.advance, ("shop", None, "a"), [DAY], 1, Decimal(9))
        await other.write(charges.correct, charged, 1, Decimal(4))
    [row], _ = await other.read(reports.report, reports.Report(1, [None] * 3, reports.GROUPS), 10)
    assert (row["user"], row["calls"], Decimal(row["usd"])) == (None, 5, 15)


async def test_calls_go_on_beside_a_worker_that_froze_in_its_transaction(db, opened):
    frozen, other = opened(), opened()
    one, two = [await other.write(new_run, user) for user in ("ana", "bo")]
    await other.write(hold, two, [DAY], 1)
    stuck, woken = threading.Event(), threading.Event()

    def freeze(tx):
        assert hold(tx, one, [DAY], 10)
        stuck.set()
        woken.wait()
        raise Killed

    writing = frozen.write(freeze)
    try:
        await until(stuck.is_set)
        for _ in range(60):  # More than the other slices hold, so they are cut anew.
            assert await other.write(hold, two, [DAY], 20)
            await other.write(settle, two, 10)
        assert sql(db, "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'")
        # The rest is in the frozen worker's slice. That is a wait, and no refusal.
        assert await other.write(hold, two, [DAY], 400) is None
    finally:
        woken.set()
    with pytest.raises(Killed):
        await writing
    assert await other.write(hold, two, [DAY], 400)


async def test_slices_that_were_cut_under_a_higher_cap_do_not_lift_a_lower_one(store):
    one, two = [await store.write(new_run, user) for user in ("ana", "bo")]
    assert await store.write(hold, one, [DAY], 6)
    lower = [DAY._replace(usd=Decimal(10))]
    assert [await store.write(hold, two, lower, usd) for usd in (5, 4)] == [None, True]
    assert await store.read(lambda tx: tx.execute("SELECT * FROM spend_slices")) == []


async def test_slices_of_earlier_days_are_dropped(db, store):
    run = await store.write(new_run, "ana")
    for _ in range(4):
        await store.write(hold, run, [DAY], 5)
        await store.write(settle, run, 1)
        for table in ("spend", "spend_totals", "spend_slices"):
            sql(db, f"UPDATE {table} SET day = -day")  # In two steps, so that no keys meet.
            sql(db, f"UPDATE {table} SET day = -day - 1")
    days = [sql(db, f"SELECT count(DISTINCT day) FROM {table}") for table in ("spend_totals", "spend_slices")]
    assert days == [[(2,)], [(2,)]]
