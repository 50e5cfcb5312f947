"""All that is stored about one person, as JSON. It shows each role what that role sees anywhere else."""

import asyncio
import base64
from collections.abc import Callable
from typing import Any

from rondel.common.clock import iso
from rondel.core.entries import Entry
from rondel.core.state import RunState
from rondel.records.blanking import among
from rondel.records.erasure import THEIRS, Person, decided_by, inbox_rows
from rondel.store import audit, keys, spend
from rondel.store.database import Database
from rondel.store.journals import approvals, journal, standing
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import FORK_MARK, IS_APART, REF_COLUMNS, WITH_THREADS, ref
from rondel.store.transaction import Transaction, unescape, unpack
from rondel.store.work import deliveries
from rondel.trace.events import events_of
from rondel.trace.views import Viewer, approval_of, run_of, standing_of

_ALL = 10**9

Json = dict[str, Any]
ViewerOf = Callable[[str], Viewer]  # Given an agent's name.


async def export(db: Database, who: Person, viewer_of: ViewerOf) -> Json:
    """In many short reads, because all reads share a connection."""
    everything = await db.read(_all_but_runs, who, viewer_of)
    runs = []
    for run in await db.read(_refs, who):
        entries, files = await db.read(_read, who, run)
        if entries:
            runs.append(await asyncio.to_thread(_run, run, entries, files, viewer_of(run.identity.agent)))
    return everything | {"runs": runs}


def _refs(tx: Transaction, who: Person) -> list[RunRef]:
    sql = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE threads.{THEIRS} ORDER BY runs.n"
    return [ref(row) for row in tx.execute(sql, who.stored)]


def _read(tx: Transaction, who: Person, run: RunRef) -> tuple[list[Entry], list[Any]]:
    still_theirs = f"SELECT 1 FROM {WITH_THREADS} WHERE threads.{THEIRS} AND runs.n = ?"
    if not tx.execute(still_theirs, (*who.stored, run.n)):
        return [], []
    files = tx.execute("SELECT id, label, data FROM files WHERE run = ? ORDER BY id", (run.n,))
    return journal.read(tx, run), files


def _run(run: RunRef, entries: list[Entry], files: list[Any], viewer: Viewer) -> Json:
    state = RunState.fold(run.identity, entries)
    attached = {file["id"]: file for file in state.files}
    stored = {
        id: {"id": id, "media_type": unpack(label)[0], "name": unpack(label)[1]}
        | {"data": base64.b64encode(data).decode()}
        for id, label, data in files
        # The images in tools' results are inner workings.
        if id in attached or viewer.role != "user"
    }
    return run_of(state, viewer).to_json() | {
        "history": list(state.given_history),
        "context": None if viewer.role == "user" else viewer.guarded(state.context),
        "files": list(stored.values()),
        "events": [event.to_json() for event in events_of(run.identity, entries, viewer)],
    }


def _all_but_runs(tx: Transaction, who: Person, viewer_of: ViewerOf) -> Json:
    from rondel.memory import card, rows

    person, viewer = rows.PersonKey(*who.stored), viewer_of("")
    asked = approvals.search(tx, approvals.Which(None, who.tenant, who.user), _ALL)
    decided = [approvals.get(tx, approvals.Which(id)) for id, _, _ in decided_by(tx, who)]
    about = audit.search(tx, audit.Which(who.tenant, user=who.user), 0, _ALL)
    about += audit.search(tx, audit.Which(who.tenant, by=who.user), 0, _ALL)
    return {
        "tenant": who.tenant,
        "user": who.user,
        "exported_at": iso(tx.now()),
        "profile": card.profile(tx, person),
        "memories": [item.to_json() for item in rows.where(tx, person, "ORDER BY n")],
        "threads": _threads(tx, who, viewer_of),
        "approvals": [approval_of(one, viewer_of(one.agent)).to_json() for one in reversed(asked)],
        "standing_approvals": [
            standing_of(one, viewer_of(one.agent)).to_json()
            for one in standing.search(tx, standing.Which(None, who.tenant, who.user), _ALL)
        ],
        # What was asked, and why it was denied, may tell of someone else.
        "decisions": [
            {name: one.to_json()[name] for name in ("id", "tool", "status", "decided_at")} for one in decided
        ],
        "events": _events(tx, who, viewer),
        # Their targets and errors are the application's affair.
        "deliveries": [
            {name: one.to_json()[name] for name in ("id", "run_id", "event", "status", "created_at")}
            for one in deliveries.search(tx, deliveries.Which(None, who.tenant, who.user), _ALL)
        ],
        "spend": spend.report(tx, _ALL, (*who, None), ("day", "agent")),
        "keys": [key.to_json() for key in keys.every(tx, who.tenant) if key.user == who.user],
        "audit": sorted({row["id"]: row for row in about}.values(), key=lambda row: row["id"]),
    }


def _threads(tx: Transaction, who: Person, viewer_of: ViewerOf) -> list[Json]:
    rows = tx.execute(
        "SELECT agent, name, body FROM threads LEFT JOIN journal ON run = summary_run AND seq = summary_seq "
        f"WHERE threads.{THEIRS} AND NOT {IS_APART} ORDER BY n",
        (*who.stored, FORK_MARK),
    )
    return [
        {
            "agent": agent,
            "thread": unescape(name),
            "summary": viewer_of(agent).guarded(unpack(body)["text"]) if body else None,
        }
        for agent, name, body in rows
    ]


def _events(tx: Transaction, who: Person, viewer: Viewer) -> list[Json]:
    """Webhook events and inbox rows that have become no run. A user is not shown another system's payload."""
    found = [
        {"source": source, "error": unescape(error), "text": body and unpack(body)}
        for source, error, body in tx.execute(
            f"SELECT source, error, body FROM firings WHERE {THEIRS} AND error IS NOT NULL ORDER BY at",
            who.stored,
        )
    ]
    if viewer.role == "user":
        found = [one | {"error": None, "text": None} for one in found]
    sql = "SELECT error, input FROM inbox_bytes WHERE id IN ({}) AND input IS NOT NULL ORDER BY id"
    for error, text in among(tx, sql, inbox_rows(tx, who)):
        why = error and unescape(error.decode("utf-8", "replace"))
        found.append({"source": "inbox", "error": why, "text": text.decode("utf-8", "replace")})
    return viewer.guarded(found)
