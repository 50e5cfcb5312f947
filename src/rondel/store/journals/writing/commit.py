"""The writes that move a run on: a worker's append, going to wait, and the commit."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from rondel.core.calls.messages import Preamble
from rondel.core.chats import chat_of
from rondel.core.ending import child_result, end_run
from rondel.core.entries import (
    ApprovalRequested,
    Entry,
    LegFinished,
    LegPaused,
    LegStarted,
    ModelRequested,
    Reserved,
    RunSteered,
    RunWaiting,
    Settled,
)
from rondel.core.files import File
from rondel.core.journal import Appender, End
from rondel.core.state import RunState
from rondel.core.waits.agent_pause import AgentPaused
from rondel.store import signals
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.waiting import deferred, paused_agents, standing, waits
from rondel.store.journals.waiting.waits import Resolved
from rondel.store.journals.writing import flags, mailbox, queue, steering, tool_errors
from rondel.store.spend import charges, ledger
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, posts


class Unwritten(NamedTuple):
    entries: Sequence[Entry]
    preambles: Sequence[Preamble]
    files: Mapping[str, File]
    state: RunState  # After the entries.
    above: Sequence[str] = ()  # The agents of the runs that it works for.


def append(tx: Transaction, run: RunRef, epoch: int, unwritten: Unwritten) -> bool:
    """A worker's write. Says whether other work became due. Raises AgentPaused or `mailbox.Unread`."""
    state = unwritten.state
    if state.ended:
        queue.lock(tx, run.top)
    news = journal.fence(tx, run, epoch)
    if news.any_paused and starts_work(unwritten.entries[-1]):
        if agent := paused_agents.first_paused(tx, [*unwritten.above, *state.agents], run.identity.tenant):
            raise AgentPaused(agent)
    if news.has_mail and isinstance(unwritten.entries[-1], ModelRequested):
        raise mailbox.Unread
    record(tx, run, unwritten.entries)
    flags.note(tx, run, unwritten.entries, state)
    for finished in (entry for entry in unwritten.entries if isinstance(entry, LegFinished)):
        tool_errors.note(tx, run, finished, leg := state.legs[finished.leg])
        if leg.pause and leg.pause.kind == "result":
            deferred.drop_value(tx, leg.pause.wait)
    for preamble in unwritten.preambles:
        journal.save_preamble(tx, run, preamble)
    if unwritten.files:
        files.save(tx, run, unwritten.files)
    asked = [entry.approval for entry in unwritten.entries if isinstance(entry, ApprovalRequested)]
    paused = [entry for entry in unwritten.entries if isinstance(entry, LegPaused)]
    asked += [
        entry.wait for entry in paused if entry.kind in ("question", "sign_in")
    ]  # People resolve these.
    for approval in asked if "announce" in state.follows or _is_unannounced(run, state) else ():
        jobs.add(tx, run, "announce", subject=approval)
    is_posted = (chat := chat_of(run.identity)) and posts.follow(tx, run, chat, unwritten.entries, state)
    # A wait has a timer, for its deadline.
    return _commit(tx, run, state) if state.ended else bool(asked or paused or is_posted)


def starts_work(entry: Entry) -> bool:
    """Whether a tool or a model is called once it is stored."""
    return isinstance(entry, LegStarted | Reserved) and not entry.copied


def wait(tx: Transaction, run: RunRef, epoch: int, ids: Sequence[str]) -> list[Resolved] | RunWaiting:
    """The resolutions that the run can go on with. With none it now waits, and this entry says so."""
    queue.lock(tx, run.top)
    journal.fence(tx, run, epoch)
    resolved, still_open = waits.to_take(tx, run, ids)
    if resolved:
        return resolved
    entry = journal.add(tx, run, RunWaiting(waits=still_open))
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
    state = journal.fold(tx, run)
    if state.ended:
        return state, []
    if epoch is None:
        queue.dismiss_driver(tx, run)
    ending = Appender(state)
    for leg in state.open_legs:
        if leg.child and (child := runs.child(tx, run, leg.child)):
            ending.add(child_result(leg, end(tx, child, End("cancelled"))[0]))
    end_run(ending, how)
    record(tx, run, ending.unwritten)
    flags.note(tx, run, ending.unwritten, state)
    _commit(tx, run, state)
    signals.changed(tx, run.identity.id)
    return state, ending.unwritten


def end_child(tx: Transaction, parent: RunRef, epoch: int, id: str) -> RunState | None:
    """Ends the run of a sub-agent that its parent may no longer use."""
    if (child := runs.child(tx, parent, id)) is None:
        return None
    queue.lock(tx, parent.top)
    journal.fence(tx, parent, epoch)
    return end(tx, child, End("cancelled"))[0]


def record(tx: Transaction, run: RunRef, entries: Sequence[Entry]) -> None:
    """Stores entries, with the rows that follow from them."""
    journal.insert(tx, run, entries)
    for entry in entries:
        # A sub-agent's approval is repeated in the journals above it, and has one row.
        if isinstance(entry, ApprovalRequested) and not entry.via:
            waits.open(tx, run, entry.approval, "approval", entry.seq, _deadline(tx, entry), entry.approver)
        elif isinstance(entry, LegPaused) and not entry.via:
            waits.open(
                tx, run, entry.wait, entry.kind, entry.seq, _deadline(tx, entry), "staff" * entry.for_staff
            )
        elif isinstance(entry, RunSteered) and not entry.copied:
            mailbox.note_read(tx, run, entry)
        elif isinstance(entry, LegStarted) and entry.standing and not entry.copied:
            standing.note_use(tx, run.top, entry.standing, entry.tool)
        elif isinstance(entry, Settled) and not entry.copied:
            if entry.job and entry.usd:
                _add_to_bill(tx, run, entry.usd, entry.estimated)
            charges.settle(tx, run, entry)


def _add_to_bill(tx: Transaction, run: RunRef, usd: Decimal, estimated: bool) -> None:
    """For a call that a job makes after the commit."""
    column = "unreported_pico" if estimated else "pico"
    tx.execute(f"UPDATE runs SET {column} = {column} + ? WHERE n = ?", (ledger.to_pico(usd), run.n))


def _deadline(tx: Transaction, entry: ApprovalRequested | LegPaused) -> float:
    """The worker's clock may not be the database's."""
    return tx.now() + entry.expires_at - entry.at


def _commit(tx: Transaction, run: RunRef, state: RunState) -> bool:
    """Step 11: the run joins its thread's history, its jobs are added, and the thread goes on."""
    if state.waits or state.pauses or state.delayed:
        waits.close(tx, run)
    if any(leg.handle for leg in state.legs.values()):
        deferred.drop_values(tx, run)
    # A sub-agent that was removed from its agent in mid-run was never driven to its end.
    for leg in (leg for leg in state.legs.values() if leg.outcome == "interrupted"):
        if leg.child and (child := runs.child(tx, run, leg.child)):
            end(tx, child, End("cancelled"))
    joins = state.joins_history
    first = state.shown.turns.start if joins else 0
    [(unfinished, next_turn)] = tx.execute(
        "UPDATE threads SET unfinished = unfinished - 1, next_turn = next_turn + ?, "
        "first_turn = CASE WHEN first_turn < ? THEN ? ELSE first_turn END "
        "WHERE n = ? RETURNING unfinished, next_turn",
        (int(joins), first, first, run.thread),
    )
    bill = [ledger.to_pico(part.usd) for part in state.bill]
    [(mail,)] = tx.execute(
        "UPDATE runs SET status = ?, head = 0, turn = ?, lease_until = NULL, ended_at = ?, person = 0, "
        "suspect = 0, pico = ?, unreported_pico = ?, millis = ? WHERE n = ? RETURNING mail",
        (state.status, next_turn - 1 if joins else None, tx.now(), *bill, round(state.worked * 1000), run.n),
    )
    charges.release(tx, run, "")  # A call may have been reserved, and never journaled.
    has_jobs = _add_jobs(tx, run, state)
    # The steering that the thread's history will not hold came too late, and so did what is unread.
    left = [one.message for one in (*state.unsent, *(() if joins else state.steering))]
    late = mailbox.remove(tx, run, left, and_unread=True) if mail or left else []
    steering.as_turns(tx, run, late)
    return (bool(unfinished) and queue.advance(tx, run.thread)) or has_jobs or bool(late)


def _is_unannounced(run: RunRef, state: RunState) -> bool:
    """Until a run starts, only a worker with the agent's code knows whether it is to be delivered."""
    return not state.started and not (run.root or state.fork)


def _add_jobs(tx: Transaction, run: RunRef, state: RunState) -> bool:
    kinds = ["announce"] if _is_unannounced(run, state) else list(state.follows)
    if "write_back" in kinds and (state.status not in ("done", "stopped") or state.input_flagged):
        kinds.remove("write_back")
    if "announce" in kinds and "silent" in state.flags:
        kinds.remove("announce")
    for kind in kinds:
        subject = jobs.person(run.identity) if kind == "write_back" else ""
        jobs.add(tx, run, kind, subject=subject, lock=f"thread {run.thread}" if kind == "summary" else None)
    if chat := chat_of(run.identity):
        posts.add(tx, run, chat)
    return bool(kinds or chat)
