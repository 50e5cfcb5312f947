"""Storing a run, and finding it again."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rondel.common import limits
from rondel.common.errors import ConfigError, Conflict, NotFound, RondelError, ThreadFull
from rondel.common.ids import BATCH_THREAD, digest, new_id
from rondel.core.entries import Identity, RunQueued, Status
from rondel.core.files import File
from rondel.core.run import Joined
from rondel.core.state import RunState
from rondel.store import conditions, signals
from rondel.store.journals import feedback, files, flags, journal, mailbox, newest, paused_agents, waits
from rondel.store.journals.journal import REF_COLUMNS as REF_COLUMNS
from rondel.store.journals.journal import RunRef
from rondel.store.journals.journal import ref as ref
from rondel.store.transaction import Transaction, check_key, escape, marks, unescape

_CLOCK_SLACK = 0.25
WITH_THREADS = "runs JOIN threads ON threads.n = runs.thread"
# True of a row of `threads` that holds a fork or a sub-agent's run, and so is no conversation.
IS_APART = (
    "EXISTS (SELECT 1 FROM runs AS opener JOIN journal ON journal.run = opener.n AND journal.seq = 1 "
    "WHERE opener.n = (SELECT min(own.n) FROM runs AS own WHERE own.thread = threads.n) "
    f"AND (opener.root IS NOT NULL OR {journal.OPENS_A_FORK}))"
)
_IS_PAUSED = paused_agents.covers("threads")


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
    found: RunState | RunQueued  # The state of a run that was there already, or a new one's first entry.
    due: bool  # It is new, and nothing on its thread is before it.
    turns: range
    crowded: bool = False
    joined: Joined | None = None  # The message went to `run`, which was there before it.

    @property
    def state(self) -> RunState:
        """As it was stored. For a new run, each caller gets a state of its own."""
        found = self.found
        return found if isinstance(found, RunState) else RunState.fold(self.run.identity, [found])


def person_of(who: Identity) -> int:
    """The number by which users take turns. Two who share one only share their turns.

    Someone's batches take turns apart from their chats, so that the chats do not queue behind them.
    """
    name = f"{who.tenant} {who.user or ''}{' batch' * is_of_a_batch(who)}"
    return zlib.crc32(name.encode("utf-8", "surrogatepass")) >> 1


def is_of_a_batch(who: Identity) -> bool:
    return who.thread.startswith(f"{BATCH_THREAD}_")


def submit(
    tx: Transaction,
    who: Identity,
    queued: RunQueued,
    key: str | None,
    root: RunRef | None = None,
    *,
    attached: Mapping[str, File] | None = None,
    lease: float | None = None,
    stamp: str = "",
    steer: RunRef | None = None,
    late: bool = False,
) -> Submitted:
    """Step 1: a trigger becomes one stored run. With a `lease`, one that is due is claimed, at epoch 1.

    With no `stamp` of its settings, a sub-agent's run has its root's, and a retry its original's.

    A person's message may join a run of its thread instead: see mailbox.py. With `steer` it joins that run,
    unless it has ended. A `late` one comes back out of a mailbox, and nothing may turn it away.
    """
    key_hash = None if key is None else digest(who.tenant, who.agent, who.user, key)
    if retry := queued.retry:
        key_hash = retry_key(retry.of)
        if get(tx, Where(retry.of)).input is None:  # It was erased since the retry was made from it.
            raise NotFound(f"There is no run {retry.of!r}.")
    if key_hash:
        tx.lock_name(f"key {key_hash}")
        if earlier := _with_key(tx, key_hash, queued):
            return earlier if retry else _latest_try(tx, earlier)
    tenant = escape(who.tenant)
    names = (tenant, escape(who.user or ""), who.agent, escape(who.thread))
    if not root:
        check_key(tx, *names)
    # The upsert also locks the thread's row.
    [(thread, unfinished, first_turn, next_turn, is_apart, may_be_paused)] = tx.execute(
        'INSERT INTO threads (tenant, "user", agent, name, unfinished) VALUES (?, ?, ?, ?, 1) '
        'ON CONFLICT (tenant, "user", agent, name) DO UPDATE SET unfinished = threads.unfinished + 1 '
        f"RETURNING n, unfinished, first_turn, next_turn, {IS_APART}, {_IS_PAUSED}",
        names,
    )
    if is_apart and not root:
        raise holds_no_conversation(who.thread)
    if unfinished > 1 and not (root or late) and (host := _host(tx, thread, queued, steer)):
        tx.execute("UPDATE threads SET unfinished = unfinished - 1 WHERE n = ?", (thread,))
        joined = mailbox.post(tx, host, who.id, queued, key_hash, attached or {})
        return Submitted(host.run, get(tx, Where(host.run.identity.id)), False, range(0), joined=joined)
    if unfinished > limits.THREAD_BACKLOG and not late:
        raise ThreadFull(
            f"This thread already has {limits.THREAD_BACKLOG:,} unanswered messages. "
            "Wait for some to be answered, or use another thread."
        )
    head = not root and (
        unfinished == 1 or not tx.execute("SELECT 1 FROM runs WHERE thread = ? AND head = 1", (thread,))
    )
    delay = (queued.due or queued.at) - queued.at
    is_paused = (
        may_be_paused and not (root or delay) and paused_agents.is_still_paused(tx, who.agent, who.tenant)
    )
    now, due = tx.now(), head and not (delay or is_paused)
    # Each process only estimates PostgreSQL's clock, and a worker must not take a new run for a future one.
    due_at = now + delay if delay or tx.dialect == "sqlite" else now - _CLOCK_SLACK
    claim = (1, now, now + lease) if due and lease else (0, None, None)
    # No worker claims a sub-agent's run: its parent's driver drives it.
    status = "running" if root or (due and lease) else "queued"
    if not stamp and (like := root.identity.id if root else retry and retry.of):
        [(stamp,)] = tx.execute("SELECT stamp FROM runs WHERE id = ?", (like,))
    [(n,)] = tx.execute(
        "INSERT INTO runs (id, tenant, agent, thread, root, key_hash, status, head, created_at, due_at, "
        "epoch, renewed_at, lease_until, person, stamp) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "RETURNING n",
        (
            *(who.id, tenant, who.agent, thread, root and root.n),
            *(key_hash, status, int(head), queued.at, due_at, *claim, person_of(who), stamp),
        ),
    )
    run = RunRef(n, thread, who, root)
    journal.insert(tx, run, [queued])
    if queued.flags or queued.untrusted:
        flags.note(tx, run, [queued], RunState.fold(who, [queued]))
    if attached:
        files.save(tx, run, attached)
        files.note_authors(tx, run, queued.files)
    if is_paused:
        paused_agents.park(tx, who.agent, [(n, who.id)])
        return Submitted(run, _state(tx, run, "queued"), False, range(0))
    if delay:
        waits.open(tx, run, new_id("timer"), "timer", 1, now + delay)
        signals.look(tx)
    elif head and not lease:
        signals.due(tx, who.agent)
    return Submitted(run, queued, due, range(first_turn, next_turn), unfinished > 1)


def submit_or_refuse(
    tx: Transaction, who: Identity, queued: RunQueued, key: str | None = None, stamp: str = ""
) -> str | RondelError:
    """The run's id, or a refusal that has left the rest of the transaction as it was."""
    outcome: str | RondelError
    tx.execute("SAVEPOINT submission")
    try:
        outcome = submit(tx, who, queued, key, stamp=stamp).run.identity.id
    except (ConfigError, Conflict, ThreadFull) as refusal:
        tx.execute("ROLLBACK TO submission")
        outcome = refusal
    tx.execute("RELEASE submission")
    return outcome


def holds_no_conversation(thread: str | None) -> Conflict:
    return Conflict(
        f"{thread} holds a fork or a sub-agent's run, and takes no messages. "
        "Write to the original run's thread, or start a new one."
    )


def top_of(tx: Transaction, id: str) -> RunRef:
    """The run itself, or for a sub-agent's the one at the top, which is the person's."""
    top = "SELECT coalesce(own.root, own.n) FROM runs AS own WHERE own.id = ?"
    for row in tx.execute(f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE runs.n = ({top})", (id,)):
        return ref(row)
    raise NotFound(f"There is no run {id!r}.")


def with_key(tx: Transaction, tenant: str, agent: str, user: str | None, key: str) -> RunState | None:
    found = _with_key(tx, digest(tenant, agent, user, key), None)
    return _latest_try(tx, found).state if found else None


def _host(tx: Transaction, thread: int, queued: RunQueued, steer: RunRef | None) -> mailbox.Host | None:
    if steer is None:
        return mailbox.host_for(tx, thread, queued)
    is_open = tx.execute("SELECT 1 FROM runs WHERE n = ? AND ended_at IS NULL", (steer.n,))
    return mailbox.Host(steer) if is_open else None


def child(tx: Transaction, parent: RunRef, id: str) -> RunRef | None:
    rows = _rows(tx, Where(id), 1)
    return ref(rows[0])._replace(root=parent.top) if rows else None


def _with_key(tx: Transaction, key_hash: str, queued: RunQueued | None) -> Submitted | None:
    # One statement, so that a message is found even as it leaves a mailbox and becomes a run.
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, status, key_hash FROM {WITH_THREADS} WHERE runs.n = coalesce("
        "(SELECT n FROM runs WHERE key_hash = ?), (SELECT run FROM mailbox WHERE key_hash = ?))",
        (key_hash, key_hash),
    )
    if not rows:
        return None
    (run, state), joined = _load(tx, rows[0]), None
    if rows[0][-1] == key_hash:
        first = journal.read_first(tx, run)
    elif message := mailbox.with_key(tx, key_hash):
        first, joined = message.queued, message.joined
    else:
        return _with_key(tx, key_hash, queued)
    if queued and first.input is not None and _message(first) != _message(queued):
        raise Conflict(
            f"This key was already used for the run {run.identity.id}, with a different input. "
            "Use a new key for a new message."
        )
    return Submitted(run, state, False, range(0), joined=joined)


def retry_key(id: str) -> str:
    return digest("retry", id)


def _latest_try(tx: Transaction, found: Submitted) -> Submitted:
    """A key names a piece of work, so it leads on from a run to its retry."""
    while found.state.status != "done" and not found.joined:
        sql = f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE key_hash = ?"
        if not (rows := tx.execute(sql, (retry_key(found.run.identity.id),))):
            break
        found = Submitted(*_load(tx, rows[0]), False, range(0))
    return found


def _message(queued: RunQueued) -> object:
    return queued.input, [file["digest"] for file in queued.files], list(queued.history)


def search(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[RunState]:
    """Newest first."""
    return [_load(tx, row)[1] for row in _rows(tx, where, limit, before)]


def get(tx: Transaction, where: Where) -> RunState:
    return _load(tx, _one(tx, where))[1]


def find(tx: Transaction, where: Where) -> RunRef:
    return ref(_one(tx, where))


def if_at_rest(tx: Transaction, run: RunRef) -> RunState | None:
    """The run's state if it has ended or waits."""
    [(status,)] = tx.execute("SELECT status FROM runs WHERE n = ?", (run.n,))
    return None if status in ("queued", "running") else _state(tx, run, status)


def if_held(tx: Transaction, run: RunRef) -> RunState | None:
    """The run's state if a worker has left it queued, and no other has claimed it since."""
    [(status, why)] = tx.execute("SELECT status, left_because FROM runs WHERE n = ?", (run.n,))
    return _state(tx, run, status) if status == "queued" and why else None


def _one(tx: Transaction, where: Where) -> Any:
    if where.id is not None and (rows := _rows(tx, where, 1)):
        return rows[0]
    raise NotFound(f"There is no run {where.id!r}.")


def _rows(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[Any]:
    if where.id is not None:
        test, values = conditions.joined(conditions.equal(dict(zip(_WHERE_COLUMNS, where, strict=True))))
        return tx.execute(f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE {test}", values)
    agents = None if where.agent is None else [where.agent]
    among = newest.Among(where.tenant, where.user, agents, where.thread, where.status, before=before)
    return newest.select(tx, f"{REF_COLUMNS}, status", among, {}, limit)


def _load(tx: Transaction, row: Sequence[Any]) -> tuple[RunRef, RunState]:
    return ref(row), _state(tx, ref(row), row[7])


def _state(tx: Transaction, run: RunRef, status: Status) -> RunState:
    read = journal.read if status in ("queued", "running", "waiting") else journal.read_ends
    state = RunState.fold(run.identity, read(tx, run))
    state.status = status  # A run is running from its claim, before its worker has written anything.
    state.feedback = feedback.of(tx, run)
    for leg in state.open_legs:  # A sub-agent's bill is journaled here only when it has ended.
        for row in _rows(tx, Where(leg.child), 1) if leg.child else ():
            state.bill = state.bill.plus(_load(tx, row)[1].bill)
    if status == "queued":
        for why, paused_by in tx.execute("SELECT left_because, paused_by FROM runs WHERE n = ?", (run.n,)):
            state.error, state.paused_by = unescape(why) if why else state.error, paused_by
    if not state.ended and not state.parent:
        state.unread = [one.as_steering for one in mailbox.unread(tx, run)]
    if asked := [*state.waits, *state.pauses]:
        still_open = tx.execute(
            f"SELECT id FROM waits WHERE status = 'open' AND id IN ({marks(asked)})", asked
        )
        state.waits = {id: entry for id, entry in state.waits.items() if (id,) in still_open}
        state.pauses = {id: entry for id, entry in state.pauses.items() if (id,) in still_open}
    return state
