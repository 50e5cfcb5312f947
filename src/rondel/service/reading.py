"""The half of the Python API that reads runs and decides on them. It needs no model and runs no tool."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, get_args

from rondel.common import checks
from rondel.common.errors import Conflict, NotFound, RondelError
from rondel.common.secrets import Secrets
from rondel.core.approval import Approval, ApprovalStatus, Decision
from rondel.core.ending import End
from rondel.core.files import File
from rondel.core.run import Event, Run, Status
from rondel.core.state import RunState
from rondel.intake import decisions, submission
from rondel.live import follow
from rondel.live.feed import Feed
from rondel.scheduler.worker import Worker
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.tool import Approver
from rondel.store import spend
from rondel.store.database import Database
from rondel.store.journals import approvals, commit, files, journal, runs
from rondel.store.journals.approvals import Which
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Where
from rondel.store.transaction import Transaction
from rondel.store.work import workers
from rondel.trace.views import Role, Viewer, approval_of, events_of, run_of

_ROLES = get_args(Role)


class Desk:
    def __init__(self, agents: Mapping[str, AgentSettings], secrets: Secrets) -> None:
        self._all_agents = agents
        self._secrets = secrets
        self._feed = Feed()
        self._database: Database | None = None
        self._worker: Worker | None = None

    async def get(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Run:
        """Here and below: given a `user` or a `tenant`, someone else's run raises NotFound.

        `role` says who is to see it. Only "admin" gets unguarded text, and "user" gets no inner workings.
        """
        return self._view(await self._db.read(_get_for, submission.where(id, user, tenant), role), role)

    async def wait(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Run:
        """Returns when the run has ended, or waits for a person."""
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        return self._view(await follow.to_rest(self._db, self._feed, run), role)

    async def events(
        self,
        id: str,
        *,
        after: int = 0,
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> AsyncGenerator[Event]:
        """The run's events with ids above `after`, stored and then live, until it ends."""
        checks.whole("after", after, least=0)
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        events = follow.events(self._db, self._feed, run, self._viewer(run.identity.agent, role), after)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def journal(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> list[Event]:
        """The events that are stored so far, those of its write-back too, without waiting for more."""
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        entries = await self._db.read(journal.read, run)
        return await asyncio.to_thread(
            list, events_of(run.identity, entries, self._viewer(run.identity.agent, role))
        )

    async def file(
        self, run_id: str, file_id: str, *, user: str | None = None, tenant: str | None = None
    ) -> File:
        """One of the files that came with a run's message."""
        state = await self._db.read(runs.get, where := submission.where(run_id, user, tenant))
        wanted = [file["id"] for file in state.files if file["id"] == file_id]
        if wanted and (found := await self._db.read(lambda tx: files.read(tx, runs.find(tx, where), wanted))):
            return found[file_id]
        raise NotFound(f"The run {run_id} has no file {file_id!r}.")

    async def spend(
        self,
        *,
        days: int = 30,
        tenant: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        by: Sequence[str] = ("day", "agent", "user"),
    ) -> list[dict[str, Any]]:
        """What model calls have cost, as JSON rows. `by` is any of day, tenant, user and agent."""
        for group in checks.listed("by", by) or [None]:
            checks.choice("by", group, spend.GROUPS)
        owner = (*submission.where(None, user, tenant)[1:3], submission.name("agent", agent))
        return await self._db.read(spend.report, checks.whole("days", days), owner, list(dict.fromkeys(by)))

    async def cancel(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Run:
        """Ends the run now, whichever process holds it. One that has already ended is returned as it is."""
        run = await self._db.read(runs.find, submission.where(id, user, tenant))
        if parent := (await self.get(id)).parent:
            raise Conflict(f"{id} is a sub-agent's run. Cancel the run that it works for, {parent}.")

        async def end_and_tell() -> RunState:
            state, entries = await self._db.write(commit.end, run, End("cancelled"))
            if entries:
                self._feed.wrote(state, entries)
                self._feed.changed_elsewhere()
            if entries and self._worker:
                self._worker.drop(run.n)
                self._worker.wake()
            return state

        return self._view(await asyncio.shield(end_and_tell()))

    async def runs(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        agent: AgentSettings | str | None = None,
        thread: str | None = None,
        status: Status | None = None,
        limit: int = 50,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Run]:
        """Newest first. For the next page, give the last run's id as `before`."""
        if status is not None:
            checks.choice("status", status, get_args(Status))
        where = submission.where(None, user, tenant)._replace(
            agent=agent.name if isinstance(agent, AgentSettings) else submission.name("agent", agent),
            thread=submission.name("thread", thread),
            status=status,
        )
        found = await self._db.read(
            runs.search, where, checks.whole("limit", limit), submission.name("before", before)
        )
        return [self._view(state, role) for state in found if not (state.fork and role == "user")]

    async def approvals(
        self,
        *,
        user: str | None = None,
        tenant: str | None = None,
        run_id: str | None = None,
        approver: Approver | None = None,
        status: ApprovalStatus | None = "open",
        limit: int = 100,
        before: str | None = None,
        role: Role = "service",
    ) -> list[Approval]:
        """Newest first. `status=None` gives the decided ones too."""
        if status is not None:
            checks.choice("status", status, get_args(ApprovalStatus))
        where = _approval(None, user, tenant)._replace(
            run_id=submission.name("run_id", run_id), approver=approver, status=status, forks=role != "user"
        )
        found = await self._db.read(
            approvals.search, where, checks.whole("limit", limit), submission.name("before", before)
        )
        return [approval_of(one, self._viewer(one.agent, role)) for one in found]

    async def approval(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Approval:
        found = await self._db.read(approvals.get, _approval(id, user, tenant)._replace(forks=role != "user"))
        return approval_of(found, self._viewer(found.agent, role))

    async def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """`arguments` take the place of the model's. A second decision raises Conflict."""
        edited, asked = None, await self.approval(id, user=user, tenant=tenant, role="admin")
        if arguments is not None and asked.status == "open":
            shown = approval_of(asked, self._viewer(asked.agent))
            edited = decisions.edited(asked, shown, arguments, self._all_agents.get(asked.agent))
        decision = Decision("approved", submission.name("by", by), None, edited)
        return await self._decide(_approval(id, user, tenant), decision)

    async def deny(
        self,
        id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Approval:
        """The model is given the reason, and may ask for something else."""
        decision = Decision("denied", submission.name("by", by), decisions.reason(reason))
        return await self._decide(_approval(id, user, tenant), decision)

    async def _decide(self, where: Which, decision: Decision) -> Approval:
        written = self._db.write(approvals.decide, where, decision)
        written.add_done_callback(lambda _: self._wake())
        decided = await asyncio.shield(written)
        return approval_of(decided, self._viewer(decided.agent))

    async def has_worker(self, agent: AgentSettings | str) -> bool:
        """Whether any process that works on this agent's runs has been heard from within its lease."""
        return await self._db.read(
            workers.any_alive, agent.name if isinstance(agent, AgentSettings) else agent
        )

    @property
    def _db(self) -> Database:
        if self._database is None:
            raise RondelError("This runtime is not open. Use it inside `async with`.")
        return self._database

    def _wake(self) -> None:
        if self._worker:
            self._worker.wake()

    def _view(self, state: RunState, role: Role = "service") -> Run:
        return run_of(state, self._viewer(state.identity.agent, role))

    def _viewer(self, agent: str, role: Role = "service") -> Viewer:
        checks.choice("role", role, _ROLES)
        return Viewer(self._all_agents.get(agent), role, self._secrets)


def _get_for(tx: Transaction, where: Where, role: Role) -> RunState:
    if Viewer(role=role).is_kept_from(state := runs.get(tx, where)):
        raise NotFound(f"There is no run {where.id!r}.")
    return state


def _find_for(tx: Transaction, where: Where, role: Role) -> RunRef:
    if role == "user":
        _get_for(tx, where, role)
    return runs.find(tx, where)


def _approval(id: str | None, user: str | None, tenant: str | None) -> Which:
    return Which(*submission.where(id, user, tenant)[:3])
