"""What came of an eval."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from rondel.core.costs.money import usd_to_json
from rondel.evaluation.expect import TurnResult

# `capped` says that the dollar cap cut it short, so it tells nothing about the agent.
Outcome = Literal["passed", "failed", "capped"]


@dataclass
class Trial:
    """One go at one case."""

    case: str
    repeat: int
    turns: list[TurnResult] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    capped: bool = False
    seconds: float = 0

    @property
    def outcome(self) -> Outcome:
        return "capped" if self.capped else "failed" if self.problems else "passed"

    @property
    def passes(self) -> int:
        return sum(turn.run.usage.passes for turn in self.turns)

    def to_json(self) -> dict[str, Any]:
        return {
            "case": self.case,
            "repeat": self.repeat,
            "outcome": self.outcome,
            "problems": self.problems,
            "usd": usd_to_json(total(turn.run.usage.usd for turn in self.turns)),
            "seconds": round(self.seconds, 3),
            "turns": [run.to_json() | {"calls": [vars(one) for one in calls]} for run, calls in self.turns],
        }


@dataclass
class Score:
    """Of one model or configuration. `usd` is all that it spent, on write-backs too."""

    name: str
    trials: list[Trial] = field(default_factory=list)
    usd: Decimal | None = Decimal(0)

    def count(self, outcome: Outcome) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)

    @property
    def ok(self) -> bool:
        return self.count("passed") == len(self.trials)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "passed": self.count("passed"),
            "failed": self.count("failed"),
            "capped": self.count("capped"),
            "usd": usd_to_json(self.usd),
            "trials": [trial.to_json() for trial in self.trials],
        }


def total(amounts: Iterable[Decimal | None]) -> Decimal | None:
    """The sum, or None if any amount is unknown."""
    known = list(amounts)
    return None if None in known else sum(filter(None, known), Decimal(0))
