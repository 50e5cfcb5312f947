"""A run's way in and out: submitting it, finding it, and committing its outcome."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.core import limits
from rondel.core.ending import End, end_run
from rondel.core.errors import Conflict, NotFound, ThreadFull
from rondel.core.ids import digest
from rondel.core.journal import Entry, Identity
from rondel.core.messages import Pin
from rondel.core.run import Status
from rondel.core.state import RunState
from rondel.store import journal
from rondel.store.journal import RunRef
from rondel.store.transaction import Transaction, escape, unescape

REF_COLUMNS = 'runs.n, thread, id, runs.agent, runs.tenant, "user", name'
WITH_THREADS = "runs JOIN threads ON threads.n = runs.thread"


class Where(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    thread: str | None = None
    status: Status | None = None


_WHERE_COLUMNS = ("id", "threads.tenant", '"user"', "threads.agent", "name", "status")


class Submitted(NamedTuple):
    run: RunRef
    state: RunState
    due: bool  # It is new, and nothing on its thread is before it.
    turns: range


def ref(row: Sequence[Any]) -> RunRef:
    n, thread, run_id, agent, tenant, user, name = row[:7]
    return RunRef(
        n, thread, Identity(run_id, agent, unescape(tenant), unescape(user) or None, unescape(name))
    )


def submit(tx: Transaction, who: Identity, queued: Entry, key: str | None) -> Submitted:
    """Step 1: a trigger becomes one stored run."""
    key_hash = None if key is None else digest(who.tenant, who.agent, who.user, key)
    if key_hash and (earlier := _with_key(tx, key_hash, queued)):
        return earlier
    tenant = escape(who.tenant)
    # The upsert also locks the thread's row.
    [(thread, unfinished, first_turn, next_turn)] = tx.execute(
        'INSERT INTO threads (tenant, "user", agent, name, unfinished) VALUES (?, ?, ?, ?, 1) '
        'ON CONFLICT (tenant, "user", agent, name) DO UPDATE SET unfinished = threads.unfinished + 1 '
        "RETURNING n, unfinished, first_turn, next_turn",
        (tenant, escape(who.user or ""), who.agent, escape(who.thread)),
    )
    if unfinished > limits.THREAD_BACKLOG:
        raise ThreadFull(
            f"This thread already has {limits.THREAD_BACKLOG:,} unanswered messages. "
            "Wait for some to be answered, or use another thread."
        )
    head = unfinished == 1 or not tx.execute("SELECT 1 FROM runs WHERE thread = ? AND head = 1", (thread,))
    [(n,)] = tx.execute(
        "INSERT INTO runs (id, tenant, agent, thread, key_hash, status, head, created_at) "
        "VALUES (?, ?, ?, ?, ?, 'queued', ?, ?) RETURNING n",
        (who.id, tenant, who.agent, thread, key_hash, int(head), queued.at),
    )
    run = RunRef(n, thread, who)
    journal.insert(tx, run, [queued])
    return Submitted(run, RunState.fold(who, [queued]), head, range(first_turn, next_turn))


def _with_key(tx: Transaction, key_hash: str, queued: Entry) -> Submitted | None:
    rows = tx.execute(f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE key_hash = ?", (key_hash,))
    if not rows:
        return None
    run, state = _load(tx, rows[0])
    if state.input is not None and state.input != (queued.body or {})["input"]:
        raise Conflict(
            f"This key was already used for the run {run.identity.id}, with a different input. "
            "Use a new key for a new message."
        )
    return Submitted(run, state, False, range(0))


def search(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[RunState]:
    """Newest first."""
    return [_load(tx, row)[1] for row in _rows(tx, where, limit, before)]


def get(tx: Transaction, where: Where) -> RunState:
    return _load(tx, _one(tx, where))[1]


def find(tx: Transaction, where: Where) -> RunRef:
    return ref(_one(tx, where))


def if_ended(tx: Transaction, run: RunRef) -> RunState | None:
    ends = journal.read_ends(tx, run)
    return RunState.fold(run.identity, ends) if ends[-1].type == "run.ended" else None


def _one(tx: Transaction, where: Where) -> Any:
    if where.id is not None and (rows := _rows(tx, where, 1)):
        return rows[0]
    raise NotFound(f"There is no run {where.id!r}.")


def _rows(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[Any]:
    tests = {f"{column} = ?": value for column, value in zip(_WHERE_COLUMNS, where, strict=True)}
    tests["runs.n < (SELECT n FROM runs WHERE id = ?)"] = before
    given = {test: escape(value) for test, value in tests.items() if value is not None}
    return tx.execute(
        f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE {' AND '.join(given) or 'TRUE'} "
        "ORDER BY runs.n DESC LIMIT ?",
        (*given.values(), limit),
    )


def _load(tx: Transaction, row: Sequence[Any]) -> tuple[RunRef, RunState]:
    run, status = ref(row), row[7]
    read = journal.read if status in ("queued", "running", "waiting") else journal.read_ends
    state = RunState.fold(run.identity, read(tx, run))
    state.status = status  # A run is running from its claim, before its worker has written anything.
    return run, state


def append(
    tx: Transaction,
    run: RunRef,
    epoch: int,
    entries: Sequence[Entry],
    pin: Pin | None,
    ended: RunState | None,
) -> bool:
    """A worker's write. Says whether another run became due."""
    if ended:
        _lock_thread(tx, run)
    journal.fence(tx, run, epoch)
    journal.insert(tx, run, entries)
    if pin:
        journal.save_pin(tx, run, pin)
    return _commit(tx, run, ended) if ended else False


def end(tx: Transaction, run: RunRef, how: End, epoch: int | None = None) -> tuple[RunState, list[Entry]]:
    """Ends a run from outside its driver, which is fenced by this. Changes nothing if it has ended."""
    _lock_thread(tx, run)
    tx.lock("SELECT 1 FROM runs WHERE n = ?", (run.n,))
    if epoch is not None:
        journal.fence(tx, run, epoch)
    state = RunState.fold(run.identity, journal.read(tx, run))
    if state.ended:
        return state, []
    entries = end_run(state, how)
    journal.insert(tx, run, entries)
    _commit(tx, run, state)
    return state, entries


def _lock_thread(tx: Transaction, run: RunRef) -> None:
    """Always before the run's own row, so that two transactions never wait for each other."""
    tx.lock("SELECT 1 FROM threads WHERE n = ?", (run.thread,))


def _commit(tx: Transaction, run: RunRef, state: RunState) -> bool:
    """Step 11: the run joins its thread's history, and the thread goes to the next run."""
    # A message that no model could answer would fail every later turn too, so it stays out.
    joins = bool(state.passes) or (state.status == "cancelled" and state.pin is not None)
    [(unfinished, next_turn)] = tx.execute(
        "UPDATE threads SET unfinished = unfinished - 1, next_turn = next_turn + ?, "
        "first_turn = coalesce(?, first_turn) WHERE n = ? RETURNING unfinished, next_turn",
        (int(joins), state.turns.start if joins else None, run.thread),
    )
    tx.execute(
        "UPDATE runs SET status = ?, head = 0, turn = ?, lease_until = NULL, ended_at = ? WHERE n = ?",
        (state.status, next_turn - 1 if joins else None, tx.now(), run.n),
    )
    return bool(unfinished) and bool(
        tx.execute(
            "UPDATE runs SET head = 1 WHERE n = ("
            "SELECT n FROM runs WHERE thread = ? AND turn IS NULL AND status = 'queued' ORDER BY n LIMIT 1"
            ") AND NOT EXISTS (SELECT 1 FROM runs WHERE thread = ? AND head = 1) RETURNING n",
            (run.thread, run.thread),
        )
    )
