"""A person's messages that join a run in place of starting one: an answer to its question, or steering.

Each is kept as the first entry of the run that it would have started, and becomes that run after all if it
comes too late. A message moves only under its run's lock and in the same write as the entry that takes it, so
it is never lost and never seen twice.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rondel.common import limits
from rondel.common.errors import ConfigError, ThreadFull
from rondel.core.entries import RunQueued, RunStarted, RunSteered
from rondel.core.files import File
from rondel.core.run import Joined, JoinedAs
from rondel.core.shown import Steering
from rondel.store.journals import files, journal
from rondel.store.journals.journal import REF_COLUMNS, RunRef, ref
from rondel.store.journals.waiting import pauses, waits
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction, escape, marks

_ONLY_FILES = "(no text)"


class Unread(Exception):
    """A model request was not stored, because it lacks a message that has come for its run."""


class Mail(NamedTuple):
    id: str
    kind: JoinedAs
    after: int
    unread: bool
    key_hash: str | None
    queued: RunQueued

    @property
    def joined(self) -> Joined:
        return Joined(self.kind, self.id, self.after)

    @property
    def as_steering(self) -> Steering:
        """An answer's text is its question's result, so only its files are left."""
        return Steering(
            self.queued.input if self.kind == "steering" else "", self.queued.files, message=self.id
        )


class Host(NamedTuple):
    """The run that a message is to join."""

    run: RunRef
    question: pauses.StoredPause | None = None


def host_for(tx: Transaction, thread: int, queued: RunQueued) -> Host | None:
    """For an ordinary submission to a thread that the caller has locked."""
    if not _is_a_persons(queued) or queued.retry or queued.fork or queued.sent_chars or queued.is_record:
        return None
    if queued.terms and (queued.terms.schema or queued.terms.no_tools):  # No other run would keep to these.
        return None
    if len(queued.input or "") <= limits.ANSWER_CHARS and (question := pauses.for_next_message(tx, thread)):
        return Host(question.root, question)
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, type, data FROM runs JOIN threads ON threads.n = runs.thread "
        "JOIN journal ON journal.run = runs.n AND type IN ('run.queued', 'run.started') "
        "WHERE thread = ? AND head = 1 ORDER BY seq LIMIT 2",
        (thread,),
    )
    # Only their structure is read, since the first may hold long documents.
    begun = [journal.entry(0, type, 0, data, None) for *_, type, data in rows]
    steers = any(one.steers for one in (queued, *begun) if isinstance(one, RunQueued | RunStarted))
    if steers and any(isinstance(one, RunQueued) and _is_a_persons(one) for one in begun):
        return Host(ref(rows[0]))
    return None


def _is_a_persons(queued: RunQueued) -> bool:
    return queued.trigger is None and queued.due is None


def post(
    tx: Transaction,
    host: Host,
    id: str,
    queued: RunQueued,
    key_hash: str | None,
    attached: Mapping[str, File],
) -> Joined:
    """An answer is the result of its question's leg. Only the files that came with it are left to be read."""
    run, question = host
    if queued.files and waits.is_workflow(tx, run):
        raise ConfigError("This message answers a workflow's question, which takes text and no files.")
    queue.lock(tx, run)
    joined = Joined("answer" if question else "steering", id, journal.last_seq(tx, run))
    if unread := not question or bool(queued.files):
        [(mail,)] = tx.execute("UPDATE runs SET mail = mail + 1 WHERE n = ? RETURNING mail", (run.n,))
        if mail > limits.UNREAD_MESSAGES:
            raise ThreadFull(
                f"The run {run.identity.id} already has {limits.UNREAD_MESSAGES} messages that it has not "
                "read. Wait for it to go on, or cancel it."
            )
    _, _, at, data, body = journal.stored(queued)
    tx.execute(
        "INSERT INTO mailbox (id, tenant, run, key_hash, kind, unread, seq, at, data, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            id,
            escape(run.identity.tenant),
            run.n,
            key_hash,
            joined.kind,
            int(unread),
            joined.after,
            at,
            data,
            body,
        ),
    )
    if attached:
        files.save_attached(tx, run, attached, queued.files)
    if question:
        asked, text = question.asked, (queued.input or "").strip() or _ONLY_FILES
        pauses.record(tx, run, asked.wait, "question", asked.tool, "answered", text, run.identity.user)
    return joined


def unread(tx: Transaction, run: RunRef) -> list[Mail]:
    return _select(tx, "run = ? AND unread = 1", [run.n])


def with_key(tx: Transaction, key_hash: str) -> Mail | None:
    return next(iter(_select(tx, "key_hash = ?", [key_hash])), None)


def with_id(tx: Transaction, id: str) -> Mail | None:
    return next(iter(_select(tx, "id = ?", [id])), None)


def note_read(tx: Transaction, run: RunRef, entry: RunSteered) -> None:
    sql = "UPDATE mailbox SET unread = 0, seq = CASE kind WHEN 'steering' THEN ? ELSE seq END WHERE id = ?"
    tx.execute(sql, (entry.seq - 1, entry.message))
    tx.execute("UPDATE runs SET mail = mail - 1 WHERE n = ?", (run.n,))


def remove(tx: Transaction, run: RunRef, ids: Sequence[str], *, and_unread: bool) -> list[Mail]:
    """Takes messages out, for them to become runs. Those that were erased stay, and become none."""
    test = f"id IN ({marks(ids) or 'NULL'})" + " OR unread = 1" * and_unread
    found = _select(tx, f"run = ? AND body IS NOT NULL AND ({test})", [run.n, *ids])
    tx.execute_many("DELETE FROM mailbox WHERE id = ?", [(one.id,) for one in found])
    tx.execute("UPDATE runs SET mail = mail - ? WHERE n = ?", (sum(one.unread for one in found), run.n))
    return found


def _select(tx: Transaction, test: str, values: Sequence[Any]) -> list[Mail]:
    sql = f"SELECT id, kind, seq, unread, key_hash, at, data, body FROM mailbox WHERE {test} ORDER BY n"
    found = []
    for id, kind, seq, unread, key_hash, *stored in tx.execute(sql, values):
        queued = journal.entry(1, RunQueued.type, *stored)
        assert isinstance(queued, RunQueued)
        found.append(Mail(id, kind, seq, bool(unread), key_hash, queued))
    return found
