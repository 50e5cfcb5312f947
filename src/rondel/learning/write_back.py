"""Stage 9, write-back: after the commit, a job learns from the person's own words.

One person's write-backs run side by side, and lock the person only to store what they found. One that finds
that another has added a fact since it judged its own judges them again.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from rondel.breaker.small_model import SmallModel
from rondel.common import heavy
from rondel.core.calls.question import AtSpendCap, SmallQuestion, Unanswered
from rondel.core.entries import WriteBackApplied
from rondel.embedding.hosted import EmbeddingFailed
from rondel.learning.extract import extract
from rondel.learning.facts import placed
from rondel.learning.jobs import AT_SPEND_CAP, UNANSWERED
from rondel.memory import card, rows
from rondel.memory.adding import learning, unlearned
from rondel.memory.adding.learning import Fact, Lesson
from rondel.memory.items import Item
from rondel.memory.recall import Recall
from rondel.memory.removing import turns
from rondel.memory.rows import PersonKey
from rondel.store.access import audit
from rondel.store.database import Database
from rondel.store.journals.writing import job_writer, queue
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, write_backs
from rondel.store.work.jobs import Job

# Likeness misses that "I just joined Microsoft" bears on "I work at Google", so a few facts are all judged.
_FEW = 30
_NEIGHBOURS = 10

# Within a process they judge in turn, which spares the calls that would have to be made again.
_judging: WeakValueDictionary[tuple[Database, PersonKey], asyncio.Lock] = WeakValueDictionary()


async def write_back(db: Database, job: Job, memory: Recall, ask: SmallModel) -> None:
    state = ask.journal.state
    if state.identity.user is None or state.input is None:  # It was erased.
        return await db.write(jobs.finish, job)
    while True:
        # The answers that still apply after a change are in the journal, and cost nothing.
        with contextlib.suppress(_Changed):
            return await _WriteBack(db, job, memory, ask, state.identity.user, state.said).attempt()


class _Changed(Exception):
    """Part of the message was forgotten, or a fact was added, since the write-back read them."""


class _WriteBack:
    def __init__(
        self, db: Database, job: Job, memory: Recall, ask: SmallModel, user: str, message: str
    ) -> None:
        self._db, self._job, self._memory, self._ask, self._message = db, job, memory, ask, message
        run_id, _, tenant, _, thread = job.run.identity
        self._who = rows.person(tenant, user)
        self._lesson = Lesson(tenant, user, run_id, thread, ask.journal.state.created_at, None)
        self._readable = message
        self._is_just_read = False
        self._judged_at: int | None = None

    async def attempt(self) -> None:
        """If a model cannot answer, the message is still kept as an episode."""
        ask, lesson = self._ask, self._lesson
        self._readable = await self._db.read(self._learnable)
        # Only a long message waits for a thread between here and the first call.
        self._is_just_read = len(self._readable) <= heavy.SHORT_CHARS
        text = await heavy.if_long(
            (lesson.tenant, lesson.user), self._readable, lambda: unlearned.kept(self._readable, ask.secrets)
        )
        lesson = replace(lesson, episode=text if self._readable == self._message else None)
        try:
            if not (facts := await extract(self._asked, text)):
                return await self._store(lesson)
            async with _judging.setdefault((self._db, self._who), asyncio.Lock()):
                return await self._store(replace(lesson, facts=await self._placed(text, facts)))
        except Unanswered as unanswered:
            return await self._store(lesson, unanswered)
        except EmbeddingFailed as failed:  # The facts cannot be judged without their neighbours.
            return await self._store(lesson, Unanswered(str(failed), transient=True))

    def _learnable(self, tx: Transaction) -> str:
        return turns.learnable(tx, self._who, self._lesson.run_id, self._message, self._lesson.at)

    async def _asked(self, question: SmallQuestion) -> str:
        """What was forgotten during one call must not be sent in the next."""
        if not self._is_just_read and await self._db.read(self._learnable) != self._readable:
            raise _Changed
        self._is_just_read = False
        return await self._ask(question)

    async def _placed(self, text: str, facts: Sequence[Fact]) -> list[Fact]:
        self._judged_at, profile, newest = await self._db.read(_known, self._who)
        return await placed(self._asked, text, facts, partial(self._related, newest), profile)

    async def _related(self, newest: list[Item], texts: Sequence[str]) -> list[Item]:
        """The nearest first, because a small model compares a new fact with the first that it reads."""
        tenant, user = self._lesson.tenant, self._lesson.user
        if len(newest) <= 1:
            return newest
        near = [
            one for text in texts for one in await self._memory.neighbours(tenant, user, text, k=_NEIGHBOURS)
        ]
        return list({one.id: one for one in [*near, *newest * (len(newest) <= _FEW)]}.values())

    async def _store(self, lesson: Lesson, failure: Unanswered | None = None) -> None:
        await self._db.write(self._apply, await self._memory.prepare(lesson), failure)

    def _apply(self, tx: Transaction, prepared: learning.Prepared, failure: Unanswered | None) -> None:
        job, who, lesson = self._job, self._who, prepared.lesson
        queue.lock(tx, job.run)
        jobs.fence(tx, job)
        rows.lock(tx, who)
        if self._learnable(tx) != self._readable:
            raise _Changed
        if lesson.facts and learning.has_facts_since(tx, who, self._judged_at or 0):
            raise _Changed
        prepared = prepared._replace(lesson=replace(lesson, mark=turns.mark_of(tx, who, lesson.run_id)))
        why = AT_SPEND_CAP if isinstance(failure, AtSpendCap) else UNANSWERED
        if failure and failure.transient and write_backs.postpone(tx, job, why):
            learning.keep_episode(tx, prepared)
            return
        report = learning.apply(tx, prepared)
        job_writer.conclude(tx, job, WriteBackApplied(**report, error=str(failure) if failure else None))
        audit.record(
            tx, "write_back", tenant=lesson.tenant, user=lesson.user, run_id=lesson.run_id, details=report
        )
        if not failure:
            write_backs.hasten(tx, job.run.identity)


def _known(tx: Transaction, who: PersonKey) -> tuple[int, dict[str, str], list[Item]]:
    """How far the person's memory has come, their profile, and their newest facts."""
    return learning.position(tx, who), card.profile(tx, who), learning.newest_facts(tx, who, _FEW + 1)
