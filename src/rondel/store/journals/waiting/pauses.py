"""Questions and sign-ins: the waits that a tool has put to its run's person."""

import json
from typing import Any

from rondel.common.errors import NotFound
from rondel.core.entries import LegPaused, PauseKind, PauseStatus
from rondel.store.access import audit
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.waiting import waits
from rondel.store.journals.waiting.waits import WaitFilter as WaitFilter
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction

StoredPause = waits.StoredWait[LegPaused]


def get(tx: Transaction, which: WaitFilter) -> StoredPause:
    """Whether it is open or not. Never a deferred result, which only its handle may resolve."""
    which = which._replace(kinds=which.kinds or ("question", "sign_in"))
    if which.id is not None and (found := waits.search(tx, LegPaused, which, 1)):
        return found[0]
    raise NotFound(f"There is no question or sign-in {which.id!r}.")


def still_open(
    tx: Transaction, which: WaitFilter, limit: int, before: str | None = None
) -> list[StoredPause]:
    """Newest first."""
    return waits.search(tx, LegPaused, which._replace(status="open"), limit, before)


def check_open(found: StoredPause) -> None:
    waits.check_open(found.asked.wait, found.status)


def resolve(tx: Transaction, which: WaitFilter, status: PauseStatus, answer: Any, by: str | None) -> None:
    queue.lock(tx, get(tx, which).root)
    check_open(found := get(tx, which))
    pause = found.asked
    record(tx, found.root, pause.wait, pause.kind, pause.tool, status, answer, by)


def record(
    tx: Transaction,
    root: RunRef,
    id: str,
    kind: PauseKind,
    tool: str,
    status: PauseStatus,
    answer: Any,
    by: str | None,
) -> None:
    """For an open wait, whose run the caller has locked."""
    waits.resolve(tx, root, id, status, {"answer": answer, "by": by})
    audit.record_for_run(tx, f"{kind}.{status}", root.identity, {"wait": id, "tool": tool}, by)


def for_next_message(tx: Transaction, thread: int) -> StoredPause | None:
    """The oldest question on a thread that any text answers.

    A server's form is none: what the person writes next must not go to a stranger unless they mean it to.
    """
    # The empty text keeps a planner from the index of all open waits.
    rows = tx.execute(
        "SELECT waits.id, journal.seq, type, at, data, body FROM runs JOIN waits ON waits.root = runs.n "
        "JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        "WHERE thread = ? AND turn IS NULL AND waits.status || '' = 'open' AND kind = 'question' "
        "AND deadline + 0 > ? ORDER BY waits.n + 0",
        (thread, tx.now()),
    )
    for id, *stored in rows:
        if isinstance(asked := journal.entry(*stored), LegPaused) and asked.takes_any_text:
            return get(tx, WaitFilter(id))
    return None


def declined_on(tx: Transaction, thread: int) -> set[str]:
    """The servers that its person would not sign in to, when asked before a run of this thread."""
    rows = tx.execute(
        "SELECT data FROM runs JOIN waits ON waits.root = runs.n "
        "JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        "WHERE thread = ? AND kind = 'sign_in' AND waits.status = 'declined'",
        (thread,),
    )
    return {json.loads(data)["tool"] for (data,) in rows}
