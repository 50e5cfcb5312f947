"""Removes what a tenant has kept for long enough. Each function that writes does one small batch."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rondel.common.ids import new_id
from rondel.intake.submission import DEFAULT_TENANT
from rondel.records import blanking
from rondel.records.blanking import among
from rondel.records.erasure import THEIRS
from rondel.settings.values.retention import Retention
from rondel.store.access import audit
from rondel.store.journals.runs import WITH_THREADS
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction, escape

BATCH = 50
# Someone may still be following a run that ended this recently, and must be able to read its end.
_FOLLOWED_SECONDS = 3_600
# No turn is shown one that is further back than this.
_LONGEST_HISTORY = 100


class Query(NamedTuple):
    """A query from its FROM clause on, to be counted or read."""

    sql: str
    values: Sequence[Any]

    def total(self, tx: Transaction) -> int:
        return int(tx.execute(f"SELECT count(*) {self.sql}", self.values)[0][0])

    def first(self, tx: Transaction, columns: str, order: str = "") -> list[Any]:
        return tx.execute(f"SELECT {columns} {self.sql} {order} LIMIT ?", (*self.values, BATCH))


def _old_runs(tx: Transaction, tenant: str, cutoff: float) -> Query:
    return Query(
        f"FROM {WITH_THREADS} WHERE runs.tenant = ? AND ended_at IS NOT NULL AND root IS NULL "
        "AND ended_at < ? AND (erased_at IS NULL OR (ended_at < ? AND runs.n < (SELECT max(n) FROM runs)))",
        (escape(tenant), cutoff, tx.now() - _FOLLOWED_SECONDS),
    )


# A run that has started must be shown the same history to its end, and a summary that is being written
# would bring the turns back.
_FREE = (
    "NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.run = runs.n) "
    "AND NOT EXISTS (SELECT 1 FROM runs AS below JOIN jobs ON jobs.run = below.n WHERE below.root = runs.n) "
    "AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.lock = 'thread ' || CAST(threads.n AS TEXT)) "
    "AND (unfinished = 0 OR NOT EXISTS (SELECT 1 FROM runs AS live WHERE live.thread = threads.n "
    "AND live.turn IS NULL AND live.ended_at IS NULL AND live.epoch > 0))"
)
_RUN_IS_OLD = "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run_id AND (ended_at IS NULL OR ended_at >= ?))"


def _runs(tx: Transaction, tenant: str, cutoff: float) -> Query:
    sql, values = _old_runs(tx, tenant, cutoff)
    return Query(f"{sql} AND {_FREE}", values)


def _remove_runs(tx: Transaction, due: Query) -> int:
    if not (threads := sorted({thread for (thread,) in due.first(tx, "thread", "ORDER BY ended_at")})):
        return 0
    for thread in threads:
        queue.lock_thread(tx, thread)
    # Asked again under the locks.
    found = due.first(tx, "runs.n, thread, turn, created_at", "ORDER BY ended_at")
    roots = [row for row in found if row[1] in threads]
    numbers = [row[0] for row in roots]
    below = among(tx, "SELECT n, thread FROM runs WHERE root IN ({})", numbers)
    _delete(tx, numbers + [n for n, _ in below])

    turns = defaultdict(list)
    for _, thread, turn, created_at in roots:
        if turn is not None:
            turns[thread].append((turn, created_at))
    for thread, theirs in turns.items():
        _drop_copies(tx, thread, max(turn for turn, _ in theirs), max(at for _, at in theirs))
    empty = "NOT EXISTS (SELECT 1 FROM runs WHERE thread = threads.n)"
    among(tx, f"DELETE FROM threads WHERE n IN ({{}}) AND {empty}", threads + [thread for _, thread in below])
    return len(roots)


def _delete(tx: Transaction, runs: Sequence[int]) -> None:
    """Deletes runs. Two kinds stay for a while, blank and on a thread that is nobody's.

    One is a run that ended recently, whose followers must be able to read its end. The other is the newest of
    all: SQLite would give its number to the next run, which a worker that had stalled could then take for its
    own.
    """
    [(newest,)] = tx.execute("SELECT max(n) FROM runs")
    kept = {
        n: owner
        for n, ended_at, *owner in among(
            tx, "SELECT n, ended_at, tenant, agent FROM runs WHERE n IN ({})", runs
        )
        if n == newest or ended_at >= tx.now() - _FOLLOWED_SECONDS
    }
    among(tx, "DELETE FROM standing_approvals WHERE run IN ({})", runs)
    among(tx, "DELETE FROM feedback WHERE run IN ({})", runs)
    among(tx, "DELETE FROM tool_errors WHERE run IN ({})", runs)
    among(tx, "DELETE FROM run_flags WHERE run IN ({})", runs)
    among(tx, "DELETE FROM mailbox WHERE run IN ({})", runs)
    among(tx, "DELETE FROM waits WHERE run IN ({})", runs)
    among(tx, "DELETE FROM withheld WHERE run_id IN (SELECT id FROM runs WHERE n IN ({}))", runs)
    blanking.blank(tx, list(kept))
    for n, owner in kept.items():
        [(thread,)] = tx.execute(
            """INSERT INTO threads (tenant, agent, "user", name, erased_at) VALUES (?, ?, '', ?, ?) """
            "RETURNING n",
            (*owner, new_id("erased"), tx.now()),
        )
        tx.execute("UPDATE runs SET thread = ?, root = NULL, turn = NULL WHERE n = ?", (thread, n))
    gone = sorted(set(runs) - kept.keys(), reverse=True)  # A sub-agent's run before its root.
    for table in ("files", "reservations", "journal"):
        among(tx, f"DELETE FROM {table} WHERE run IN ({{}})", gone)
    among(tx, "DELETE FROM runs WHERE n IN ({})", gone)


def _drop_copies(tx: Transaction, thread: int, last_turn: int, sent_at: float) -> None:
    """Blanks the summaries that hold the removed turns, and the small model's prompts that quote them."""
    blank = "UPDATE journal SET body = NULL WHERE body IS NOT NULL AND"
    for run, data in tx.execute(
        "SELECT run, data FROM runs JOIN journal ON journal.run = runs.n "
        "WHERE thread = ? AND type = 'thread.summarised' AND body IS NOT NULL",
        (thread,),
    ):
        if json.loads(data)["since"] <= sent_at:
            tx.execute(
                f"{blank} run = ? AND type IN ('thread.summarised', 'aside.requested', 'aside.replied')",
                (run,),
            )
    later = tx.execute(
        "SELECT run, data FROM runs JOIN journal ON journal.run = runs.n "
        "WHERE thread = ? AND turn > ? AND turn <= ? AND type = 'run.started'",
        (thread, last_turn, last_turn + _LONGEST_HISTORY),
    )
    shown_them = [run for run, data in later if json.loads(data)["turns"][0] <= last_turn]
    among(tx, f"{blank} run IN ({{}}) AND type = 'aside.requested'", shown_them)
    tx.execute(
        "UPDATE threads SET summary_run = NULL, summary_seq = NULL WHERE n = ? AND NOT EXISTS ("
        "SELECT 1 FROM journal WHERE run = summary_run AND seq = summary_seq AND body IS NOT NULL)",
        (thread,),
    )


def _firings(_: Transaction, tenant: str, cutoff: float) -> Query:
    # The condition of the index `firings_expiring`.
    not_bare = """"user" <> '' OR run_id IS NULL OR substr(source, 1, 5) = 'cron:'"""
    sql = f"FROM firings WHERE tenant = ? AND at < ? AND ({not_bare}) AND {_RUN_IS_OLD}"
    return Query(sql, (escape(tenant), cutoff, cutoff))


def _remove_firings(tx: Transaction, due: Query) -> int:
    """The hash of a webhook event that became a run stays, because a sender's signature may never expire."""
    keys, one = due.first(tx, "tenant, source, key"), "tenant = ? AND source = ? AND key = ?"
    tx.execute_many(
        f"DELETE FROM firings WHERE {one} AND (run_id IS NULL OR substr(source, 1, 5) = 'cron:')", keys
    )
    tx.execute_many(f"""UPDATE firings SET "user" = '' WHERE {one}""", keys)
    return len(keys)


def _inbox(tx: Transaction, tenant: str, cutoff: float) -> Query:
    """Not a row that may yet be taken, or whose run is not old yet."""
    name = tenant.encode("utf-8", "surrogatepass")
    # On SQLite, a program may have given the name as bytes.
    forms = escape(tenant), name if tx.dialect == "sqlite" else escape(tenant)
    return Query(
        "FROM (SELECT id FROM inbox WHERE run_id IS NOT NULL AND tenant IN (?, ?) AND created_at < ? "
        f"AND {_RUN_IS_OLD} UNION ALL "
        "SELECT id FROM inbox WHERE error IS NOT NULL AND run_id IS NULL AND unserved = 0 AND created_at < ? "
        "AND (SELECT coalesce(tenant, ?) FROM inbox_bytes WHERE inbox_bytes.id = inbox.id) = ?) AS old",
        (*forms, cutoff, cutoff, cutoff, DEFAULT_TENANT.encode(), name),
    )


def _remove_inbox(tx: Transaction, due: Query) -> int:
    return len(
        among(tx, "DELETE FROM inbox WHERE id IN ({}) RETURNING 1", [id for (id,) in due.first(tx, "id")])
    )


def _memories(_: Transaction, tenant: str, cutoff: float) -> Query:
    # SQLite takes the index `memories_expiring` only if its condition is spelled out.
    return Query("FROM memories WHERE tenant = ? AND at IS NOT NULL AND at < ?", (escape(tenant), cutoff))


def _remove_memories(tx: Transaction, due: Query) -> int:
    from rondel.memory import rows

    tenant, cutoff = due.values
    theirs, removed = defaultdict(list), 0
    for user, id in due.first(tx, '"user", id', "ORDER BY at"):
        theirs[rows.PersonKey(tenant, user)].append(id)
    for who, ids in sorted(theirs.items()):
        tx.lock(f"SELECT 1 FROM people WHERE {THEIRS}", who)
        for id in ids:
            # A fact that was repeated meanwhile is new again.
            if tx.execute(
                f"DELETE FROM memories WHERE {THEIRS} AND id = ? AND at < ? RETURNING 1", (*who, id, cutoff)
            ):
                tx.execute(f"DELETE FROM memory_sources WHERE {THEIRS} AND fact = ?", (*who, id))
                tx.execute(
                    f"UPDATE memories SET replaced_by = NULL WHERE {THEIRS} AND replaced_by = ?", (*who, id)
                )
                removed += 1
        rows.changed(tx, who)
        tx.execute(f"DELETE FROM memory_receipts WHERE {THEIRS} AND at < ?", (*who, cutoff))
        nothing = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {table} WHERE {THEIRS})"
            for table in ("memories", "profiles", "memory_receipts")
        )
        # The time of a forget holds back older turns, so it is kept.
        tx.execute(f"DELETE FROM people WHERE {THEIRS} AND forgot_at = 0 AND {nothing}", [*who] * 4)
    return removed


class Kind(NamedTuple):
    name: str  # As it is counted.
    period: str  # The field of `Retention` that applies.
    due: Callable[[Transaction, str, float], Query]
    remove: Callable[[Transaction, Query], int]

    def query(self, tx: Transaction, tenant: str, retention: Retention) -> Query:
        return self.due(tx, tenant, tx.now() - getattr(retention, self.period))

    def total(self, tx: Transaction, tenant: str, retention: Retention) -> int:
        return self.query(tx, tenant, retention).total(tx)

    def is_due(self, tx: Transaction, tenant: str, retention: Retention) -> bool:
        return bool(self.query(tx, tenant, retention).first(tx, "1"))

    def sweep(self, tx: Transaction, tenant: str, retention: Retention) -> int:
        if removed := self.remove(tx, self.query(tx, tenant, retention)):
            details = {self.name: removed, "older_than_seconds": getattr(retention, self.period)}
            audit.record(tx, "sweep", tenant=tenant, details=details)
        return removed


KINDS = (
    Kind("runs", "runs", _runs, _remove_runs),
    Kind("events", "runs", _firings, _remove_firings),
    Kind("events", "runs", _inbox, _remove_inbox),
    Kind("memories", "memory", _memories, _remove_memories),
)


def held_back(tx: Transaction, tenant: str, seconds: float) -> int:
    """How many runs are old enough, and must stay for now."""
    sql, values = _old_runs(tx, tenant, tx.now() - seconds)
    return Query(f"{sql} AND NOT ({_FREE})", values).total(tx)
