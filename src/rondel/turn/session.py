"""Stage 2, session: the thread's recent turns and summary, what is pending, and the wait for write-back."""

import asyncio
import time
from typing import NamedTuple

from rondel.common import jsontext
from rondel.core.files import File
from rondel.core.journal import Entry, Identity
from rondel.core.state import RunState
from rondel.guard.outgoing import without_markers
from rondel.store.database import Database
from rondel.store.journals import files, history
from rondel.store.journals.history import Summary
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.store.work import jobs

_CALLS_OF_A_RUN = 5
_POLL_SECONDS = 0.01
_LONGEST_POLL = 0.1


class History(NamedTuple):
    turns: dict[int, RunState]
    summary: Summary | None
    images: dict[str, File]  # Those attached to any of the turns, and those in this run's own results.

    def exchanges(self, state: RunState) -> list[tuple[str, str]]:
        """What the person said, and what they were answered."""
        pairs = [exchange_of(turn) for turn in self.turns.values() if turn.input is not None]
        for message in state.given_history:
            if message["role"] == "user" or not pairs:
                pairs.append((message["content"], ""))
            else:
                pairs[-1] = pairs[-1][0], message["content"]
        return pairs


def exchange_of(turn: RunState) -> tuple[str, str]:
    return turn.input or "", answer_of(turn)


def answer_of(turn: RunState) -> str:
    """For another run, in which this one's citations would mean something else. Typed output stays whole."""
    cited = {citation["marker"] for citation in turn.citations}
    if not cited or not isinstance(turn.output, str):
        return turn.answer
    return without_markers(turn.answer, cited.__contains__)


async def load(db: Database, run: RunRef, state: RunState, turns: range) -> History:
    if turns.stop or state.images_shown([]):
        return await db.read(_read, run, state, turns)
    return History({}, None, {})


def _read(tx: Transaction, run: RunRef, state: RunState, turns: range) -> History:
    summary = None
    if state.summary:
        summary = history.summary(tx, run, state.summary)
    elif state.pin is None and turns.start:
        summary = current_summary(tx, run)
    earlier = history.turns(tx, run, turns)
    images = state.images_shown(earlier.values())
    return History(earlier, summary, files.read(tx, run, images) if images else {})


def current_summary(tx: Transaction, run: RunRef) -> Summary | None:
    """Nothing tells which of a summary's words came from a forgotten fact, so a forget voids all of it."""
    summary = history.summary(tx, run)
    return summary if summary and summary.since > forgot_at(tx, run.identity) else None


def forgot_at(tx: Transaction, who: Identity) -> float:
    from rondel.memory import learning

    return learning.forgot_at(tx, who.tenant, who.user) if who.user else 0


async def pending(db: Database, run: RunRef) -> list[str]:
    """The thread's calls that still wait for a person. Their turns are not in the history yet."""
    waiting = await db.read(history.waiting, run)
    return [
        _pending_call(one, asked) for one in waiting for asked in list(one.asked.values())[:_CALLS_OF_A_RUN]
    ]


def _pending_call(waiting: RunState, asked: Entry) -> str:
    if "injection" in waiting.flags:  # Its words must not reach a turn that is not flagged.
        return str(asked.data["tool"])
    arguments = jsontext.dumps((asked.body or {}).get("arguments", {}))
    return f"{asked.data['tool']} {arguments[:200]}, for the message: {(waiting.input or '')[:150]}"


async def write_back_is_done(db: Database, who: Identity, seconds: float) -> bool:
    """Waits for this person's write-backs, but not for any that are queued meanwhile."""
    deadline, pause = time.monotonic() + seconds, _POLL_SECONDS
    last = await db.read(jobs.last_under, jobs.person_lock(who))
    while last is not None:
        if (left := deadline - time.monotonic()) <= 0:
            return False
        await asyncio.sleep(min(pause, left))
        pause = min(1.2 * pause, _LONGEST_POLL)
        last = last if await db.read(jobs.exists, last) else None
    return True
