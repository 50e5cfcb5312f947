"""Who holds which run. A claim raises the run's epoch, and every later write must name it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from rondel.core.entries import Identity, RunQueued, RunReleased
from rondel.core.files import File
from rondel.core.state import RunState
from rondel.store import signals
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.waiting import paused_agents
from rondel.store.journals.writing import submitting
from rondel.store.transaction import Transaction, escape, marks, unescape
from rondel.store.work.fairness import Fairness, Line, Share

log = logging.getLogger("rondel")

_UNREADABLE_SECONDS = 60
CLAIM_COLUMNS = f"epoch, unfinished, first_turn, next_turn, stamp, {paused_agents.covers('runs')}"
_TO_CLAIM = f"SELECT {REF_COLUMNS}, {CLAIM_COLUMNS} FROM {WITH_THREADS}"


class Scope(NamedTuple):
    """The runs that a worker may take."""

    agents: Sequence[str]
    threads: Sequence[int] | None = None
    left: Sequence[tuple[str, str]] = ()  # The tenants and stamps whose settings it does not have.
    skipped: Sequence[int] = ()  # The runs that need a model or an agent that it does not have.

    def heads(self, status: str) -> tuple[str, tuple[Any, ...]]:
        test, values = self._heads(status)
        if status != "queued":
            return test, values
        known, pairs = self.known()
        others = f" AND runs.n NOT IN ({marks(self.skipped)})" if self.skipped else ""
        return test + known + others, (*values, *pairs, *self.skipped)

    def known(self) -> tuple[str, Sequence[str]]:
        """SQL to append to a test of `runs`, which leaves out those whose settings this worker lacks."""
        pairs = [f"{stamp}/{escape(tenant)}" for tenant, stamp in self.left]
        return f" AND runs.stamp || '/' || runs.tenant NOT IN ({marks(pairs)})" if pairs else "", pairs

    def _heads(self, status: str) -> tuple[str, tuple[Any, ...]]:
        of_agents = f"runs.agent IN ({marks(self.agents)})"
        if self.threads is None:
            return f"head = 1 AND status = '{status}' AND {of_agents}", tuple(self.agents)
        # The empty text keeps a planner from the indexes by status, which hold every other thread's head too.
        test = f"head = 1 AND status || '' = '{status}' AND {of_agents}"
        threads = self.threads or [0]
        return f"{test} AND thread IN ({marks(threads)})", (*self.agents, *threads)


class Hold(NamedTuple):
    n: int
    epoch: int


class Claim(NamedTuple):
    run: RunRef
    epoch: int
    state: RunState
    turns: range  # The thread's history as it stands.
    crowded: bool = False  # Other runs of the thread have not ended, and some may be waiting.
    stamp: str | None = None  # None if this worker has only just accepted the run.
    is_paused: bool = False  # Its agent is, so it is to be parked and not driven.


class Suspicion(IntEnum):
    """How likely it is that a queued run killed its last worker. `claim` passes over every suspect."""

    NONE = 0
    SOME = 1  # It was in a tool, which will be called again.
    STRONG = 2  # More than one worker has died at this step.

    @classmethod
    def of(cls, state: RunState) -> "Suspicion":
        if state.crashes > 1:
            return cls.STRONG
        repeats = any(leg.child or leg.effect in ("read", "idempotent") for leg in state.open_legs)
        return cls.SOME if state.crashes and repeats else cls.NONE


FreeSlots = Callable[[str, str, int | None, Sequence[Claim]], int]
"""How many more runs of an agent, a tenant and a person may be claimed, after these. None is any person."""

_TAKE = (
    "UPDATE runs SET status = 'running', epoch = epoch + 1, renewed_at = ?, lease_until = ?, lapsed = 0, "
    "suspect = 0, held = 0, left_because = NULL, worker = ? WHERE n = ?"
)
# A gap that is negative, or longer than the lease, is a step of the clock or a freeze, and no work.
_HELD = "held + CASE WHEN ? BETWEEN renewed_at AND {} THEN ? - renewed_at ELSE 0 END"


def claim(
    tx: Transaction,
    scope: Scope,
    most: int,
    lease: float,
    *,
    fairness: Fairness | None = None,
    among_people: Fairness | None = None,
    free_slots: FreeSlots | None = None,
) -> list[Claim]:
    """Looks only at the heads of threads, and only at each person's first, however long the backlogs are."""
    claims: list[Claim] = []
    people = among_people or Fairness("person")
    lines = {agent: _line(scope._replace(agents=[agent])) for agent in scope.agents}

    def tenants_turn(turn: Share) -> int:
        agent, tenant, (_, test, values) = turn.line, turn.owner, lines[turn.line]
        line = Line("runs", f"{test} AND runs.tenant = ?", (*values, tenant))

        def within_capacity(most: int, person: int | None) -> int:
            return min(most, free_slots(agent, unescape(tenant), person, claims)) if free_slots else most

        def persons_turn(own: Share) -> int:
            if (most := within_capacity(own.most, own.owner)) <= 0:
                return 0
            theirs, more = own._replace(most=most).select("runs", tx.now())
            rows = tx.lock(f"{_TO_CLAIM} WHERE {line.test} AND {theirs}", (*line.values, *more), wait=False)
            claims.extend(take(tx, rows, lease))
            return len(rows)

        return people.serve(tx, {f"{agent} {tenant}": line}, within_capacity(turn.most, None), persons_turn)

    (fairness or Fairness()).serve(tx, lines, most, tenants_turn)
    return claims


def _line(scope: Scope) -> Line:
    test, values = scope.heads("queued")
    return Line("runs", f"{test} AND suspect = 0", values)


def suspects(tx: Transaction, scope: Scope) -> list[tuple[int, Suspicion]]:
    """The numbers of those that wait, oldest first."""
    # The other tests are made here, because in SQL they would lead a planner to the whole queue's index.
    rows = tx.execute(
        "SELECT n, suspect, agent, thread, status, head, due_at, tenant, stamp FROM runs WHERE suspect > 0"
    )
    return [
        (n, Suspicion(suspicion))
        for n, suspicion, agent, thread, status, head, due_at, tenant, stamp in sorted(rows)
        if status == "queued" and head and due_at <= tx.now() and agent in scope.agents
        if scope.threads is None or thread in scope.threads
        if (unescape(tenant), stamp) not in scope.left and n not in scope.skipped
    ]


def claim_suspects(tx: Transaction, numbers: Sequence[int], lease: float) -> list[Claim]:
    """Those that no other worker has taken since they were listed."""
    sql = f"{_TO_CLAIM} WHERE runs.n = ? AND status = 'queued' AND head = 1"
    return take(tx, [row for n in numbers for row in tx.lock(sql, (n,), wait=False)], lease)


def take(tx: Transaction, locked: Sequence[Any], lease: float, worker: str | None = None) -> list[Claim]:
    now, claims = tx.now(), []
    for *row, epoch, unfinished, first_turn, next_turn, stamp, is_paused in locked:
        run = ref(row)
        rows = journal.rows(tx, run)
        try:
            state = RunState.fold(run.identity, (journal.entry(*one) for one in rows))
        except Exception as error:  # It must not stand in the way of all others.
            log.error("The journal of %s makes no sense (%s).", run.identity.id, type(error).__name__)
            tx.execute("UPDATE runs SET due_at = ? WHERE n = ?", (now + _UNREADABLE_SECONDS, run.n))
        else:
            tx.execute(_TAKE, (now, now + lease, worker, run.n))
            turns = range(first_turn, next_turn)
            claims.append(Claim(run, epoch + 1, state, turns, unfinished > 1, stamp, bool(is_paused)))
    return claims


def next_due(tx: Transaction, scope: Scope, after: float) -> float | None:
    """When the next run falls due. Even one with no delay may lie ahead, by another clock than this one."""
    times = []
    for agent in scope.agents:
        test, values = scope._replace(agents=[agent]).heads("queued")
        times += tx.execute(
            f"SELECT due_at FROM runs WHERE {test} AND due_at > ? ORDER BY due_at LIMIT 1", (*values, after)
        )
    return float(min(times)[0]) if times else None


def child_claim(
    tx: Transaction,
    parent: RunRef,
    epoch: int,
    who: Identity,
    queued: RunQueued,
    attached: Mapping[str, File],
) -> Claim:
    """A sub-agent's run, new or as it was left, under its parent's claim."""
    journal.fence(tx, parent, epoch)
    run = (
        runs.child(tx, parent, who.id)
        or submitting.submit(tx, who, queued, None, parent.top, attached=attached).run
    )
    tx.execute("UPDATE runs SET status = 'running' WHERE n = ? AND status = 'waiting'", (run.n,))
    return Claim(run, epoch, journal.fold(tx, run), range(0))


def renew(tx: Transaction, holds: Sequence[Hold], lease: float) -> set[Hold]:
    """Gives the holds that were not renewed. It waits for no row, so a locked one cannot cost all leases."""
    now = tx.now()
    free = _kept(holds, lambda sql, numbers: tx.lock(sql, numbers, wait=False))
    tx.execute_many(
        f"UPDATE runs SET held = {_HELD.format('renewed_at + ?')}, renewed_at = ?, lease_until = ?, "
        "lapsed = 0 WHERE n = ?",
        [(now, lease, now, now, now + lease, hold.n) for hold in free],
    )
    return set(holds) - free


def lost(tx: Transaction, holds: Sequence[Hold]) -> set[Hold]:
    """Those of the holds whose runs were cancelled or taken over."""
    return set(holds) - _kept(holds, tx.execute)


def _kept(holds: Sequence[Hold], select: Callable[[str, list[int]], list[Any]]) -> set[Hold]:
    numbers = [hold.n for hold in holds]
    sql = f"SELECT n, epoch FROM runs WHERE n IN ({marks(numbers)}) AND status = 'running'"
    return {Hold(*row) for row in select(sql, numbers)}.intersection(holds) if holds else set()


def release(tx: Transaction, run: RunRef, epoch: int) -> None:
    """Hands a run on. It keeps its place at the head of its thread."""
    journal.fence(tx, run, epoch)
    requeue(tx, run, None)


def put_back(tx: Transaction, run: RunRef, epoch: int, why: str | None) -> None:
    """Undoes a claim under which nothing was written, so the run is as it was before."""
    journal.fence(tx, run, epoch)
    tx.execute(
        "UPDATE runs SET status = 'queued', epoch = epoch - 1, lease_until = NULL, suspect = ?, "
        "left_because = ? WHERE n = ?",
        (int(_suspicion(tx, run)), why and escape(why), run.n),
    )
    signals.look(tx)


def hold(tx: Transaction, run: RunRef, epoch: int, why: str) -> None:
    """Hands on a run that this worker's code does not fit, and notes why."""
    release(tx, run, epoch)
    tx.execute("UPDATE runs SET left_because = ? WHERE n = ?", (escape(why), run.n))
    signals.look(tx)


def park(tx: Transaction, claim: Claim, agent: str, *, was_driven: bool) -> None:
    """Leaves a run that has met a paused agent. If that has been resumed since, the run is just queued."""
    run = claim.run
    is_paused = paused_agents.is_still_paused(tx, agent, run.identity.tenant)
    if was_driven:
        journal.fence(tx, run, claim.epoch)
        requeue(tx, run, None, for_a_pause=is_paused)
    else:
        put_back(tx, run, claim.epoch, None)
    if is_paused:
        paused_agents.park(tx, agent, [(run.n, run.identity.id)])


def take_back(tx: Transaction, scope: Scope, grace: float) -> bool:
    """Queues the runs of dead workers again, and says whether there were any.

    A process that stalls with the write lock stops everyone's renewals. So a lease that has run out is
    first only marked, which proves that the lock is free, and its holder has `grace` seconds to renew it.
    """
    now = tx.now()
    test, values = scope.heads("running")
    expired = tx.lock(
        f"SELECT {REF_COLUMNS}, lapsed, renewed_at FROM {WITH_THREADS} WHERE {test} AND lease_until < ?",
        (*values, now),
        wait=False,  # A frozen worker may hold the row, and this one has its own leases to renew.
    )
    for *row, lapsed, renewed_at in expired:
        run = ref(row)
        if lapsed:
            requeue(tx, run, max(renewed_at, journal.last_at(tx, run)))
        else:
            tx.execute("UPDATE runs SET lapsed = 1, lease_until = ? WHERE n = ?", (now + grace, run.n))
    return any(row[-2] for row in expired)


def requeue(tx: Transaction, run: RunRef, last_seen: float | None, *, for_a_pause: bool = False) -> None:
    sql = f"SELECT held, {_HELD.format('lease_until')} FROM runs WHERE n = ?"
    [(until_renewed, until_now)] = tx.execute(sql, (tx.now(), tx.now(), run.n))
    held = round(until_now if last_seen is None else until_renewed, 3)
    journal.add(tx, run, RunReleased(held=held, last_seen=last_seen, for_a_pause=for_a_pause))
    tx.execute(
        "UPDATE runs SET status = 'queued', lease_until = NULL, suspect = ? WHERE n = ?",
        (int(_suspicion(tx, run)), run.n),
    )
    signals.changed(tx, run.identity.id)


def _suspicion(tx: Transaction, run: RunRef) -> Suspicion:
    rows = journal.rows(tx, run)
    try:
        return Suspicion.of(RunState.fold(run.identity, (journal.entry(*one) for one in rows)))
    except Exception:  # The next claim reports a journal that makes no sense.
        return Suspicion.NONE


def idle(tx: Transaction, scope: Scope) -> bool:
    """Nothing is due, or held under any lease."""
    each = [scope._replace(agents=[agent]) for agent in scope.agents]
    for test, values in (one.heads(status) for one in each for status in ("queued", "running")):
        first = tx.execute(f"SELECT due_at FROM runs WHERE {test} ORDER BY due_at LIMIT 1", values)
        if first and first[0][0] <= tx.now():
            return False
    return True
