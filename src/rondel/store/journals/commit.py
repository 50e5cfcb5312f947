"""The writes that move a run on: a worker's append, going to wait, and the commit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rondel.core.ending import End, child_result, end_run
from rondel.core.files import File
from rondel.core.journal import Entry
from rondel.core.messages import Preamble
from rondel.core.state import RunState
from rondel.store import signals, spend
from rondel.store.journals import approvals, files, journal, queue, runs
from rondel.store.journals.approvals import Decided
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.store.work import jobs


class Batch(NamedTuple):
    entries: Sequence[Entry]
    pin: Preamble | None
    files: Mapping[str, File]
    state: RunState  # After the entries.


def append(tx: Transaction, run: RunRef, epoch: int, batch: Batch) -> bool:
    """A worker's write. Says whether other work became due."""
    state = batch.state
    if state.ended:
        queue.lock(tx, run.top)
    journal.fence(tx, run, epoch)
    record(tx, run, batch.entries)
    if batch.pin:
        journal.save_preamble(tx, run, batch.pin)
    if batch.files:
        files.save(tx, run, batch.files)
    asked = [entry.data["approval"] for entry in batch.entries if entry.type == "approval.requested"]
    for approval in asked if "announce" in state.follows else ():
        jobs.add(tx, run, "announce", subject=approval)
    # An approval has a timer, for its expiry.
    return _commit(tx, run, state) if state.ended else bool(asked)


def wait(tx: Transaction, run: RunRef, epoch: int, asked: Sequence[str]) -> list[Decided] | Entry:
    """The decisions if all are in. Otherwise the run now waits, and this is the entry that says so."""
    queue.lock(tx, run.top)
    journal.fence(tx, run, epoch)
    decided = approvals.decided(tx, asked)
    if len(decided) == len(asked):
        return decided
    undecided = [id for id in asked if all(id != one.id for one in decided)]
    entry = journal.add(tx, run, "run.waiting", {"approvals": undecided})
    if run.root:
        tx.execute("UPDATE runs SET status = 'waiting' WHERE n = ?", (run.n,))
    else:
        queue.step_aside(tx, run)
    return entry


def end(tx: Transaction, run: RunRef, how: End, epoch: int | None = None) -> tuple[RunState, list[Entry]]:
    """Ends a run and its sub-agents' runs, which fences their drivers. Changes nothing if it has ended."""
    queue.lock(tx, run.top)
    if epoch is not None:
        journal.fence(tx, run, epoch)
    state = RunState.fold(run.identity, journal.read(tx, run))
    if state.ended:
        return state, []
    entries = []
    for leg in state.open_legs:
        if leg.child and (child := runs.child(tx, run, leg.child)):
            result = child_result(end(tx, child, End("cancelled"))[0])
            data = {"leg": leg.id, "outcome": result.outcome, **result.data}
            entries.append(state.add("leg.finished", data, {"text": result.text, **result.body}))
    entries += end_run(state, how)
    record(tx, run, entries)
    _commit(tx, run, state)
    signals.changed(tx, run.identity.id)
    return state, entries


def record(tx: Transaction, run: RunRef, entries: Sequence[Entry]) -> None:
    """Stores entries, with the rows that follow from them."""
    journal.insert(tx, run, entries)
    for entry in entries:
        # A sub-agent's approval is repeated in the journals above it, and has one row.
        if entry.type == "approval.requested" and "via" not in entry.data:
            approvals.open(tx, run, entry)
        elif entry.type in spend.SETTLING and "copied" not in entry.data:
            spend.settle(tx, run, entry)


def _commit(tx: Transaction, run: RunRef, state: RunState) -> bool:
    """Step 11: the run joins its thread's history, its jobs are added, and the thread goes on."""
    if state.asked:
        approvals.close(tx, run)
    # A sub-agent that was removed from its agent in mid-run was never driven to its end.
    for leg in (leg for one in state.passes for leg in one.legs if leg.outcome == "interrupted"):
        if leg.child and (child := runs.child(tx, run, leg.child)):
            end(tx, child, End("cancelled"))
    # A message that no model could answer would fail every later turn too, so it stays out.
    joins = bool(state.passes) or (state.status == "cancelled" and state.pin is not None)
    first = state.turns.start if joins else 0
    [(unfinished, next_turn)] = tx.execute(
        "UPDATE threads SET unfinished = unfinished - 1, next_turn = next_turn + ?, "
        "first_turn = CASE WHEN first_turn < ? THEN ? ELSE first_turn END "
        "WHERE n = ? RETURNING unfinished, next_turn",
        (int(joins), first, first, run.thread),
    )
    tx.execute(
        "UPDATE runs SET status = ?, head = 0, turn = ?, lease_until = NULL, ended_at = ? WHERE n = ?",
        (state.status, next_turn - 1 if joins else None, tx.now(), run.n),
    )
    spend.release(tx, run, "")  # One that was held, and never journaled.
    has_jobs = _add_jobs(tx, run, state)
    return (bool(unfinished) and queue.advance(tx, run.thread)) or has_jobs


def _add_jobs(tx: Transaction, run: RunRef, state: RunState) -> bool:
    # Of a run that never started, only a worker with the agent's code knows whether it is to be delivered.
    kinds = ["announce"] if state.pin is None and not (run.root or state.fork) else list(state.follows)
    if "write_back" in kinds and state.status not in ("done", "stopped"):
        kinds.remove("write_back")
    for kind in kinds:
        locks = {"write_back": jobs.person_lock(run.identity), "summary": f"thread {run.thread}"}
        jobs.add(tx, run, kind, lock=locks.get(kind))
    return bool(kinds)
