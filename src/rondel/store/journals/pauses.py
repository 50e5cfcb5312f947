"""Questions, sign-ins and results from elsewhere: the waits that a tool has asked for."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict, NotFound
from rondel.core.entries import Identity, LegPaused, PauseKind, PauseStatus
from rondel.store import audit
from rondel.store.journals import journal, queue, waits
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import FORK_MARK, REF_COLUMNS, ref
from rondel.store.transaction import Transaction, escape, marks


class Which(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    kind: PauseKind | None = None
    forks: bool = True  # Whether those of forks are found too.
    agents: Sequence[str] | None = None  # Only those that these agents' runs wait for.


class Found(NamedTuple):
    root: RunRef
    agent: str  # The one whose tool asked, which may be a sub-agent.
    pause: LegPaused
    status: str

    @property
    def who(self) -> Identity:
        return self.root.identity


_WHERE_COLUMNS = ("waits.id", "threads.tenant", '"user"', "runs.id", "kind")


def get(tx: Transaction, which: Which) -> Found:
    """Whether it is open or not."""
    if which.id is not None and (found := _search(tx, which, {}, 1)):
        return found[0]
    raise NotFound(f"There is no question or sign-in {which.id!r}.")


def still_open(tx: Transaction, which: Which, limit: int, before: str | None = None) -> list[Found]:
    """Newest first."""
    tests: dict[str, Any] = {"waits.status = 'open' AND deadline > ?": tx.now()}
    if before is not None:
        tests["waits.n < (SELECT n FROM waits WHERE id = ?)"] = escape(before)
    return _search(tx, which, tests, limit)


def check_open(found: Found) -> None:
    if found.status != "open":
        how = "closed, because its run ended" if found.status == "closed" else found.status
        raise Conflict(f"{found.pause.wait} is already {how}.")


def resolve(tx: Transaction, which: Which, status: PauseStatus, answer: Any, by: str | None) -> None:
    queue.lock(tx, get(tx, which).root)
    check_open(found := get(tx, which))
    who, pause = found.who, found.pause
    waits.resolve(tx, found.root, pause.wait, status, {"answer": answer, "by": by})
    details = {"wait": pause.wait, "tool": pause.tool}
    audit.record(
        tx, f"{pause.kind}.{status}", tenant=who.tenant, user=who.user, by=by, run_id=who.id, details=details
    )


def _search(tx: Transaction, which: Which, tests: dict[str, Any], limit: int) -> list[Found]:
    named = zip(_WHERE_COLUMNS, which[:-2], strict=True)
    tests = tests | {f"{column} = ?": escape(value) for column, value in named if value is not None}
    tests["journal.type = ?"] = LegPaused.type
    if not which.forks:
        tests["(SELECT data FROM journal WHERE run = waits.root AND seq = 1) NOT LIKE ?"] = FORK_MARK
    of_agents = "TRUE" if which.agents is None else f"threads.agent IN ({marks(which.agents) or 'NULL'})"
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, (SELECT agent FROM runs AS asking WHERE asking.n = waits.run), "
        "waits.status, deadline, journal.seq, at, data, body "
        "FROM waits JOIN runs ON runs.n = waits.root JOIN threads ON threads.n = runs.thread "
        "JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        f"WHERE {' AND '.join([*tests, of_agents])} ORDER BY waits.n DESC LIMIT ?",
        (*tests.values(), *(which.agents or ()), limit),
    )
    found, now = [], tx.now()
    for *run, agent, status, deadline, seq, at, data, body in rows:
        pause = journal.entry(seq, LegPaused.type, at, data, body)
        assert isinstance(pause, LegPaused)
        # It expires on time even if no worker is there to mark it.
        found.append(
            Found(ref(run), agent, pause, "expired" if status == "open" and deadline <= now else status)
        )
    return found


def declined_on(tx: Transaction, thread: int) -> set[str]:
    """The servers that its person would not sign in to, when asked before a run of this thread."""
    rows = tx.execute(
        "SELECT data FROM runs JOIN waits ON waits.root = runs.n "
        "JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        "WHERE thread = ? AND kind = 'sign_in' AND waits.status = 'declined'",
        (thread,),
    )
    return {json.loads(data)["tool"] for (data,) in rows}
