"""Keeps the cost of a turn flat: a job folds a long thread's old turns into its summary, in large steps."""

from collections.abc import Collection

from rondel.breaker.small_model import SmallModel
from rondel.core.question import Unanswered
from rondel.core.state import RunState
from rondel.learning.summary import summarise
from rondel.store.database import Database
from rondel.store.journals import history, job_writer
from rondel.store.journals.history import Summary
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job
from rondel.turn import session

_MOST_TURNS = 30
_MOST_CHARS = 100_000
_KEPT = 1 / 3  # Of those limits.
_LEAST_KEPT = 2
_SUMMARY_CHARS = 2_000


def fullness(turns: Collection[RunState], window: int | None) -> float:
    """At 1 the thread is to be folded. A window's worth of characters is about a third of its tokens."""
    chars = sum(map(_size, turns))
    return max(len(turns) / _MOST_TURNS, chars / min(_MOST_CHARS, window or _MOST_CHARS))


def is_due(turns: Collection[RunState], window: int | None) -> bool:
    return len(turns) > _LEAST_KEPT and fullness(turns, window) >= 1


async def fold(db: Database, job: Job, ask: SmallModel, window: int | None) -> None:
    turns, earlier, forgot_at = await db.read(_read, job.run)
    if not is_due(turns.values(), window):  # An earlier job has seen to it.
        return await db.write(jobs.finish, job)
    numbers, states = list(turns), list(turns.values())
    cut = len(states) - _LEAST_KEPT
    while cut > 1 and fullness(states[cut - 1 :], window) <= _KEPT:
        cut -= 1
    # A turn from before a forget may hold the forgotten thing, and a flagged one may hold orders.
    old = [
        one
        for one in states[:cut]
        if one.created_at > forgot_at and one.input and "injection" not in one.flags
    ]
    text = earlier.text if earlier else ""
    try:
        most = min(_SUMMARY_CHARS, (window or _MOST_CHARS) // 8)
        text = await summarise(ask, text, [session.exchange_of(one) for one in old], most_chars=most)
    except Unanswered:
        # A later turn's job tries again. At twice the size, the turns are dropped unsummarised.
        if fullness(states, window) < 2:
            return await db.write(jobs.finish, job)
    since = min([one.created_at for one in old] + ([earlier.since] if earlier else []), default=0)

    def save(tx: Transaction) -> None:
        data = {"first_turn": numbers[cut], "since": since}
        entry = job_writer.conclude(tx, job, "thread.summarised", data, {"text": text} if text else None)
        history.fold(tx, job.run, numbers[cut], entry.seq)

    await db.write(save)


def _read(tx: Transaction, run: RunRef) -> tuple[dict[int, RunState], Summary | None, float]:
    turns = history.turns(tx, run, history.unfolded(tx, run))
    return turns, session.current_summary(tx, run), session.forgot_at(tx, run.identity)


def _size(turn: RunState) -> int:
    legs = (leg for one in turn.passes for leg in one.legs)
    results = sum(len(leg.call.arguments) + (leg.shown or len(leg.text)) for leg in legs)
    return (
        len(turn.input or "")
        + len(turn.answer)
        + results
        + sum(len(file.get("text", "")) for file in turn.files)
    )
