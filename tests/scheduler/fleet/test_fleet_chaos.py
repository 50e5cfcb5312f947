"""The chaos benchmark, in short."""

import importlib
import json
from decimal import Decimal
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def chaos(monkeypatch):
    monkeypatch.syspath_prepend(HERE.parents[2] / "benchmarks")
    return importlib.import_module("chaos")


@pytest.fixture(params=[(), ("pgbouncer", "temporal", "valkey")], ids=["small", "large"])
def using(request):
    for fixture in ("new_pgbouncer", "temporal_server", "valkey_server") if request.param else ():
        request.getfixturevalue(fixture)  # It skips the test where the program is missing.
    return request.param


@pytest.mark.slow
@pytest.mark.only_on("postgres")
async def test_nothing_is_lost_or_repeated_when_workers_freeze_and_die_and_the_services_crash(chaos, using):
    kinds = "takeovers,approvals,effects,ended by spend_cap,deliveries,write-backs,workflows,deferred results"
    unmet = set(f"{kinds},questions,expired waits,delays,reminders".split(","))
    # The faults use up caps by chance, so one try may never meet some kind. Every try must be clean.
    for _ in range(4):
        wrong, counts = await chaos.chaos(120, [*chaos.FAULTS, *using[1:]], using=using, model_seconds=0.2)
        assert not any(wrong.values()), wrong
        assert counts["done"] + counts["stopped"] == counts["runs"] == 120
        if not (unmet := {kind for kind in unmet if not counts[kind]}):
            break
    assert not unmet


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.no_replay("Two workers wrote each journal.")
async def test_without_fencing_the_checker_finds_the_damage(chaos, using, monkeypatch):
    monkeypatch.setattr(chaos, "PATIENCE", 30)  # The damage may leave a run that never ends.
    # A freeze does this damage only if it catches a worker at the wrong step. A slow model makes that likely.
    for _ in range(3):
        wrong, counts = await chaos.chaos(
            40, ["freeze"], using=using, slots=4, model_seconds=0.5, launcher=HERE / "unfenced.py"
        )
        if counts["takeovers"] and (wrong["repeated"] or wrong["second commit"]):
            break
    assert counts["takeovers"]
    assert wrong["repeated"] or wrong["second commit"], wrong


@pytest.mark.slow
@pytest.mark.only_on("postgres")
@pytest.mark.no_replay("Its runs never end.")
async def test_a_fleet_that_is_stuck_gets_a_verdict(chaos, monkeypatch):
    monkeypatch.setattr(chaos, "PATIENCE", 5)
    wrong, _ = await chaos.chaos(10, ["freeze"], model_seconds=600)
    assert wrong["lost"] and "no progress" in wrong["cut short"][0]


class Tables:
    def __init__(self, case):
        self.rows = {
            "journal": [
                (id, seq, type, at, json.dumps(data), None)
                for id in "ab"
                for seq, (type, at, data) in enumerate(case[id], 1)
            ],
            "runs": [
                (id, agent, "t", True, "done", turn)
                for (id, agent), turn in zip(AGENTS, case["turns"], strict=True)
            ],
            "threads": [("u-t", 0, 2)],
            **{table: case[table] for table in ("jobs", "memories", "spend", "spend_totals", "reservations")},
        }

    def execute(self, sql):
        return self.rows[sql.partition(" FROM ")[2].split()[0]]


AGENTS = [("a", "diary"), ("b", "till")]
LEARNED = ("write_back.applied", 9, {})
RESUMED = ("leg.resumed", 0, {"wait": "w", "status": "answered"})


def paid(start, place=1, *more, follows=()):
    return [
        ("run.queued", 0, {"input": f"pay u-t-{place}"}),
        ("run.started", start, {"follows": follows}),
        ("model.replied", 0, {"usd": "0.25"}),
        ("leg.started", 0, {"leg": "1.1", "tool": "pay"}),
        *more,
        ("leg.finished", 0, {"leg": "1.1", "outcome": "ok"}),
        ("run.ended", start + 1, {"status": "done", "reason": None}),
    ]


def learning(start):
    return [*paid(start, 0, follows=["write_back"]), LEARNED]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (None, {}),
        (None, {"deliveries": ["a key", "a key"]}),
        ("lost", {"effects": ["pay u-t-0"]}),
        ("lost", {"b": paid(3)[:-1]}),
        ("lost", {"deliveries": []}),
        ("lost", {"a": learning(1)[:-1]}),
        ("lost", {"jobs": [("a", "deliver", "queued", None)]}),
        ("lost", {"jobs": [("a", "write_back", "queued", b'"The model is down."')]}),
        ("lost", {"seen": {"answered": {"u-t-1"}}}),
        ("lost", {"seen": {"followed": {"u-t-1": None}}}),
        ("lost", {"seen": {"accepted": {"u-t-0": "a", "u-t-1": "b", "u-r-0": None}}}),
        ("repeated", {"effects": ["pay u-t-0", "pay u-t-1", "pay u-t-1"]}),
        ("repeated", {"deliveries": ["a key", "a another"]}),
        ("repeated", {"a": [*learning(1), LEARNED]}),
        ("repeated", {"memories": [("a",), ("a",)]}),
        ("repeated", {"b": paid(3, 0)}),
        ("repeated", {"b": paid(3, 1, RESUMED, RESUMED)}),
        ("unapproved", {"effects": ["pay u-t-0", "refund u-t-1"]}),
        ("second commit", {"b": [*paid(3), paid(3)[-1]]}),
        ("out of order", {"a": learning(5)}),
        ("out of order", {"b": paid(1.5)}),
        ("out of order", {"turns": [1, 0]}),
        ("out of order", {"seen": {"not_before": {"u-t-1": 4}}}),
        ("over a cap", {"bill": ["0 u-t-0 600000 0", "0 u-t-1 600000 0"]}),
        ("over a cap", {"bill": ["0 u-t-0 800000 0", "86400 u-t-1 800000 0"]}),
        ("miscounted", {"spend": [("t", 10**12)]}),
        ("miscounted", {"spend_totals": [("t ",)]}),
        ("miscounted", {"reservations": [("a",)]}),
        ("miscounted", {"bill": ["0 u-t-0 600000 0"]}),
    ],
)
def test_the_checker_sees_each_kind_of_damage(chaos, kind, change):
    case = {
        "a": learning(1),
        "b": paid(3),
        "turns": [0, 1],
        "effects": ["pay u-t-0", "pay u-t-1"],
        "deliveries": ["a key"],
        "bill": ["0 u-t-0 100 0"],
        "jobs": [],
        "spend_totals": [],
        "reservations": [],
        "memories": [("a",)],
        "spend": [("t", 10**12 // 2)],
    } | change
    seen = importlib.import_module("fleet_checker").Seen(
        **{"accepted": {"u-t-0": "a", "u-t-1": "b"}} | change.get("seen", {})
    )
    limits = chaos.Limits(1, {"t": Decimal("1.5")}, {"input": 1, "output": 1}, passes=3, delivering={"diary"})
    wrong, _ = chaos.check(Tables(case), seen, case["effects"], case["deliveries"], case["bill"], limits)
    assert wrong[kind] if kind else not any(wrong.values())
