"""Keeps the cost of a turn flat: a job folds a long thread's old turns into its summary, in large steps."""

from rondel.breaker.small_model import SmallModel
from rondel.core.entries import ThreadSummarised
from rondel.core.history import Summary
from rondel.core.question import Unanswered
from rondel.core.state import RunState
from rondel.learning.summary import summarise
from rondel.store.database import Database
from rondel.store.journals import history, job_writer
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job
from rondel.turn import session

_KEPT = 1 / 3  # Of a full thread.
_SUMMARY_CHARS = 2_000


async def fold(db: Database, job: Job, ask: SmallModel, window: int | None) -> None:
    turns, earlier, forgot_at = await db.read(_read, job.run)
    if not session.summary_is_due(turns.values(), window):  # An earlier job has seen to it.
        return await db.write(jobs.finish, job)
    numbers, states = list(turns), list(turns.values())
    cut = len(states) - session.LEAST_KEPT
    while cut > 1 and session.fullness(states[cut - 1 :], window) <= _KEPT:
        cut -= 1
    # A turn from before a forget may hold the forgotten thing, and a flagged one may hold orders.
    old = [
        one
        for one in states[:cut]
        if one.created_at > forgot_at and one.input and "injection" not in one.flags
    ]
    text = earlier.text if earlier else ""
    try:
        most = min(_SUMMARY_CHARS, (window or session.MOST_CHARS) // 8)
        text = await summarise(ask, text, [session.exchange_of(one) for one in old], most_chars=most)
    except Unanswered:
        # A later turn's job tries again. At twice the size, the turns are dropped unsummarised.
        if session.fullness(states, window) < 2:
            return await db.write(jobs.finish, job)
    since = min([one.created_at for one in old] + ([earlier.since] if earlier else []), default=0)
    sources = list(
        dict.fromkeys(
            [*(earlier.sources if earlier else ()), *(name for one in old for name in one.untrusted)]
        )
    )

    def save(tx: Transaction) -> None:
        entry = ThreadSummarised(first_turn=numbers[cut], since=since, sources=sources, text=text or None)
        job_writer.conclude(tx, job, entry)
        history.fold(tx, job.run, numbers[cut], entry.seq)

    await db.write(save)


def _read(tx: Transaction, run: RunRef) -> tuple[dict[int, RunState], Summary | None, float]:
    turns = history.turns(tx, run, history.unfolded(tx, run))
    return turns, history.current_summary(tx, run), history.forgot_at(tx, run.identity)
