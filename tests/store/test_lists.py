"""Whichever index a list of runs goes by, it has the same runs as a plain reading of the table."""

import itertools
import random

import pytest

from rondel.intake import submission
from rondel.store.journals.listing import newest
from rondel.store.journals.writing import submitting

pytestmark = pytest.mark.store

STATUSES = ["queued", "running", "waiting", "done", "failed", "stopped", "cancelled"]


def fill(tx):
    """Gives each run's number, id and properties, newest first."""
    chance, made, root = random.Random(0), [], None
    for n in range(150):
        tenant, user, agent, thread = (
            chance.choice(names) for names in (["t", "u"], [None, "ana", "b\\o"], "ab", ["x", "y", f"own{n}"])
        )
        under = root if n % 5 == 4 else None
        thread = f"under{n}" if under else thread
        who = submission.identity(agent, user=user, tenant=tenant, thread=thread)
        run = submitting.submit(tx, who, submission.first_entry("Hi", None), None, under).run
        root, status = under or run, chance.choice(STATUSES)
        head = status == "running" and not under
        tx.execute("UPDATE runs SET head = 0 WHERE n = ?", [run.n])
        if head and tx.execute("SELECT 1 FROM runs WHERE thread = ? AND head = 1", [run.thread]):
            status, head = "done", False
        tx.execute(
            "UPDATE runs SET status = ?, head = ?, created_at = ?, ended_at = ? WHERE n = ?",
            (status, int(head), at := chance.random(), None if status in STATUSES[:3] else 1.0, run.n),
        )
        made.insert(0, (run.n, who.id, tenant, user or "", agent, thread, status, at, bool(under)))
    return made


def matches(among, below, n, _, tenant, user, agent, thread, status, at, under):
    pairs = (among.tenant, tenant), (among.user, user), (among.thread, thread), (among.status, status)
    return (
        all(wanted in (None, found) for wanted, found in pairs)
        and (among.agents is None or agent in among.agents)
        and (among.since or 0) <= at < (among.until or 1)
        and n < below
        and (among.sub_agents or not under)
    )


@pytest.mark.slow
async def test_every_filter_gives_the_newest_runs_that_match(store, monkeypatch):
    monkeypatch.setattr(newest, "_FEW_RUNS", 40)
    made = await store.write(fill)
    places = {None: 1000, "run_unknown": 0, made[60][1]: made[60][0]}
    choices = (
        *(
            [None, "t", "none"],
            [None, None, "", "b\\o"],
            [None, None, [], ["a"], ["b", "c"]],
            [None, None, "x"],
        ),
        *(
            [None, None, *STATUSES],
            [None, None, 0.1, 0.9],
            [None, None, 0.95],
            [None, *places],
            [True, False],
        ),
    )
    filled = 0
    for values in random.Random(0).sample(list(itertools.product(*choices)), 600):
        among = newest.Among(*values)
        expected = [(run[0],) for run in made if matches(among, places[among.before], *run)][:4]
        assert await store.read(newest.select, "runs.n", among, {}, 4) == expected, among
        filled += len(expected) == 4
    assert filled > 50
