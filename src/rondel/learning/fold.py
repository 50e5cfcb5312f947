"""Keeps the cost of a turn flat: a job folds a long thread's old turns into its summary, in large steps."""

from typing import NamedTuple

from rondel.breaker.small_model import SmallModel
from rondel.core.calls.question import Unanswered
from rondel.core.entries import ThreadSummarised
from rondel.core.history import Summary
from rondel.core.state import RunState, taken_back
from rondel.core.withheld import as_shown
from rondel.learning.summary import summarise
from rondel.store.database import Database
from rondel.store.journals.journal import RunRef
from rondel.store.journals.threads import history, withheld
from rondel.store.journals.writing import job_writer
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job
from rondel.turn import session

_KEPT = 1 / 3  # Of a full thread.
_SUMMARY_CHARS = 2_000
_MOST_READ_AGAIN = 200


async def fold(db: Database, job: Job, ask: SmallModel, window: int | None) -> None:
    turns, earlier, again, extents, unmarked_until = await db.read(_read, job.run)
    is_due = session.summary_is_due(turns.values(), window)
    # The job's run had to leave these out of its window.
    too_many = min(len(turns) - 1, sum(at < ask.journal.state.shown.compacted.first_turn for at in turns))
    if not (is_due or too_many > 0 or (turns and again is not None)):  # An earlier job has seen to it.
        return await db.write(jobs.finish, job)
    numbers, states = list(turns), list(turns.values())
    cut = len(states) - session.LEAST_KEPT if is_due else 0
    while cut > 1 and session.fullness(states[cut - 1 :], window) <= _KEPT:
        cut -= 1
    cut = max(cut, too_many)
    # An unmarked turn may hold something forgotten, and a flagged one may hold orders.
    leaving = [one for one in [*(again or ()), *list(as_shown(turns, extents).values())[:cut]] if one.input]
    old = [one for one in leaving if one.created_at > unmarked_until and "injection" not in one.flags]
    # Turns may also be lacking from before: those that no summary covers, and that are not read again.
    is_partial = len(old) < len(leaving) or (earlier.partial if earlier else numbers[0] > len(again or ()))
    text = earlier.text if earlier else ""
    try:
        most = min(_SUMMARY_CHARS, (window or session.MOST_CHARS) // 8)
        exchanges = session.exchanges_in(old, taken_back(states))
        narrowest = min((one.window or 0 for one in ask.endpoints), default=0)
        text, has_all = await summarise(ask, text, exchanges, most_chars=most, window=narrowest)
        is_partial |= not has_all
    except Unanswered:
        # A later turn's job tries again. At twice the size, the turns are dropped unsummarised.
        if session.fullness(states, window) < 2:
            return await db.write(jobs.finish, job)
        is_partial = True
    since = min([one.created_at for one in old] + ([earlier.since] if earlier else []), default=0)
    sources = list(
        dict.fromkeys(
            [*(earlier.sources if earlier else ()), *(name for one in old for name in one.untrusted)]
        )
    )

    def save(tx: Transaction) -> None:
        total = sum(extent for turn, extent in extents.items() if turn < numbers[cut])
        entry = ThreadSummarised(
            first_turn=numbers[cut],
            since=since,
            sources=sources,
            withheld=total,
            partial=is_partial,
            text=text or None,
        )
        job_writer.conclude(tx, job, entry)
        history.fold(tx, job.run, numbers[cut], entry.seq)

    await db.write(save)


class _Thread(NamedTuple):
    turns: dict[int, RunState]  # Those that are not folded yet.
    summary: Summary | None
    again: list[RunState] | None  # The turns to read again, if a forget has voided their summary.
    extents: dict[int, int]
    unmarked_until: float


def _read(tx: Transaction, run: RunRef) -> _Thread:
    unfolded = history.unfolded(tx, run)
    # First, so that a forget which comes during these reads voids the new summary.
    extents = withheld.of_turns(tx, run, range(unfolded.stop))
    again = None
    if history.summary_is_void(tx, run):
        folded = range(max(0, unfolded.start - _MOST_READ_AGAIN), unfolded.start)
        again = list(as_shown(history.turns(tx, run, folded), extents).values())
    turns, until = history.turns(tx, run, unfolded), history.unmarked_until(tx, run.identity)
    return _Thread(turns, history.current_summary(tx, run), again, extents, until)
