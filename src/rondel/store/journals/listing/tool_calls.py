"""Counts the legs of ended runs from their journals, so that a run pays nothing for being counted."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rondel.core.entries import LegFinished, RunHandedOff, RunStarted
from rondel.core.state import RunState
from rondel.store.journals import journal
from rondel.store.journals.runs import by_number
from rondel.store.transaction import Transaction, marks, unescape

_RUNS_AT_ONCE = 500


class ToolOutcome(NamedTuple):
    tenant: str
    tool: str | None  # None where the model asked for a tool that it was not given.
    outcome: str


class Counted(NamedTuple):
    ends: dict[int, float]  # When each of the runs ended, by its number.
    calls: Counter[ToolOutcome]


def count(tx: Transaction, since: float, known: frozenset[int]) -> Counted:
    """Of the next few runs that ended from `since` on, and are not among the `known`."""
    sql = "SELECT n, ended_at FROM runs WHERE ended_at >= ? ORDER BY ended_at LIMIT ?"
    rows = tx.execute(sql, (since, len(known) + _RUNS_AT_ONCE))
    ends = dict([(n, at) for n, at in rows if n not in known][:_RUNS_AT_ONCE])
    return Counted(ends, Counter(_calls(tx, list(ends))) if ends else Counter())


def _calls(tx: Transaction, runs: list[int]) -> Iterator[ToolOutcome]:
    started: dict[tuple[int, str], str] = {}
    never_started: set[int] = set()
    for run, tenant, type, stored in tx.execute(
        f"SELECT run, tenant, type, data FROM journal WHERE run IN ({marks(runs)}) "
        "AND type IN ('leg.started', 'leg.finished') ORDER BY run, seq",
        runs,
    ):
        data = json.loads(stored)
        if type == "leg.started":
            started[run, data["leg"]] = data["tool"]
        elif (tool := started.get((run, data["leg"]))) is None:
            never_started.add(run)
        elif not (data.get("copied") or data.get("reused")):
            yield ToolOutcome(unescape(tenant), tool, data["outcome"])
    for run in never_started:
        yield from _never_started(tx, run)


def _never_started(tx: Transaction, n: int) -> Iterator[ToolOutcome]:
    """Only the model's reply names the tool of such a leg, and the model may have made the name up."""
    entries = journal.read(tx, run := by_number(tx, n))
    state = RunState.fold(run.identity, entries)
    offered = {
        tool["name"]
        for entry in entries
        if isinstance(entry, RunStarted | RunHandedOff)
        for tool in (*journal.read_preamble(tx, run, entry.preamble).tools, *entry.personal_tools)
    }
    for entry in entries:
        if isinstance(entry, LegFinished) and not (entry.copied or entry.reused):
            leg = state.legs[entry.leg]
            if leg.effect is None:
                is_real = leg.step or leg.call.name in offered
                yield ToolOutcome(run.identity.tenant, leg.call.name if is_real else None, entry.outcome)
