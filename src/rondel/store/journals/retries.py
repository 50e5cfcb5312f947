"""Storing a retry: a new run, on the same thread, of one that ended without an answer."""

import time

from rondel.common.errors import Conflict
from rondel.common.ids import new_id
from rondel.core.journal import Entry
from rondel.core.state import Retry, RunState
from rondel.store.journals import files, journal, runs
from rondel.store.journals.runs import Submitted, Where
from rondel.store.transaction import Transaction


def submit(tx: Transaction, where: Where) -> Submitted:
    """A run has one retry, however often it is asked for."""
    run = runs.find(tx, where)
    entries = journal.read(tx, run)
    then = RunState.fold(run.identity, entries)
    check(then)
    [(turn,)] = tx.execute("SELECT turn FROM runs WHERE n = ?", (run.n,))
    id = run.identity.id
    chain = then.retry or Retry(id, id, id, [])
    retry = Retry(
        of=id,
        first=chain.first,
        source=id if then.passes else chain.source,
        turns=[*chain.turns, *([] if turn is None else [turn])],
    )
    data = {
        "retry": retry._asdict(),
        "trigger": then.trigger,
        # The replies that it takes over may have been swayed by text that it will not see again.
        "flags": [flag for flag in then.flags if flag == "injection"],
    }
    # A file belongs to one run, so the retry has copies.
    new_ids = {label["id"]: new_id("file") for label in then.files}
    attached = files.read(tx, run, list(new_ids)) if new_ids else {}
    body = {
        "input": then.input,
        "history": then.given_history,
        "context": then.context,
        "files": [label | {"id": new_ids[label["id"]]} for label in then.files],
    }
    queued = Entry(
        1,
        "run.queued",
        time.time(),
        {name: value for name, value in data.items() if value},
        {name: value for name, value in body.items() if value or name == "input"},
    )
    who = run.identity._replace(id=new_id("run"))
    return runs.submit(tx, who, queued, None, attached={new_ids[old]: one for old, one in attached.items()})


def check(then: RunState) -> None:
    id = then.identity.id
    if then.parent:
        raise Conflict(f"{id} is a sub-agent's run. Try the run that it works for again, {then.parent}.")
    if then.fork:
        raise Conflict(f"{id} is a fork, and cannot be tried again. Fork {then.fork.of} once more.")
    if then.status not in ("failed", "stopped", "cancelled"):
        raise Conflict(
            f"Only a failed, stopped or cancelled run can be tried again, and {id} is {then.status}."
        )
    if then.input is None:
        raise Conflict(f"The run {id} cannot be tried again: erasure or retention has removed its text.")
