"""Reading and appending a run's journal."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from rondel.common.errors import RondelError
from rondel.core.calls.messages import Preamble
from rondel.core.encoding import decode, encode
from rondel.core.entries import Entry, Identity, RunQueued
from rondel.core.journal import E
from rondel.core.state import RunState
from rondel.store.transaction import Transaction, escape, marks, pack, unescape, unpack

COLUMNS = "seq, type, at, data, body"
REF_COLUMNS = 'runs.n, thread, runs.id, runs.agent, runs.tenant, "user", name'
# These patterns are not parameters, because SQLite compiles a statement again for each one that is bound.
OPENS_A_FORK = """data LIKE '%"fork":%'"""  # True of a fork's first entry.
_HAS_ANSWERS = """data LIKE '%"answered":true%'"""
# True of the entries that hold what a run's person has said.
PERSONS_WORDS = f"(type IN ('run.queued', 'run.steered') OR type = 'leg.finished' AND {_HAS_ANSWERS})"
_IDS_AT_ONCE = 500
_FENCE = (
    "SELECT mail, EXISTS (SELECT 1 FROM paused_agents) FROM runs "
    "WHERE n = ? AND epoch = ? AND status = 'running'"
)
_dumps = json.JSONEncoder(separators=(",", ":")).encode


class Fenced(RondelError):
    """This worker no longer holds the run: it was cancelled, or taken over."""


class RunRef(NamedTuple):
    n: int
    thread: int
    identity: Identity
    root: "RunRef | None" = None  # Of a sub-agent's run, which has no claim but that of the root.

    @property
    def top(self) -> "RunRef":
        return self.root or self


class News(NamedTuple):
    """What a fence finds out at no further cost."""

    has_mail: bool  # The run's mailbox has unread messages.
    any_paused: bool  # Some agent is paused, though perhaps none of this run's.


def ref(row: Sequence[Any]) -> RunRef:
    n, thread, run_id, agent, tenant, user, name = row[:7]
    return RunRef(
        n, thread, Identity(run_id, agent, unescape(tenant), unescape(user) or None, unescape(name))
    )


def insert(tx: Transaction, run: RunRef, entries: Sequence[Entry]) -> None:
    tenant = escape(run.identity.tenant)
    tx.execute_many(
        f"INSERT INTO journal (run, tenant, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(run.n, tenant, *stored(entry)) for entry in entries],
    )


def stored(entry: Entry) -> tuple[int, str, float, str, bytes | None]:
    """Its values for `COLUMNS`."""
    seq, type, at, data, body = encode(entry)
    try:
        structure = to_json(data, ensure_ascii=True).decode()
        return seq, type, at, structure, None if body is None else to_json(body)
    except PydanticSerializationError:  # The quick encoder refuses half a surrogate pair.
        return seq, type, at, _dumps(data), None if body is None else pack(body)


def add(tx: Transaction, run: RunRef, entry: E) -> E:
    """For a writer that holds the run's row and has no state of it."""
    entry.seq, entry.at = last_seq(tx, run) + 1, tx.now()
    insert(tx, run, [entry])
    return entry


def fence(tx: Transaction, run: RunRef, epoch: int) -> News:
    """Raises Fenced if the run is no longer held at this epoch."""
    if not (held := tx.lock(_FENCE, (run.top.n, epoch))):
        raise Fenced(run.identity.id)
    if run.root and not tx.execute("SELECT 1 FROM runs WHERE n = ? AND status = 'running'", (run.n,)):
        raise Fenced(run.identity.id)
    [(mail, any_paused)] = held
    return News(bool(mail) and not run.root, bool(any_paused))


def read(tx: Transaction, run: RunRef, after: int = 0) -> list[Entry]:
    return [entry(*row) for row in rows(tx, run, after)]


def fold(tx: Transaction, run: RunRef) -> RunState:
    """The state from all of its entries. `runs.get` adds what is kept outside the journal."""
    return RunState.fold(run.identity, read(tx, run))


def rows(tx: Transaction, run: RunRef, after: int = 0) -> list[Any]:
    return tx.execute(f"SELECT {COLUMNS} FROM journal WHERE run = ? AND seq > ? ORDER BY seq", (run.n, after))


def read_ends(tx: Transaction, run: RunRef) -> list[Entry]:
    """What is enough to describe an ended run: the first entry, the commit's, and its jobs' charges."""
    select = f"SELECT {COLUMNS} FROM journal WHERE run = ? AND"
    ends = tx.execute(f"{select} seq = 1", (run.n,))
    commit = "SELECT seq FROM journal WHERE run = ? AND type = 'run.ended' ORDER BY seq DESC LIMIT 1"
    kinds = "'run.ended', 'aside.replied', 'aside.failed'"
    ends += tx.execute(f"{select} seq >= ({commit}) AND type IN ({kinds}) ORDER BY seq", (run.n, run.n))
    return [entry(*row) for row in ends]


def read_first(tx: Transaction, run: RunRef) -> RunQueued:
    queued = entry(*tx.execute(f"SELECT {COLUMNS} FROM journal WHERE run = ? AND seq = 1", (run.n,))[0])
    assert isinstance(queued, RunQueued)
    return queued


def last_seq(tx: Transaction, run: RunRef) -> int:
    return int(tx.execute("SELECT max(seq) FROM journal WHERE run = ?", (run.n,))[0][0])


def progress(tx: Transaction, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
    """The last entry's number and the status of each of these runs. One that is gone is left out."""
    last = "SELECT seq FROM journal WHERE run = runs.n ORDER BY seq DESC LIMIT 1"
    return {
        id: (seq, status)
        for some in (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
        for id, seq, status in tx.execute(
            f"SELECT id, ({last}), status FROM runs WHERE id IN ({marks(some)})", some
        )
    }


def last_at(tx: Transaction, run: RunRef) -> float:
    return float(tx.execute("SELECT at FROM journal WHERE run = ? ORDER BY seq DESC LIMIT 1", (run.n,))[0][0])


def save_preamble(tx: Transaction, run: RunRef, preamble: Preamble) -> None:
    key = (escape(run.identity.tenant), preamble.hash)
    if not tx.execute("SELECT 1 FROM pins WHERE tenant = ? AND hash = ?", key):
        tx.execute(
            "INSERT INTO pins (tenant, hash, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (*key, pack(preamble.to_json())),
        )


def read_preamble(tx: Transaction, run: RunRef, hash: str) -> Preamble:
    key = (escape(run.identity.tenant), hash)
    return Preamble(**unpack(tx.execute("SELECT body FROM pins WHERE tenant = ? AND hash = ?", key)[0][0]))


def entry(seq: int, type: str, at: float, data: str, body: bytes | None) -> Entry:
    return decode(seq, type, at, json.loads(data), None if body is None else unpack(body))
