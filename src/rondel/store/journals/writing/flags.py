"""Each run's flags as rows, so that finding the flagged runs reads no journal."""

from collections.abc import Sequence

from rondel.core.entries import ContextShed, Entry, LegFinished
from rondel.core.state import RunState
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape


def note(tx: Transaction, run: RunRef, entries: Sequence[Entry], state: RunState) -> None:
    """`state` is the fold after these entries. A run with no flag costs nothing."""
    if state.flags and any(map(_may_flag, entries)):
        tx.execute_many(
            "INSERT INTO run_flags (run, flag, tenant) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(run.n, flag, escape(run.identity.tenant)) for flag in state.flags],
        )


def _may_flag(entry: Entry) -> bool:
    is_unknown = isinstance(entry, LegFinished) and entry.outcome == "unknown"
    return bool(entry.flags or entry.untrusted) or is_unknown or isinstance(entry, ContextShed)
