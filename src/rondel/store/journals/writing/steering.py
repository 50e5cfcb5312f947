"""Steering a run by its id, and what becomes of a message that its run does not take."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rondel.common.errors import Conflict, NotFound
from rondel.common.ids import new_id
from rondel.core.entries import RunQueued
from rondel.core.files import File
from rondel.core.run import Joined
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Where
from rondel.store.journals.waiting import waits
from rondel.store.journals.writing import mailbox, queue, submitting
from rondel.store.journals.writing.submitting import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work.setups import stamp_of


def steer(
    tx: Transaction, where: Where, queued: RunQueued, key: str | None, attached: Mapping[str, File]
) -> Submitted:
    """If the message becomes a turn, that has the context and the choices of the run that it was for."""
    run = runs.find(tx, where)
    id, first = run.identity.id, journal.read_first(tx, run)
    if first.input is None:  # It was erased.
        raise NotFound(f"There is no run {id!r}.")
    if first.parent:
        raise Conflict(f"{id} is a sub-agent's run. Steer the run that it works for, {first.parent}.")
    if first.fork:
        raise Conflict(f"{id} is a fork, and takes no messages.")
    if waits.is_workflow(tx, run):
        raise not_steerable(id)
    queued = replace(queued, context=first.context, caps=first.caps, model=first.model, steers=first.steers)
    queued.by_user, queued.was_steering = queued.by_user or first.by_user, True
    who = run.identity._replace(id=new_id("run"))
    return submitting.submit(tx, who, queued, key, attached=attached, stamp=stamp_of(tx, run), steer=run)


def not_steerable(id: str) -> Conflict:
    return Conflict(f"{id} is a workflow's run, which has no model to steer. Its code can call flow.ask.")


def pass_over(tx: Transaction, run: RunRef, epoch: int, id: str) -> None:
    """For a message that the input guard refuses. As a turn of its own, its sender is told why."""
    queue.lock(tx, run)
    journal.fence(tx, run, epoch)
    as_turns(tx, run, mailbox.remove(tx, run, [id], and_unread=False))


def as_turns(tx: Transaction, run: RunRef, messages: Sequence[mailbox.Mail]) -> None:
    for message in messages:
        labels, attached = files.copies(tx, run, message.queued.files)
        who, queued = run.identity._replace(id=message.id), replace(message.queued, files=labels)
        turn = submitting.submit(
            tx, who, queued, None, attached=attached, stamp=stamp_of(tx, run), late=True
        ).run
        if message.key_hash:
            tx.execute("UPDATE runs SET key_hash = ? WHERE n = ?", (message.key_hash, turn.n))


def own_turn(tx: Transaction, joined: Joined) -> RunRef | None:
    """The run that a message has become, if it has become one."""
    try:
        return runs.find(tx, Where(joined.message))
    except NotFound:
        return None


def place_of(tx: Transaction, run: RunRef, joined: Joined) -> tuple[RunRef, int] | None:
    """The run that answers a message, and the last of its events that comes before that. None until known."""
    last, status = journal.progress(tx, [run.identity.id]).get(run.identity.id, (0, "gone"))
    if not (message := mailbox.with_id(tx, joined.message)):
        return (turn, 0) if (turn := own_turn(tx, joined)) else (run, 0)
    if status not in ("queued", "running"):
        return run, min(message.after, last - 1)
    sql = "SELECT 1 FROM journal WHERE run = ? AND seq > ? AND type = 'model.requested' LIMIT 1"
    is_sent = message.kind == "answer" or (not message.unread and tx.execute(sql, (run.n, message.after)))
    return (run, message.after) if is_sent else None
