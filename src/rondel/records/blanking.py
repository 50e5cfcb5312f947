"""Takes the text out of runs, and the owner out of threads.

The structure stays, so a worker that still holds such a run is fenced, a follower reads its end, and its key
starts nothing new.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rondel.common.ids import new_id
from rondel.core.ending import abandon_calls
from rondel.core.journal import Appender, End
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.writing import commit
from rondel.store.transaction import Transaction, marks

_IN_ONE_QUERY = 200
_BLANK_MAIL = "UPDATE mailbox SET data = '{{}}', body = NULL WHERE run IN ({})"
_QUESTION = {"key": ""}  # A digest of the question, by which a guess could be confirmed.
# What an entry's data tells of a person: the ids of their memories, which an application may have chosen,
# the keys of their profile, their segment, and the caller's trace.
_TELLING: dict[str, dict[str, Any]] = {
    "run.queued": {"traceparent": None},
    "turn.packed": {"items": {}, "left_out": [], "tier": None},
    "write_back.applied": {"added": [], "dropped": [], "replaced": [], "profile": [], "episode": None},
    "aside.requested": _QUESTION,
    "aside.replied": _QUESTION,
    "aside.failed": _QUESTION,
}


class Cleared(NamedTuple):
    threads: int
    run_ids: list[str]
    cancelled: int
    interrupted: bool  # A worker was at one of them, and its tools may not have stopped yet.
    files: int
    jobs: int


def pages(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (values[start : start + _IN_ONE_QUERY] for start in range(0, len(values), _IN_ONE_QUERY))


def among(tx: Transaction, sql: str, values: Sequence[Any]) -> list[Any]:
    """Runs `sql`, whose `{}` stands for the values, on any number of them."""
    return [row for some in pages(values) for row in tx.execute(sql.format(marks(some)), some)]


def clear(tx: Transaction, threads: Sequence[int]) -> Cleared:
    """Cancels, blanks and detaches these threads, which the caller has locked, and their sub-agents'."""
    of_threads = f"FROM {WITH_THREADS} WHERE thread IN ({{}})"
    live = among(
        tx, f"SELECT {REF_COLUMNS}, status {of_threads} AND ended_at IS NULL AND root IS NULL", threads
    )
    # Otherwise the messages that these runs leave unanswered would start new ones.
    among(tx, _BLANK_MAIL, [row[0] for row in live])
    # The newest first, so that no queued run is made the head of its thread on the way.
    for row in sorted(live, key=lambda row: -row[0]):
        commit.end(tx, ref(row), End("cancelled"))
    with_jobs = "EXISTS (SELECT 1 FROM jobs WHERE jobs.run = runs.n)"
    for row in among(tx, f"SELECT {REF_COLUMNS} {of_threads} AND {with_jobs}", threads):
        _charge_open_calls(tx, ref(row))

    own = among(tx, "SELECT n, id, thread FROM runs WHERE thread IN ({})", threads)
    below = among(tx, "SELECT n, id, thread FROM runs WHERE root IN ({})", [row[0] for row in own])
    ids = {n: id for n, id, _ in own + below}
    numbers = sorted(ids)
    # A delivery goes with its job.
    jobs = among(tx, "DELETE FROM jobs WHERE run IN ({}) RETURNING n", numbers)
    files = blank(tx, numbers)
    every = {*threads, *(row[2] for row in below)}
    tx.execute_many(
        """UPDATE threads SET "user" = '', name = ?, erased_at = ?, first_turn = next_turn, """
        "summary_run = NULL, summary_seq = NULL WHERE n = ?",
        [(new_id("erased"), tx.now(), thread) for thread in every],
    )
    interrupted = any(row[-1] == "running" for row in live)
    return Cleared(len(every), list(ids.values()), len(live), interrupted, files, len(jobs))


def blank(tx: Transaction, runs: Sequence[int]) -> int:
    """Removes the text and files of runs that have ended. Says how many files went."""
    for some in pages(runs):
        # Written anew, because SQLite gives back no page whose rows have only shrunk.
        rows = among(
            tx, "DELETE FROM journal WHERE run IN ({}) RETURNING run, seq, tenant, at, type, data", some
        )
        tx.execute_many(
            "INSERT INTO journal (run, seq, tenant, at, type, data) VALUES (?, ?, ?, ?, ?, ?)",
            [(*row[:5], _untelling(*row[4:])) for row in sorted(rows)],
        )
    among(tx, "UPDATE waits SET resolution = NULL WHERE run IN ({})", runs)
    among(tx, _BLANK_MAIL, runs)
    among(tx, "DELETE FROM standing_approvals WHERE run IN ({})", runs)
    among(tx, "DELETE FROM reservations WHERE run IN ({})", runs)
    among(tx, "DELETE FROM feedback WHERE run IN ({})", runs)
    among(tx, "DELETE FROM chat_posts WHERE run IN ({})", runs)
    among(tx, "DELETE FROM chat_quotes WHERE run IN ({})", runs)
    return len(among(tx, "DELETE FROM files WHERE run IN ({}) RETURNING id", runs))


def _untelling(type: str, data: str) -> str:
    if not (blanks := _TELLING.get(type)):
        return data
    return json.dumps(
        {name: blanks.get(name, one) for name, one in json.loads(data).items()}, separators=(",", ":")
    )


def _charge_open_calls(tx: Transaction, run: RunRef) -> None:
    """Charges the model calls of jobs that are under way. They will never be settled, but may be billed."""
    ended = Appender(journal.fold(tx, run))
    abandon_calls(ended)
    commit.record(tx, run, ended.unwritten)
