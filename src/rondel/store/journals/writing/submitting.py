"""Stores a message: as a new run, in the mailbox of a run under way, or not at all if its key is known."""

from collections.abc import Mapping
from typing import NamedTuple

from rondel.common import limits
from rondel.common.errors import ConfigError, Conflict, NotFound, RondelError, ThreadFull
from rondel.common.ids import digest, new_id
from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.core.run import Joined
from rondel.core.state import RunState
from rondel.store import signals
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import REF_COLUMNS, RunRef
from rondel.store.journals.runs import WITH_THREADS, Where
from rondel.store.journals.waiting import paused_agents, waits
from rondel.store.journals.writing import flags, mailbox
from rondel.store.transaction import Transaction, check_key, escape

_CLOCK_SLACK = 0.25
_IS_PAUSED = paused_agents.covers("threads")


class Submitted(NamedTuple):
    run: RunRef
    found: RunState | RunQueued  # The state of a run that was there already, or a new one's first entry.
    due: bool = False  # It is new, and nothing on its thread is before it.
    turns: range = range(0)
    crowded: bool = False
    joined: Joined | None = None  # The message went to `run`, which was there before it.

    @property
    def state(self) -> RunState:
        """As it was stored. For a new run, each caller gets a state of its own."""
        found = self.found
        return found if isinstance(found, RunState) else RunState.fold(self.run.identity, [found])


class _ThreadRow(NamedTuple):
    n: int
    unfinished: int  # This counts the message that is being stored.
    turns: range
    may_be_paused: bool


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
    key_hash = None if key is None else hash_of_key(who.tenant, who.agent, who.user, key)
    if retry := queued.retry:
        key_hash = retry_key(retry.of)
        if runs.get(tx, Where(retry.of)).input is None:  # It was erased since the retry was made from it.
            raise NotFound(f"There is no run {retry.of!r}.")
    if key_hash:
        tx.lock_name(f"key {key_hash}")
        if earlier := _with_key(tx, key_hash, queued):
            return earlier if retry else _latest_try(tx, earlier)
    thread = _count_on_its_thread(tx, who, root)
    if thread.unfinished > 1 and not (root or late) and (host := _host(tx, thread.n, queued, steer)):
        tx.execute("UPDATE threads SET unfinished = unfinished - 1 WHERE n = ?", (thread.n,))
        joined = mailbox.post(tx, host, who.id, queued, key_hash, attached or {})
        return Submitted(host.run, runs.get(tx, Where(host.run.identity.id)), joined=joined)
    if thread.unfinished > limits.THREAD_BACKLOG and not late:
        raise ThreadFull(
            f"This thread already has {limits.THREAD_BACKLOG:,} unanswered messages. "
            "Wait for some to be answered, or use another thread."
        )
    if not stamp and (like := root.identity.id if root else retry and retry.of):
        [(stamp,)] = tx.execute("SELECT stamp FROM runs WHERE id = ?", (like,))
    return _add_run(tx, who, queued, thread, root, key_hash, attached or {}, lease, stamp)


def _count_on_its_thread(tx: Transaction, who: Identity, root: RunRef | None) -> _ThreadRow:
    """Counts one more unfinished run there. It makes the thread if need be, and locks its row."""
    names = (escape(who.tenant), escape(who.user or ""), who.agent, escape(who.thread))
    if not root:
        check_key(tx, *names)
    [(n, unfinished, first_turn, next_turn, is_apart, may_be_paused)] = tx.execute(
        'INSERT INTO threads (tenant, "user", agent, name, unfinished) VALUES (?, ?, ?, ?, 1) '
        'ON CONFLICT (tenant, "user", agent, name) DO UPDATE SET unfinished = threads.unfinished + 1 '
        f"RETURNING n, unfinished, first_turn, next_turn, {runs.IS_APART}, {_IS_PAUSED}",
        names,
    )
    if is_apart and not root:
        raise runs.holds_no_conversation(who.thread)
    return _ThreadRow(n, unfinished, range(first_turn, next_turn), may_be_paused)


def _host(tx: Transaction, thread: int, queued: RunQueued, steer: RunRef | None) -> mailbox.Host | None:
    if steer is None:
        return mailbox.host_for(tx, thread, queued)
    is_open = tx.execute("SELECT 1 FROM runs WHERE n = ? AND ended_at IS NULL", (steer.n,))
    return mailbox.Host(steer) if is_open else None


def _add_run(
    tx: Transaction,
    who: Identity,
    queued: RunQueued,
    thread: _ThreadRow,
    root: RunRef | None,
    key_hash: str | None,
    attached: Mapping[str, File],
    lease: float | None,
    stamp: str,
) -> Submitted:
    """Stores a new run. It is then parked, delayed, claimed, due, or behind another run of its thread."""
    crowded = thread.unfinished > 1
    head = not root and not (
        crowded and tx.execute("SELECT 1 FROM runs WHERE thread = ? AND head = 1", (thread.n,))
    )
    delay = (queued.due or queued.at) - queued.at
    is_paused = (
        thread.may_be_paused
        and not (root or delay)
        and paused_agents.is_still_paused(tx, who.agent, who.tenant)
    )
    now, due = tx.now(), head and not (delay or is_paused)
    # Each process only estimates PostgreSQL's clock, and a worker must not take a new run for a future one.
    due_at = now + delay if delay or tx.dialect == "sqlite" else now - _CLOCK_SLACK
    claim = (1, now, now + lease) if due and lease else (0, None, None)
    # No worker claims a sub-agent's run: its parent's driver drives it.
    status = "running" if root or (due and lease) else "queued"
    [(n,)] = tx.execute(
        "INSERT INTO runs (id, tenant, agent, thread, root, key_hash, status, head, created_at, due_at, "
        "epoch, renewed_at, lease_until, person, stamp) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "RETURNING n",
        (
            *(who.id, escape(who.tenant), who.agent, thread.n, root and root.n),
            *(key_hash, status, int(head), queued.at, due_at, *claim, runs.person_of(who), stamp),
        ),
    )
    run = RunRef(n, thread.n, who, root)
    journal.insert(tx, run, [queued])
    if queued.flags or queued.untrusted:
        flags.note(tx, run, [queued], RunState.fold(who, [queued]))
    if attached:
        files.save_attached(tx, run, attached, queued.files)
    if is_paused:
        paused_agents.park(tx, who.agent, [(n, who.id)])
        return Submitted(run, runs.get(tx, Where(who.id)))
    if delay:
        waits.open(tx, run, new_id("timer"), "timer", 1, now + delay)
        signals.look(tx)
    elif head and not lease:
        signals.due(tx, who.agent)
    return Submitted(run, queued, due, thread.turns, crowded)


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


def hash_of_key(tenant: str, agent: str, user: str | None, key: str) -> str:
    return digest(tenant, agent, user, key)


def retry_key(id: str) -> str:
    return digest("retry", id)


def with_key(tx: Transaction, tenant: str, agent: str, user: str | None, key: str) -> RunState | None:
    found = _with_key(tx, hash_of_key(tenant, agent, user, key), None)
    return _latest_try(tx, found).state if found else None


def _with_key(tx: Transaction, key_hash: str, queued: RunQueued | None) -> Submitted | None:
    # One statement, so that a message is found even as it leaves a mailbox and becomes a run.
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, status, key_hash FROM {WITH_THREADS} WHERE runs.n = coalesce("
        "(SELECT n FROM runs WHERE key_hash = ?), (SELECT run FROM mailbox WHERE key_hash = ?))",
        (key_hash, key_hash),
    )
    if not rows:
        return None
    (run, state), joined = runs.load(tx, rows[0]), None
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
    return Submitted(run, state, joined=joined)


def _message(queued: RunQueued) -> object:
    return queued.input, [file["digest"] for file in queued.files], list(queued.history)


def _latest_try(tx: Transaction, found: Submitted) -> Submitted:
    """A key names a piece of work, so it leads on from a run to its retry."""
    while found.state.status != "done" and not found.joined:
        sql = f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE key_hash = ?"
        if not (rows := tx.execute(sql, (retry_key(found.run.identity.id),))):
            break
        found = Submitted(*runs.load(tx, rows[0]))
    return found
