"""Stage 9, write-back: after the commit, a job learns from the person's own words."""

import asyncio
import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from rondel.breaker.small_model import SmallModel
from rondel.core.entries import WriteBackApplied, WriteBackFailed
from rondel.core.question import Unanswered
from rondel.guard.incoming import without_private
from rondel.store import audit
from rondel.store.database import Database
from rondel.store.journals import job_writer, queue
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

if TYPE_CHECKING:
    from rondel.memory.recall import Recall

_NEIGHBOURS = 5


async def write_back(db: Database, job: Job, memory: "Recall", ask: SmallModel, *, last_try: bool) -> None:
    """If the small model cannot answer, the message is still kept as an episode."""
    from rondel.learning.facts import facts_in
    from rondel.memory import learning, rows, turns

    state = ask.journal.state
    (run_id, _, tenant, user, thread), message = state.identity, state.input
    if user is None or message is None:  # It was erased.
        return await db.write(jobs.finish, job)
    who = memory.person(tenant, user)
    mark = await db.read(turns.mark_of, who, run_id)
    readable = turns.learnable(message, mark)
    facts, error = [], None
    try:
        neighbours = functools.partial(memory.neighbours, tenant, user, k=_NEIGHBOURS)
        facts = await facts_in(ask, readable, neighbours, await memory.profile(tenant, user))
    except Unanswered as unanswered:
        if unanswered.transient and not last_try:
            raise
        error = str(unanswered)
    facts = [fact for fact in facts if ask.secrets.redact(said := f"{fact.text} {fact.value}") == said]
    episode = await asyncio.to_thread(without_private, ask.secrets.redact(message))
    prepared = await memory.prepare(
        learning.Lesson(
            tenant, user, run_id, thread, state.created_at, episode if readable == message else None, facts
        )
    )

    def apply(tx: Transaction) -> bool:
        queue.lock(tx, job.run)
        jobs.fence(tx, job)
        rows.lock(tx, who)
        if turns.learnable(message, latest := turns.mark_of(tx, who, run_id)) != readable:
            return False
        report = learning.apply(tx, prepared._replace(lesson=replace(prepared.lesson, mark=latest)))
        job_writer.conclude(tx, job, WriteBackApplied(**report, error=error))
        audit.record(tx, "write_back", tenant=tenant, user=user, run_id=run_id, details=report)
        return True

    if not await db.write(apply):  # Part of the message was forgotten meanwhile, so the rest is read anew.
        await write_back(db, job, memory, ask, last_try=last_try)


def give_up(tx: Transaction, job: Job, error: str) -> None:
    job_writer.conclude(tx, job, WriteBackFailed(error=error))
