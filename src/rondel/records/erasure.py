"""Erasing a person, and deleting a thread. Each is one transaction."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict, NotFound
from rondel.core.chats import PREFIX
from rondel.intake.submission import DEFAULT_TENANT
from rondel.records import blanking, group_messages, recalled
from rondel.records.blanking import among
from rondel.store.access import audit
from rondel.store.bookmarks import IS_BOOKMARK
from rondel.store.journals.journal import OPENS_A_FORK
from rondel.store.spend import ledger
from rondel.store.transaction import Transaction, escape, pack, unescape, unpack

THEIRS = 'tenant = ? AND "user" = ?'

# What erasure does to each table. A test fails on a table that is not here.
DELETED = (
    "people",
    "memories",
    "memory_sources",
    "memory_receipts",
    "withheld",
    "profiles",
    "spend_totals",
    "api_keys",
    "credentials",
    "chat_posts",
    "reminders",
)
RULES = {
    **dict.fromkeys(DELETED, "Their rows are deleted."),
    **dict.fromkeys(
        ("files", "jobs", "deliveries", "reservations", "standing_approvals", "feedback"),
        "The rows of their runs are deleted.",
    ),
    "chat_quotes": "Their words go from the runs that were given them. The rows of their runs are deleted.",
    "threads": "Theirs lose the user and the name.",
    "runs": "Theirs are cancelled and stay, with the hash of their key. They hold no text and no name.",
    "journal": "Their runs' entries are blanked. Their name goes from decisions in other runs.",
    "waits": "The decisions in their runs are blanked. Their name goes from those in other runs.",
    "mailbox": "Theirs are blanked, and an unread one never becomes a run. The hash of the key stays.",
    "spend": "Their rows are added to those that have no user.",
    "firings": "Theirs lose the user and the payload. The hash of the event stays. Bookmarks of chats go.",
    "inbox": "Theirs are blanked, and one that has not become a run never will.",
    "console_sessions": "Those that their keys opened are deleted.",
    "pseudonyms": "Theirs is deleted.",
    "audit": "It stays, under a pseudonym that no longer leads to them.",
    **dict.fromkeys(
        (
            *("audit_secrets", "pins", "workers", "setups", "schedules", "inbox_agents", "console_links"),
            *("knowledge", "knowledge_files", "knowledge_passages", "knowledge_vectors", "spend_slices"),
            *("batches", "chat_listeners", "refusals", "tool_errors", "run_flags", "paused_agents"),
        ),
        "It holds nothing of any person.",
    ),
}

_BLANK_INBOX = (
    'UPDATE inbox SET input = NULL, context = NULL, "user" = NULL, thread = NULL, key = NULL, unserved = 0, '
    "error = CASE WHEN run_id IS NULL THEN 'It was erased.' END"
)
_SCANNED_AT_ONCE = 5_000


class Person(NamedTuple):
    tenant: str
    user: str

    @property
    def stored(self) -> tuple[str, str]:
        return escape(self.tenant), escape(self.user)


class Erased(NamedTuple):
    pseudonym: str | None
    counts: dict[str, int]
    interrupted: bool  # Workers may still be at something that concerns the person.
    decided_in: list[int]  # The runs in which they decided something.


def erase(tx: Transaction, who: Person, by: str | None, earlier: Erased | None = None) -> Erased:
    """Given `earlier`, it is a second look, which is audited only if it finds more."""
    # These first, so that a row which is just becoming a run is either stopped or found as that run.
    events = _blank_events(tx, who)
    reminders = tx.execute(f"DELETE FROM reminders WHERE {THEIRS} RETURNING 1", who.stored)
    threads = [n for (n,) in tx.lock(f"SELECT n FROM threads WHERE {THEIRS} ORDER BY n", who.stored)]
    signatures = _signatures(tx, who, threads)
    cleared = blanking.clear(tx, threads)
    quoted_in = group_messages.erase(tx, who.stored)
    _keep_spend_without(tx, who)
    keys = tx.execute(f"SELECT id FROM api_keys WHERE {THEIRS}", who.stored)
    tx.execute_many("DELETE FROM console_sessions WHERE key_id = ?", keys)
    gone = {
        table: len(tx.execute(f"DELETE FROM {table} WHERE {THEIRS} RETURNING 1", who.stored))
        for table in DELETED
    }
    decisions = list(decided_by(tx, who))
    roots = sorted({root for _, root, _ in decisions} | set(earlier.decided_in if earlier else ()))
    _unsign(tx, who.user, decisions, roots)
    counts = {
        "runs": len(cleared.run_ids),
        "cancelled": cleared.cancelled,
        "threads": cleared.threads,
        "files": cleared.files,
        "jobs": cleared.jobs,
        "memories": gone["memories"],
        "profile_keys": gone["profiles"],
        "events": events,
        "keys": gone["api_keys"],
        "decisions": len(decisions),
        "reminders": len(reminders) + gone["reminders"],
    }
    if quoted_in:
        counts["quoted_in"] = quoted_in
    pseudonym = None
    if earlier is None or any(counts.values()):
        pseudonym = audit.record(tx, "erase", tenant=who.tenant, user=who.user, by=by, details=counts)
    audit.unlink(tx, who.tenant, who.user, signatures)
    # A driver that has just read their decision is about to journal it, with their name.
    resuming = among(tx, "SELECT 1 FROM runs WHERE n IN ({}) AND status = 'running'", roots)
    return Erased(pseudonym, counts, cleared.interrupted or bool(resuming), roots)


def delete_thread(
    tx: Transaction, tenant: str, user: str | None, agent: str | None, name: str, by: str | None
) -> dict[str, int]:
    from rondel.memory import rows
    from rondel.memory.removing import forgetting

    owner = escape(tenant), escape(user or "")
    # These first, so that one which is just becoming a run is either stopped or found as that run.
    reminders = f"DELETE FROM reminders WHERE {THEIRS} AND thread = ? AND agent = coalesce(?, agent)"
    tx.execute(reminders, (*owner, escape(name), agent))
    # All of a person's threads, since any may have recalled this one. With no user there is no memory.
    every = [n for (n,) in tx.lock(f"SELECT n FROM threads WHERE {THEIRS} ORDER BY n", owner)] if user else []
    named = tx.lock(f"SELECT n, agent FROM threads WHERE {THEIRS} AND name = ?", (*owner, escape(name)))
    found = {n: theirs for n, theirs in named if agent in (None, theirs)}
    if not found:
        raise NotFound(f"There is no thread {name!r} for this agent and user.")
    if len(found) > 1:
        raise Conflict(f"The agents {', '.join(sorted(found.values()))} each have such a thread. Name one.")
    if among(tx, "SELECT 1 FROM runs WHERE thread IN ({}) AND root IS NOT NULL LIMIT 1", list(found)):
        raise Conflict("This is a sub-agent's thread. Delete the thread of the run that it worked for.")
    tx.execute(reminders, (*owner, escape(name), agent))  # A tool may have added one before the lock.
    said = recalled.said_in(tx, list(found))
    cleared = blanking.clear(tx, [*found, *_forks(tx, owner, list(found))])
    among(tx, f"{_BLANK_INBOX} WHERE run_id IN ({{}})", cleared.run_ids)
    if user and name.startswith(PREFIX):
        group_messages.erase(tx, owner, escape(name))
    # An episode is a copy of a message.
    episodes: list[Any] = []
    facts: dict[str, str] = {}
    if tx.lock(f"SELECT 1 FROM people WHERE {THEIRS}", owner):
        sql = "DELETE FROM memories WHERE {} AND run_id IN ({}) AND kind = 'episode' RETURNING id, text"
        episodes += rows.among(tx, sql, rows.PersonKey(*owner), cleared.run_ids)
        taught = forgetting.drop_taught_by(tx, rows.PersonKey(*owner), cleared.run_ids)
        facts = {one.id: one.text for one in taught}
    recalled.remove_judged(tx, every, facts.values())
    said.gone.update(facts, (unescape(id) for id, _ in episodes))
    said.messages.update(unpack(text) for _, text in episodes)
    cancelled = cleared.cancelled + recalled.remove(tx, every, said)
    counts = {
        "runs": len(cleared.run_ids),
        "cancelled": cancelled,
        "files": cleared.files,
        "jobs": cleared.jobs,
        "memories": len(episodes) + len(facts),
    }
    audit.record(tx, "thread.deleted", tenant=tenant, user=user, by=by, details=counts)
    return counts


def _forks(tx: Transaction, owner: tuple[str, str], threads: Sequence[int]) -> list[int]:
    """Locks the threads of the forks of these threads' runs, and of their forks. Each holds a copy."""
    copied = {id for (id,) in among(tx, "SELECT id FROM runs WHERE thread IN ({})", threads)}
    found = []
    for id, thread, data in tx.execute(
        "SELECT id, thread, data FROM threads JOIN runs ON runs.thread = threads.n "
        "JOIN journal ON journal.run = runs.n AND seq = 1 "
        f"WHERE threads.{THEIRS} AND root IS NULL AND {OPENS_A_FORK} ORDER BY runs.n",
        owner,
    ):
        fork = json.loads(data).get("fork") or {}
        if copied & {fork.get("of"), fork.get("history_of")}:
            copied.add(id)
            found += tx.lock("SELECT n FROM threads WHERE n = ?", (thread,))
    return [n for (n,) in found if n not in threads]


def _signatures(tx: Transaction, who: Person, threads: Sequence[int]) -> set[str]:
    """Those who may have passed on a decision of theirs: the tenant's keys, and whoever their runs name."""
    sql = (
        """SELECT id, name FROM api_keys WHERE tenant IN (?, '') AND "user" = '' """
        "AND role IN ('service', 'admin')"
    )
    found = {f"{unescape(name)} ({id})" if name else id for id, name in tx.execute(sql, who.stored[:1])}
    sql = "SELECT resolution FROM waits JOIN runs ON runs.n = waits.root WHERE runs.thread IN ({})"
    deciders = {unpack(said).get("by") or "" for (said,) in among(tx, sql, threads) if said}
    return found | {by.removesuffix(f" for {who.user}") for by in deciders}


def inbox_rows(tx: Transaction, who: Person) -> list[int]:
    """Other programs write these, so their names are not escaped and their tenant may be missing."""
    names = [name.encode("utf-8", "surrogatepass") for name in (who.user, DEFAULT_TENANT, who.tenant)]
    sql = 'SELECT id FROM inbox_bytes WHERE "user" = ? AND coalesce(tenant, ?) = ? ORDER BY id'
    return [id for (id,) in tx.execute(sql, names)]


def decided_by(tx: Transaction, who: Person) -> Iterator[tuple[str, int, bytes]]:
    """The id, the root and the resolution of each wait that they decided or answered."""
    name, after = pack(who.user), 0
    while rows := tx.execute(
        "SELECT n, id, root, resolution FROM waits WHERE n > ? AND tenant = ? AND resolution IS NOT NULL "
        "AND kind IN ('approval', 'question', 'sign_in') ORDER BY n LIMIT ?",
        (after, escape(who.tenant), _SCANNED_AT_ONCE),
    ):
        after = rows[-1][0]
        for _, id, root, decision in rows:
            if name in decision and unpack(decision).get("by") == who.user:
                yield id, root, decision


def _unsign(
    tx: Transaction, user: str, decisions: Sequence[tuple[str, int, bytes]], roots: Sequence[int]
) -> None:
    """The decision stands, with its reason, because it belongs to someone else's run."""

    def unsigned(said: bytes) -> bytes:
        return pack({name: value for name, value in unpack(said).items() if name != "by"})

    tx.execute_many(
        "UPDATE waits SET resolution = ? WHERE id = ?", [(unsigned(said), id) for id, _, said in decisions]
    )
    runs = [*roots, *(n for (n,) in among(tx, "SELECT n FROM runs WHERE root IN ({})", roots))]
    signed = "type IN ('approval.decided', 'leg.resumed')"
    sql = f"SELECT run, seq, body FROM journal WHERE run IN ({{}}) AND {signed}"
    tx.execute_many(
        "UPDATE journal SET body = ? WHERE run = ? AND seq = ?",
        [
            (unsigned(body), run, seq)
            for run, seq, body in among(tx, sql, runs)
            if body and unpack(body).get("by") == user
        ],
    )


def _blank_events(tx: Transaction, who: Person) -> int:
    tx.execute(f"""DELETE FROM firings WHERE {THEIRS} AND "user" <> '' AND {IS_BOOKMARK}""", who.stored)
    # With something in place of a run's id, an event that was refused counts as a duplicate too.
    firings = tx.execute(
        """UPDATE firings SET "user" = '', error = NULL, body = NULL, run_id = coalesce(run_id, 'erased') """
        f"""WHERE {THEIRS} AND "user" <> '' RETURNING 1""",
        who.stored,
    )
    return len(firings) + len(
        among(tx, f"{_BLANK_INBOX} WHERE id IN ({{}}) RETURNING 1", inbox_rows(tx, who))
    )


def _keep_spend_without(tx: Transaction, who: Person) -> None:
    columns = ", ".join(("day", "tenant", "''", "agent", "0", *ledger.COUNTS))
    rows = tx.execute(f"DELETE FROM spend WHERE {THEIRS} RETURNING {columns}", who.stored)
    tx.execute_many(ledger.adding(ledger.COUNTS), rows)
