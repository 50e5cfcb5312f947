"""Listing and answering the questions that runs wait on."""

import asyncio
from typing import Any

from rondel.common import checks
from rondel.core.entries import PauseStatus
from rondel.core.waits.pauses import Question
from rondel.intake import answers, submission
from rondel.service.base import Base
from rondel.store.journals.waiting import pauses
from rondel.trace.views import Role, question_of

WaitFilter = pauses.WaitFilter
StoredPause = pauses.StoredPause


class Questions(Base):
    async def questions(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        run_id: str | None = None,
        limit: int = 100,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Question]:
        """The open ones, newest first."""
        which = submission.question(None, user, tenant)._replace(run_id=submission.name("run_id", run_id))
        return await search(
            self, which, role, checks.whole("limit", limit), submission.name("before", before)
        )

    async def answer(
        self,
        id: str,
        answer: Any,
        *,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Text, or for a question with a `schema` its fields. A second answer raises Conflict."""
        which = submission.question(id, user, tenant)
        found = await get(self, which)
        await resolve(self, which, *await asyncio.to_thread(answers.given, found, answer), by)

    async def decline(
        self,
        id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Lets the run go on without the answer or the sign-in that it waits for."""
        which = submission.question(id, user, tenant)
        await resolve(self, which, *answers.declined(reason), by)


async def get(service: Base, which: WaitFilter) -> StoredPause:
    return await service._db.read(pauses.get, which)


async def search(
    service: Base, which: WaitFilter, role: Role, limit: int, before: str | None
) -> list[Question]:
    which = which._replace(kinds=["question"], forks=role != "user", approver="" if role == "user" else None)
    found = await service._db.read(pauses.still_open, which, limit, before)
    return [question_of(one.who.id, one.asked, service._parts.viewer(one.agent, role)) for one in found]


async def resolve(service: Base, which: WaitFilter, status: PauseStatus, answer: Any, by: str | None) -> None:
    await service._write_and_wake(pauses.resolve, which, status, answer, submission.name("by", by))
