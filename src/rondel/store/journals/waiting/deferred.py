"""Deferred results: the waits that a handle resolves.

A leg's handle is stored with `leg.started`, and that is all that a result needs to be taken. The wait's row
is made by whichever comes first, the result or `leg.paused`, so a tool that never defers needs none.
"""

import json
from typing import Any, NamedTuple

from rondel.common import handles
from rondel.common.errors import Conflict, NotFound
from rondel.core.entries import PauseStatus
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import REF_COLUMNS, RunRef, ref
from rondel.store.journals.runs import WITH_THREADS
from rondel.store.journals.waiting import pauses, waits
from rondel.store.journals.waiting.waits import Resolved
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction, unpack

_UNKNOWN = "No call has this handle."
_TOO_LATE = {"expired": "its deadline has passed", "closed": "it has ended"}


class _Started(NamedTuple):
    run: RunRef
    seq: int
    leg: str
    tool: str
    wait: str


def check(tx: Transaction, handle: str) -> None:
    """Raises what `resolve` would."""
    _check_open(tx, _find(tx, handle))


def resolve(tx: Transaction, handle: str, status: PauseStatus, value: Any) -> None:
    started = _find(tx, handle)
    queue.lock(tx, started.run.top)
    if not _check_open(tx, started):
        waits.open(tx, started.run, started.wait, "result", started.seq, tx.now())
    pauses.record(tx, started.run.top, started.wait, "result", started.tool, status, value, None)


def run_named_by(handle: str) -> str:
    if named := handles.FORM.fullmatch(handle):
        return named[1]
    raise NotFound(_UNKNOWN)


def _find(tx: Transaction, handle: str) -> _Started:
    id, wait = run_named_by(handle), handles.wait_of(handle)
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, root, seq, data FROM {WITH_THREADS} JOIN journal ON journal.run = runs.n "
        "WHERE runs.id = ? AND type = 'leg.started' AND data LIKE ? ORDER BY seq LIMIT 1",
        (id, f'%"wait":"{wait}"%'),
    )
    if not rows:
        raise NotFound(_UNKNOWN)
    run, (root, seq, data) = ref(rows[0]), rows[0][-3:]
    if root:
        run = run._replace(root=runs.by_number(tx, root))
    started = json.loads(data)
    return _Started(run, seq, started["leg"], started["tool"], wait)


def _check_open(tx: Transaction, started: _Started) -> bool:
    """Says whether the wait has its row."""
    if rows := tx.execute("SELECT status, deadline FROM waits WHERE id = ?", (started.wait,)):
        status = waits.as_of(tx.now(), *rows[0])
    else:
        sql = "SELECT data FROM journal WHERE run = ? AND seq > ? AND type = 'leg.finished'"
        ended = (json.loads(data)["leg"] for (data,) in tx.execute(sql, (started.run.n, started.seq)))
        status = "closed" if started.leg in ended else "open"
    if status != "open":
        why = _TOO_LATE.get(status, "it has been given one already")
        raise Conflict(f"This call of {started.tool} takes no result: {why}.")
    return bool(rows)


def after_crash(tx: Transaction, run: RunRef, epoch: int, handle: str, *, give_up: bool) -> Resolved | None:
    """A result that came though its tool never returned. With `give_up`, none is taken from now on."""
    journal.fence(tx, run, epoch)
    wait = handles.wait_of(handle)
    if found := waits.to_take(tx, run, [wait])[0]:
        return None if found[0].status == "closed" else found[0]
    if give_up:
        waits.open(tx, run, wait, "result", _find(tx, handle).seq, tx.now())
        tx.execute("UPDATE waits SET status = 'closed', resolved_at = ? WHERE id = ?", (tx.now(), wait))
    return None


def value(tx: Transaction, wait: str) -> Any:
    """It stays out of the journal until it has been redacted, and the hooks have seen it."""
    [(resolution,)] = tx.execute("SELECT resolution FROM waits WHERE id = ?", (wait,))
    return unpack(resolution).get("answer") if resolution else None


def drop_value(tx: Transaction, wait: str) -> None:
    tx.execute("UPDATE waits SET resolution = NULL WHERE id = ?", (wait,))


def drop_values(tx: Transaction, run: RunRef) -> None:
    """Those that no leg took: the tool gave a result of its own, or the run ended first."""
    sql = "UPDATE waits SET resolution = NULL WHERE root = ? AND run = ? AND kind = 'result'"
    tx.execute(sql, (run.top.n, run.n))
