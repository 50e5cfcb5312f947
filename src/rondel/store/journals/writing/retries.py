"""A retry: a new run, on the same thread, of one that ended without an answer."""

import time
from dataclasses import replace

from rondel.common.errors import Conflict
from rondel.common.ids import new_id
from rondel.core import places
from rondel.core.entries import Identity, Json, RetryOf, RunQueued
from rondel.core.files import File
from rondel.core.state import RunState
from rondel.core.withheld import ANSWER
from rondel.store.journals import files, journal, runs
from rondel.store.journals.runs import Where
from rondel.store.journals.threads import withheld
from rondel.store.journals.writing import submitting
from rondel.store.transaction import Transaction


def prepare(tx: Transaction, where: Where) -> tuple[Identity, RunQueued, dict[str, File]]:
    """The retry's identity, first entry and files. However often it is submitted, a run has one retry."""
    run = runs.find(tx, where)
    entries = journal.read(tx, run)
    then = RunState.fold(run.identity, entries)
    check(then)
    [(turn,)] = tx.execute("SELECT turn FROM runs WHERE n = ?", (run.n,))
    id = run.identity.id
    chain = then.retry or RetryOf(id, id, id, [])
    retry = RetryOf(
        of=id,
        first=chain.first,
        source=id if then.passes or then.legs else chain.source,
        turns=[*chain.turns, *([] if turn is None else [turn])],
    )
    if any(withheld.of_run(tx, run.identity._replace(id=one)) >= ANSWER for one in {id, retry.source}):
        raise Conflict(
            f"The run {id} cannot be tried again: it holds something that has since been forgotten or "
            "corrected. Send a new message."
        )
    labels, attached = files.copies(tx, run, then.files)
    queued = replace(
        then.queued_again(time.time(), labels),
        retry=retry,
        trigger=then.trigger,
        is_check=then.is_check,
        was_steering=then.was_steering,
        risky_calls=_risks_in_steps(then),
        batch=then.batch,
        # The replies that it takes over may have been swayed by text that it will not see again.
        flags=[flag for flag in then.flags if flag == "injection"],
        untrusted=then.untrusted,
        sent_chars=then.sent_chars,
    )
    return run.identity._replace(id=new_id("run")), queued, attached


def _risks_in_steps(then: RunState) -> Json:
    """A workflow's retry leaves out the steps that it does again, so it is told what they may have done."""
    if not then.is_workflow:
        return {}
    places.to_do_again(then)
    return {"calls_in_doubt": sorted(then.risky_calls.calls_in_doubt)}


def submit(tx: Transaction, where: Where) -> submitting.Submitted:
    who, queued, attached = prepare(tx, where)
    return submitting.submit(tx, who, queued, None, attached=attached)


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
