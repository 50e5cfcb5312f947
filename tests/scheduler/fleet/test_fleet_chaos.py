"""The chaos benchmark, in short."""

import importlib
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def chaos(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[2] / "benchmarks")
    return importlib.import_module("chaos")


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.parametrize("pgbouncer", [False, True], ids=["direct", "pgbouncer"])
async def test_nothing_is_lost_or_repeated_when_workers_freeze_and_die_and_the_database_crashes(
    chaos, pgbouncer, request
):
    if pgbouncer:
        request.getfixturevalue("new_pgbouncer")  # It skips the test where the program is missing.
    wrong, counts = await chaos.chaos(150, chaos.FAULTS, model_seconds=0.2, pgbouncer=pgbouncer)
    assert not any(wrong.values()), wrong
    assert counts["done"] + counts["stopped"] == counts["runs"] == 150
    assert all(counts[name] for name in ("takeovers", "approvals", "effects", "stopped by a cap")), counts
    assert not counts["workers that died by themselves"]


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.no_replay("Two workers wrote each journal.")
async def test_without_fencing_the_checker_finds_the_damage(chaos, monkeypatch):
    monkeypatch.setattr(chaos, "PATIENCE", 10)
    # A freeze does this damage only if it catches a worker at the wrong step, which is a matter of luck.
    for _ in range(4):
        wrong, counts = await chaos.chaos(
            60, ["freeze"], slots=4, model_seconds=0.3, launcher=HERE / "unfenced.py"
        )
        if counts["takeovers"] and (wrong["repeated"] or wrong["second commit"]):
            break
    assert counts["takeovers"]
    assert wrong["repeated"] or wrong["second commit"], wrong


class Tables:
    def __init__(self, journals, turns):
        self.rows = {
            "journal": [
                (id, seq, type, at, data)
                for id, entries in journals.items()
                for seq, (type, at, data) in enumerate(entries, 1)
            ],
            "runs": [(id, "done", turn) for id, turn in zip(journals, turns, strict=True)],
            "threads": [("u-t", 0, 2)],
        }

    def execute(self, sql):
        return self.rows[sql.partition(" FROM ")[2].split()[0]]


def paid(start):
    ended = ("run.ended", start + 1, '{"status": "done", "reason": null}')
    return [
        ("run.started", start, "{}"),
        ("leg.started", 0, "{}"),
        ("leg.finished", 0, '{"outcome": "ok"}'),
        ended,
    ]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (None, {}),
        ("lost", {"effects": ["pay u-t-0"]}),
        ("lost", {"b": paid(3)[:-1]}),
        ("repeated", {"effects": ["pay u-t-0", "pay u-t-1", "pay u-t-1"]}),
        ("unapproved", {"effects": ["pay u-t-0", "refund u-t-1"]}),
        ("second commit", {"b": [*paid(3), paid(3)[-1]]}),
        ("out of order", {"a": paid(5)}),
        ("out of order", {"b": paid(1.5)}),
        ("out of order", {"turns": [1, 0]}),
        ("over a cap", {"bill": ["0 u-t-0 600000 0", "0 u-t-1 600000 0"]}),
    ],
)
def test_the_checker_sees_each_kind_of_damage(chaos, kind, change):
    case = {
        "a": paid(1),
        "b": paid(3),
        "turns": [0, 1],
        "effects": ["pay u-t-0", "pay u-t-1"],
        "bill": [],
    } | change
    tables, accepted = Tables({id: case[id] for id in "ab"}, case["turns"]), {"u-t-0": "a", "u-t-1": "b"}
    limits = {"cap": 1, "price": {"input": 1, "output": 1}, "passes": 3}
    wrong, _ = chaos.check(tables, accepted, case["effects"], case["bill"], **limits)
    assert wrong[kind] if kind else not any(wrong.values())
