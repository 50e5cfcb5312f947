"""What channels keep: the messages that a run has posted, who is quoted in whose run, and who listens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.core.chats import PREFIX
from rondel.core.entries import Identity, Json
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, unescape
from rondel.store.work import jobs
from rondel.store.work.jobs import Job


class Posted(NamedTuple):
    id: str | None  # None while it is not known whether it arrived.
    content: str  # A digest.


def posted(tx: Transaction, run: RunRef, slot: str) -> dict[int, Posted]:
    sql = "SELECT part, message, content FROM chat_posts WHERE run = ? AND slot = ? ORDER BY part"
    return {
        part: Posted(id and unescape(id), content) for part, id, content in tx.execute(sql, (run.n, slot))
    }


def note(tx: Transaction, job: Job, slot: str, part: int, user: str, id: str | None, content: str) -> None:
    """`user` is the person whom it was posted to."""
    jobs.fence(tx, job)
    tx.execute(
        'INSERT INTO chat_posts (run, slot, part, tenant, "user", message, content) '
        "VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (run, slot, part) DO UPDATE SET message = excluded.message, content = excluded.content",
        (job.run.n, slot, part, escape(job.run.identity.tenant), escape(user), id and escape(id), content),
    )


def forget(tx: Transaction, job: Job, slot: str, part: int) -> None:
    jobs.fence(tx, job)
    tx.execute("DELETE FROM chat_posts WHERE run = ? AND slot = ? AND part = ?", (job.run.n, slot, part))


def finish(tx: Transaction, job: Job) -> None:
    """The run's end has been posted, and none of its messages will change again."""
    jobs.finish(tx, job)
    tx.execute("DELETE FROM chat_posts WHERE run = ?", (job.run.n,))


def waits_of(tx: Transaction, run: RunRef) -> list[str]:
    sql = "SELECT id FROM waits WHERE root = ? AND kind <> 'timer' ORDER BY n"
    return [id for (id,) in tx.execute(sql, (run.n,))]


def held_for(tx: Transaction, tenant: str, user: str) -> list[Json]:
    """For an export."""
    rows = tx.execute(
        "SELECT runs.id, message FROM chat_posts JOIN runs ON runs.n = run "
        'WHERE chat_posts.tenant = ? AND "user" = ? ORDER BY run',
        (escape(tenant), escape(user)),
    )
    return [{"run_id": run_id, "message": unescape(id)} for run_id, id in rows if id]


def others_turns(tx: Transaction, who: Identity, most: int) -> list[str]:
    """The ids of the newest runs that other people have had in this group."""
    rows = tx.execute(
        "SELECT runs.id FROM threads JOIN runs ON runs.n IN "
        "(SELECT n FROM runs AS own WHERE own.thread = threads.n ORDER BY n DESC LIMIT ?) "
        # With the condition of the index `threads_of_channels`.
        f"WHERE substr(name, 1, {len(PREFIX)}) = '{PREFIX}' AND name = ? AND threads.tenant || '' = ? "
        'AND "user" <> ? ORDER BY runs.n DESC LIMIT ?',
        (most, escape(who.thread), escape(who.tenant), escape(who.user or ""), most),
    )
    return [id for (id,) in rows]


def already_quoted(tx: Transaction, who: Identity, quotes: Sequence[str]) -> set[str]:
    """Those of these digests that a run on this thread has been given."""
    sql = (
        "SELECT 1 FROM chat_quotes JOIN runs ON runs.n = run JOIN threads ON threads.n = runs.thread "
        'WHERE quote = ? AND threads.tenant = ? AND threads."user" = ? AND threads.agent = ? '
        "AND name = ? LIMIT 1"
    )
    thread = escape(who.tenant), escape(who.user or ""), who.agent, escape(who.thread)
    return {one for one in quotes if tx.execute(sql, (one, *thread))}


def hold_listening(tx: Transaction, tenant: str, channel: str, holder: str, lease: float) -> float:
    """Takes or renews the lease. If another process has it, says for how much longer."""
    now = tx.now()
    key: tuple[Any, ...] = escape(tenant), channel
    # A lease that ends too far ahead was written before the clock was put back.
    if tx.execute(
        "INSERT INTO chat_listeners (tenant, channel, holder, until) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (tenant, channel) DO UPDATE SET holder = excluded.holder, until = excluded.until "
        "WHERE chat_listeners.holder = excluded.holder OR chat_listeners.until NOT BETWEEN ? AND ? "
        "RETURNING 1",
        (*key, holder, now + lease, now, now + 10 * max(lease, 15)),
    ):
        return 0
    [(until,)] = tx.execute("SELECT until FROM chat_listeners WHERE tenant = ? AND channel = ?", key)
    return max(float(until) - now, 0.01)


def stop_listening(tx: Transaction, tenant: str, channel: str, holder: str) -> None:
    sql = "UPDATE chat_listeners SET until = 0 WHERE tenant = ? AND channel = ? AND holder = ?"
    tx.execute(sql, (escape(tenant), channel, holder))
