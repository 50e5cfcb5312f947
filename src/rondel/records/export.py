"""All that is stored about one person, as JSON. It shows each role what that role sees anywhere else."""

import base64
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Any, TypeVar

from rondel.common import heavy, limits
from rondel.common.clock import iso
from rondel.common.paged import PagedObject, Pages
from rondel.core.entries import Entry, LegFinished
from rondel.core.feedback import Feedback
from rondel.core.shown import Steering
from rondel.core.state import RunState
from rondel.records import group_messages
from rondel.records.erasure import THEIRS, Person, decided_by, inbox_rows
from rondel.reminders import rows as reminders
from rondel.store import chats
from rondel.store.access import audit, keys, vault
from rondel.store.database import Database
from rondel.store.journals import feedback, journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import IS_APART, REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.waiting import approvals, standing
from rondel.store.journals.waiting.waits import WITH_ROOTS
from rondel.store.journals.writing import mailbox
from rondel.store.spend import reports
from rondel.store.transaction import Transaction, unescape, unpack
from rondel.store.work import deliveries
from rondel.trace.events import events_of
from rondel.trace.views import Viewer, approval_of, run_of, standing_of

T = TypeVar("T")

_PAGE = 200
_PAGE_OF_TEXTS = 20  # For rows that may each hold much text.
_ALL_DAYS = 10**6

Json = dict[str, Any]
ViewerOf = Callable[[str], Viewer]  # Given an agent's name.


class Export:
    """It reads a page at a time, and keeps nothing of the pages before.

    Given `agents`, it leaves out what any other agent has done about the person.
    """

    def __init__(
        self, db: Database, who: Person, viewer_of: ViewerOf, agents: Collection[str] | None
    ) -> None:
        self._db, self._who, self._viewer_of, self._agents = db, who, viewer_of, agents
        self._closed_runs: set[str] = set()

    async def begin(self, workspace: Iterator[Json]) -> PagedObject:
        from rondel.memory import card, rows

        person = rows.PersonKey(*self._who.stored)
        now, profile = await self._read(lambda tx: (tx.now(), card.profile(tx, person)))
        head = {
            "tenant": self._who.tenant,
            "user": self._who.user,
            "exported_at": iso(now),
            "profile": profile,
        }
        return PagedObject(self._who, head, self._pages(workspace))

    async def _pages(self, workspace: Iterator[Json]) -> Pages:
        from rondel.memory import pages, rows

        async with contextlib.aclosing(
            pages.exported(self._db, rows.PersonKey(*self._who.stored), "memories")
        ) as memories:
            async for page in memories:
                yield page
        # The runs come first, because they tell which of the rest belongs to a closed agent.
        parts: dict[str, Callable[[], AsyncIterator[list[Json]]]] = {
            "runs": self._runs,
            "threads": self._threads,
            "approvals": self._approvals,
            "standing_approvals": self._standing_approvals,
            "decisions": self._decisions,
            "events": self._events,
            "reminders": self._reminders,
            "deliveries": self._deliveries,
            "spend": self._spend,
            "keys": self._keys,
            "sign_ins": self._sign_ins,
            "chats": self._chats,
            "audit": self._audit,
            "workspace": functools.partial(self._files, workspace),
        }
        for name, part in parts.items():
            yield name, []
            async for items in part():
                yield name, [one for one in items if one.get("run_id") not in self._closed_runs]

    async def _read(self, work: Callable[..., T], *arguments: Any) -> T:
        with heavy.under_way():
            return await self._db.read(work, *arguments)

    async def _each(self, show: Callable[[T], Json], found: list[T]) -> list[Json]:
        """Showing text means guarding it, which takes time."""
        return await heavy.run(self._who, lambda: [*map(show, found)])

    def _is_open(self, agent: str) -> bool:
        return self._agents is None or agent in self._agents

    async def _runs(self) -> AsyncIterator[list[Json]]:
        after = 0
        while refs := await self._read(_refs, self._who, after):
            after = refs[-1].n
            for run in refs:
                if not self._is_open(run.identity.agent):
                    self._closed_runs.add(run.identity.id)
                elif (stored := await self._read(_read, self._who, run))[0]:
                    viewer = self._viewer_of(run.identity.agent)
                    yield [await heavy.run(self._who, functools.partial(_run, run, *stored, viewer))]

    async def _threads(self) -> AsyncIterator[list[Json]]:
        def show(row: Any) -> Json:
            _, agent, name, body = row
            summary = self._viewer_of(agent).guarded(unpack(body)["text"]) if body else None
            return {"agent": agent, "thread": unescape(name), "summary": summary}

        after = 0
        while rows := await self._read(_thread_rows, self._who, after):
            after = rows[-1][0]
            yield await self._each(show, [row for row in rows if self._is_open(row[1])])

    async def _approvals(self) -> AsyncIterator[list[Json]]:
        def show(one: Any) -> Json:
            return approval_of(one, self._viewer_of(one.agent)).to_json()

        for ids in _in_pages(await self._read(_approval_ids, self._who)):
            yield await self._each(show, await self._read(_approvals, ids))

    async def _standing_approvals(self) -> AsyncIterator[list[Json]]:
        def show(one: Any) -> Json:
            return standing_of(one, self._viewer_of(one.agent)).to_json()

        which, before = standing.StandingFilter(None, *self._who), None
        while found := await self._read(standing.search, which, _PAGE_OF_TEXTS, before):
            before = found[-1].id
            yield await self._each(show, found)

    async def _decisions(self) -> AsyncIterator[list[Json]]:
        for ids in _in_pages(await self._read(lambda tx: [id for id, _, _ in decided_by(tx, self._who)])):
            decided = [
                one for one in await self._read(_approvals, ids) if one.run_id not in self._closed_runs
            ]
            # What was asked, and why it was denied, may tell of someone else.
            yield await self._each(lambda one: _only(one, "id", "tool", "status", "decided_at"), decided)

    async def _events(self) -> AsyncIterator[list[Json]]:
        """Webhook events and inbox rows that have become no run."""
        viewer = self._viewer_of("")
        for key in await self._read(_failed_firings, self._who):
            yield await self._each(viewer.guarded, await self._read(_firing, key, viewer))
        for id in await self._read(inbox_rows, self._who):
            yield await self._each(viewer.guarded, await self._read(_inbox_row, id))

    async def _reminders(self) -> AsyncIterator[list[Json]]:
        def show(row: reminders.Row) -> Json:
            viewer = self._viewer_of(row.reminder.agent)
            context = None if viewer.role == "user" else row.plan.carried.get("context")
            return viewer.guarded(row.reminder.to_json() | {"context": context})

        found = await self._read(
            reminders.search, reminders.Which(None, *self._who), limits.REMINDERS_PER_PERSON
        )
        yield await self._each(show, [row for row in found if self._is_open(row.reminder.agent)])

    async def _deliveries(self) -> AsyncIterator[list[Json]]:
        which, before = deliveries.DeliveryFilter(None, *self._who), None
        while found := await self._read(deliveries.search, which, _PAGE, before):
            before = found[-1].id
            # Their targets and errors are the application's affair.
            yield [_only(one, "id", "run_id", "event", "status", "created_at") for one in found]

    async def _spend(self) -> AsyncIterator[list[Json]]:
        agents = None if self._agents is None else list(self._agents)
        asked, cursor = reports.Report(_ALL_DAYS, (*self._who, None), ("day", "agent"), agents), None
        while True:
            rows, cursor = await self._read(reports.report, asked, _PAGE, cursor)
            yield rows
            if cursor is None:
                return

    async def _sign_ins(self) -> AsyncIterator[list[Json]]:
        yield await self._read(vault.held_for, *self._who)

    async def _chats(self) -> AsyncIterator[list[Json]]:
        """The bot's messages to them that may still change, and theirs that others' runs were given."""
        yield await self._read(chats.held_for, *self._who)
        yield await self._each(
            self._viewer_of("").guarded, await self._read(group_messages.exported, self._who.stored)
        )

    async def _keys(self) -> AsyncIterator[list[Json]]:
        tenant, user = self._who
        yield await self._read(lambda tx: [key.to_json() for key in keys.of_user(tx, tenant, user)])

    async def _audit(self) -> AsyncIterator[list[Json]]:
        after = 0
        while rows := await self._read(_audit_rows, self._who, after):
            after = rows[-1]["id"]
            yield rows

    async def _files(self, workspace: Iterator[Json]) -> AsyncIterator[list[Json]]:
        while file := await heavy.run(self._who, lambda: next(workspace, None)):
            yield [file]


def _in_pages(ids: list[str]) -> Iterator[list[str]]:
    return (ids[start : start + _PAGE_OF_TEXTS] for start in range(0, len(ids), _PAGE_OF_TEXTS))


def _only(record: Any, *names: str) -> Json:
    whole = record.to_json()
    return {name: whole[name] for name in names}


def _refs(tx: Transaction, who: Person, after: int) -> list[RunRef]:
    sql = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE threads.{THEIRS} AND runs.n > ? ORDER BY runs.n"
    return [ref(row) for row in tx.execute(f"{sql} LIMIT ?", (*who.stored, after, _PAGE))]


def _read(
    tx: Transaction, who: Person, run: RunRef
) -> tuple[list[Entry], list[Any], list[Steering], tuple[Feedback, ...]]:
    still_theirs = f"SELECT 1 FROM {WITH_THREADS} WHERE threads.{THEIRS} AND runs.n = ?"
    if not tx.execute(still_theirs, (*who.stored, run.n)):
        return [], [], [], ()
    files = tx.execute("SELECT id, label, data FROM files WHERE run = ? ORDER BY id", (run.n,))
    entries = journal.read(tx, run)
    # A sub-agent's files are stored with its own run, which a user is not shown.
    passed_up = (
        one for entry in entries if isinstance(entry, LegFinished) and entry.child for one in entry.outputs
    )
    for one in passed_up:
        files += tx.execute("SELECT id, label, data FROM files WHERE id = ?", (one["id"],))
    return entries, files, [one.as_steering for one in mailbox.unread(tx, run)], feedback.of(tx, run)


def _run(
    run: RunRef,
    entries: list[Entry],
    files: list[Any],
    unread: list[Steering],
    rated: tuple[Feedback, ...],
    viewer: Viewer,
) -> Json:
    state = RunState.fold(run.identity, entries)
    state.feedback = rated
    state.unread, later = unread, [file for one in unread for file in one.files]
    attached = {file["id"]: file for file in (*state.files, *later, *state.outputs)}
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


def _thread_rows(tx: Transaction, who: Person, after: int) -> list[Any]:
    return tx.execute(
        "SELECT n, agent, name, body FROM threads LEFT JOIN journal ON run = summary_run "
        f"AND seq = summary_seq WHERE threads.{THEIRS} AND n > ? AND NOT {IS_APART} ORDER BY n LIMIT ?",
        (*who.stored, after, _PAGE),
    )


def _approval_ids(tx: Transaction, who: Person) -> list[str]:
    sql = f"SELECT waits.id FROM {WITH_ROOTS} WHERE threads.{THEIRS} AND kind = 'approval'"
    return [id for (id,) in tx.execute(f"{sql} ORDER BY waits.n", who.stored)]


def _approvals(tx: Transaction, ids: list[str]) -> list[Any]:
    """One that has been removed since it was listed is left out."""
    return [one for id in ids for one in approvals.search(tx, approvals.WaitFilter(id), 1)]


def _audit_rows(tx: Transaction, who: Person, after: int) -> list[Json]:
    rows = audit.search(tx, audit.AuditFilter(who.tenant, user=who.user), after, _PAGE)
    rows += audit.search(tx, audit.AuditFilter(who.tenant, by=who.user), after, _PAGE)
    return sorted({row["id"]: row for row in rows}.values(), key=lambda row: row["id"])[:_PAGE]


def _failed_firings(tx: Transaction, who: Person) -> list[Any]:
    theirs = f"""{THEIRS} AND "user" <> ''"""  # With the condition of its index.
    sql = f"SELECT tenant, source, key FROM firings WHERE {theirs} AND error IS NOT NULL ORDER BY at"
    return tx.execute(sql, who.stored)


def _firing(tx: Transaction, key: Any, viewer: Viewer) -> list[Json]:
    """A user is not shown another system's payload."""
    sql = "SELECT source, error, body FROM firings WHERE (tenant, source, key) = (?, ?, ?)"
    return [
        {"source": source, "error": None, "text": None}
        if viewer.role == "user"
        else {"source": source, "error": unescape(error), "text": body and unpack(body)}
        for source, error, body in tx.execute(f"{sql} AND error IS NOT NULL", key)
    ]


def _inbox_row(tx: Transaction, id: int) -> list[Json]:
    sql = "SELECT error, input FROM inbox_bytes WHERE id = ? AND input IS NOT NULL"
    return [
        {
            "source": "inbox",
            "error": error and unescape(error.decode("utf-8", "replace")),
            "text": text.decode("utf-8", "replace"),
        }
        for error, text in tx.execute(sql, (id,))
    ]
