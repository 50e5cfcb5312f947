"""The outbox's rows. Each has a job, and goes when that job is deleted."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.errors import NotFound
from rondel.common.ids import new_id
from rondel.settings.delivery import Delivery, DeliveryStatus, Occasion, Target, Webhook
from rondel.store.access import audit
from rondel.store.conditions import below, equal, joined
from rondel.store.journals.journal import Fenced, RunRef
from rondel.store.transaction import Transaction, escape, unescape, unpack
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

KIND = "delivery"

_JOINED = "deliveries JOIN jobs ON jobs.n = deliveries.job JOIN runs ON runs.n = deliveries.run"
_COLUMNS = (
    'deliveries.id, runs.id, runs.agent, deliveries.tenant, deliveries."user", approval, label, '
    "jobs.status, failures, jobs.error, jobs.created_at, jobs.due_at"
)
_STATUS = "CASE jobs.status WHEN 'failed' THEN 'failed' ELSE 'pending' END"


class DeliveryFilter(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    status: DeliveryStatus | None = None


_WHERE_COLUMNS = ("deliveries.id", "deliveries.tenant", 'deliveries."user"', "runs.id", _STATUS)


class Address(NamedTuple):
    target: str
    label: str
    event: Occasion


def fan_out(tx: Transaction, announce: Job, targets: Sequence[Target], body: bytes | None) -> None:
    """Turns an announcement into one delivery for each target."""
    jobs.finish(tx, announce)
    run = announce.run
    # After a crash, a parent may repeat its sub-agent's request.
    known = tx.execute(
        "SELECT target FROM deliveries WHERE run = ? AND approval = ?", (run.n, announce.subject)
    )
    for target in (one for one in targets if (one.key,) not in known):
        sent = body if isinstance(target, Webhook) else None
        add(tx, run, KIND, announce.subject, target.key, target.label, body=sent)


def add(
    tx: Transaction,
    run: RunRef,
    kind: str,
    wait: str,
    target: str,
    label: str,
    *,
    body: bytes | None = None,
    lock: str | None = None,
) -> None:
    """With a job of this kind. Without a `wait`, it is of the run's end."""
    id, who = new_id("dlv"), run.identity
    jobs.add(tx, run, kind, subject=id, lock=lock)
    [(job,)] = tx.execute("SELECT n FROM jobs WHERE run = ? AND subject = ?", (run.n, id))
    tx.execute(
        'INSERT INTO deliveries (id, tenant, "user", run, job, approval, target, label, body) '
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (id, escape(who.tenant), escape(who.user or ""), run.n, job, wait, target, escape(label), body),
    )


def awaited(tx: Transaction, job: Job) -> str:
    """The id of the wait that it tells of, if any."""
    return str(_row(tx, job, "approval")[0])


def address(tx: Transaction, job: Job) -> Address:
    target, label, approval = _row(tx, job, "target, label, approval")
    return Address(target, unescape(label), _event(approval))


def body(tx: Transaction, job: Job) -> bytes:
    return bytes(_row(tx, job, "body")[0])


def _row(tx: Transaction, job: Job, columns: str) -> Any:
    """Nothing is sent of a delivery that was erased, or that another worker has taken over."""
    rows = tx.execute(
        f"SELECT {columns} FROM deliveries JOIN jobs ON jobs.n = job WHERE job = ? AND epoch = ?",
        (job.n, job.epoch),
    )
    if not rows:
        raise Fenced(job.run.identity.id)
    return rows[0]


def put_off(tx: Transaction, job: Job, target: str, seconds: float) -> None:
    """This delivery and all that are due for its target. It counts as no failure."""
    jobs.retry(tx, job, seconds)
    tx.execute(
        "UPDATE jobs SET due_at = ?, set_at = ? WHERE kind = ? AND due_at <= ? AND status = 'queued' "
        "AND EXISTS (SELECT 1 FROM deliveries WHERE job = jobs.n AND target = ?)",
        (tx.now() + seconds, tx.now(), KIND, tx.now(), target),
    )


def _tests(where: DeliveryFilter, before: str | None = None) -> tuple[str, list[str]]:
    return joined(equal(dict(zip(_WHERE_COLUMNS, where, strict=True))) | below("deliveries.id", before))


def count(tx: Transaction, where: DeliveryFilter) -> int:
    tests, values = _tests(where)
    return int(tx.execute(f"SELECT count(*) FROM {_JOINED} WHERE {tests}", values)[0][0])


def search(tx: Transaction, where: DeliveryFilter, limit: int, before: str | None = None) -> list[Delivery]:
    """Newest first. `before` still works once that delivery has arrived and is gone."""
    tests, values = _tests(where, before)
    rows = tx.execute(
        f"SELECT {_COLUMNS} FROM {_JOINED} WHERE {tests} ORDER BY deliveries.id DESC LIMIT ?",
        (*values, limit),
    )
    return [_delivery(row) for row in rows]


def get(tx: Transaction, where: DeliveryFilter) -> Delivery:
    if where.id is not None and (found := search(tx, where, 1)):
        return found[0]
    raise NotFound(f"There is no delivery {where.id!r}. One that has arrived is not kept.")


def resend(tx: Transaction, where: DeliveryFilter, by: str | None = None) -> Delivery:
    """Makes it due now, with all its tries ahead of it. One that is being sent is left to that."""
    job = "(SELECT job FROM deliveries WHERE id = ?)"
    tx.lock(f"SELECT 1 FROM jobs WHERE n = {job}", (escape(where.id or ""),))
    one = get(tx, where)
    if tx.execute(
        f"UPDATE jobs SET status = 'queued', due_at = ?, set_at = ?, failures = 0 WHERE n = {job} "
        "AND status <> 'running' RETURNING n",
        (tx.now(), tx.now(), one.id),
    ):
        details = {"delivery": one.id}
        audit.record(
            tx, "delivery.resent", tenant=one.tenant, user=one.user, by=by, run_id=one.run_id, details=details
        )
    return get(tx, DeliveryFilter(one.id))


def resend_each(tx: Transaction, ids: Sequence[str], by: str) -> list[Delivery]:
    """One that has arrived since it was listed is left out."""
    due = []
    for id in ids:
        with contextlib.suppress(NotFound):
            due.append(resend(tx, DeliveryFilter(id), by))
    return due


def erase(tx: Transaction, runs: Sequence[int]) -> None:
    """Drops all that these runs have still to send. A worker that holds one of them is fenced."""
    tx.execute_many(
        "DELETE FROM jobs WHERE run = ? AND kind IN ('announce', ?)", [(run, KIND) for run in runs]
    )


def _event(approval: str) -> Occasion:
    if approval.startswith("wait_"):  # A question or a sign-in.
        return "run.waiting"
    return "approval.requested" if approval else "run.ended"


def _delivery(row: Sequence[Any]) -> Delivery:
    id, run_id, agent, tenant, user, approval, label, status, failures, error, created_at, due_at = row
    return Delivery(
        id=id,
        run_id=run_id,
        agent=agent,
        tenant=unescape(tenant),
        user=unescape(user) or None,
        event=_event(approval),
        approval_id=approval or None,
        target=unescape(label),
        status="failed" if status == "failed" else "pending",
        failures=failures,
        error=error and unpack(error),
        created_at=created_at,
        next_try_at=due_at if status == "queued" else None,
    )
