"""The legs that failed, by tool, so that finding them reads no journal."""

from rondel.core.entries import LegFinished
from rondel.core.legs import Leg
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape

_FAILED = ("error", "declined", "interrupted", "unknown")


def note(tx: Transaction, run: RunRef, entry: LegFinished, leg: Leg) -> None:
    """Only a leg that was started counts, so every name here is a real tool's and none is a model's text."""
    if leg.effect and entry.outcome in _FAILED and not (entry.copied or entry.reused or entry.refused):
        tx.execute(
            "INSERT INTO tool_errors (run, seq, root, tenant, tool) VALUES (?, ?, ?, ?, ?)",
            (run.n, entry.seq, run.top.n, escape(run.identity.tenant), escape(leg.call.name)),
        )
