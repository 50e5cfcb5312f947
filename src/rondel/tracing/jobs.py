"""The jobs that send a run's spans: one at its commit, and one for the model calls that follow it."""

import asyncio
import functools
from typing import TYPE_CHECKING

from rondel.core.entries import LegStarted, RunHandedOff, RunStarted, StepAsked, ToolsLoaded
from rondel.deployment.resources import Deployment
from rondel.learning import jobs as learning
from rondel.scheduler.jobs import JobKind
from rondel.settings.otel import Otel
from rondel.store.database import Database
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job
from rondel.trace.views import Viewer

if TYPE_CHECKING:
    from rondel.tracing.spans import Recorded

_WAITS = (1, 10, 60, 600, 3600)
_POLL_SECONDS = 0.1
_LATER_SECONDS = 5


async def _trace(db: Database, job: Job, deployment: Deployment) -> None:
    """A job's subject is the last entry whose spans have been sent."""
    if deployment.otel is None:  # It was switched off meanwhile.
        return await db.write(jobs.finish, job)
    # Asked before the journal is read, so that nothing can be written between the two unnoticed.
    more = await db.read(jobs.at_work, job.run, learning.KINDS)
    run = await db.read(_recorded, job.run, deployment)
    # A receiver that hangs must not take up the threads that the rest of the runtime shares.
    sampled = await deployment.executor.threads.run(
        functools.partial(_send, run, deployment.otel, int(job.subject or 0))
    )

    def finish(tx: Transaction) -> None:
        jobs.finish(tx, job)
        if more and sampled:
            jobs.add(tx, job.run, "trace_rest", subject=str(run.entries[-1].seq))

    await db.write(finish)


async def _trace_rest(db: Database, job: Job, deployment: Deployment) -> None:
    # Held while they work, so that a process which exits once it is idle sends these spans too.
    while any(working := await db.read(jobs.at_work, job.run, learning.KINDS)):
        await asyncio.sleep(_POLL_SECONDS)
    await (db.write(jobs.retry, job, _LATER_SECONDS) if working else _trace(db, job, deployment))


def _recorded(tx: Transaction, run: RunRef, deployment: Deployment) -> "Recorded":
    from rondel.tracing.spans import Recorded

    entries = journal.read(tx, run)
    tools = {
        tool["name"]
        for entry in entries
        if isinstance(entry, RunStarted | RunHandedOff)
        for tool in (*journal.read_preamble(tx, run, entry.preamble).tools, *entry.personal_tools)
    }
    tools |= {name for one in entries if isinstance(one, ToolsLoaded) for name in (one.finder, one.reader)}
    tools |= {entry.name for entry in entries if isinstance(entry, StepAsked)}
    ids = {entry.child for entry in entries if isinstance(entry, LegStarted) and entry.child}
    children = {id: _recorded(tx, child, deployment) for id in ids if (child := runs.child(tx, run, id))}
    viewer = Viewer(
        deployment.agents.get(run.identity.agent), "service", deployment.secrets, deployment.agents
    )
    return Recorded(run.identity, entries, tools, viewer, children)


def _send(run: "Recorded", otel: Otel, after: int) -> bool:
    from rondel.tracing import otlp
    from rondel.tracing.spans import spans_of, trace_of

    if not (run.entries and (trace := trace_of(run, otel))):
        return False
    otlp.send(trace[0], spans_of(run, trace[1], otel, after), otel)
    return True


KINDS = {
    "trace": JobKind(_trace, slots=8, waits=_WAITS),
    "trace_rest": JobKind(_trace_rest, slots=8, waits=_WAITS),
}
