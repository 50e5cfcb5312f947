"""Submits and reads runs from synchronous code, such as a Django view or a Celery task."""

import contextlib
import functools
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from pydantic import BaseModel

from rondel.common import checks
from rondel.common.errors import ConfigError, Conflict
from rondel.common.threads import run_blocking
from rondel.core.bulk import BulkResult
from rondel.core.costs.budget import Budget
from rondel.core.entries import PauseStatus
from rondel.core.feedback import Rating
from rondel.core.files import File
from rondel.core.journal import End
from rondel.core.run import Run
from rondel.core.waits.agent_pause import AgentPause
from rondel.intake import agent_pauses, answers, attachments, bulk, filters, listing, results, submission
from rondel.intake import feedback as ratings
from rondel.intake.bulk import BulkOptions
from rondel.intake.filters import RunFilters
from rondel.intake.transactions import Blocking, Transact, finish
from rondel.settings.agent import AgentSettings
from rondel.settings.fleet import Fleet
from rondel.settings.workflow import as_text
from rondel.store import address, signals
from rondel.store.journals import feedback, fetching, runs
from rondel.store.journals.listing.lists import Sort
from rondel.store.journals.waiting import deferred, paused_agents, pauses
from rondel.store.journals.writing import commit, retries, steering, submitting
from rondel.store.sqlite import connection as sqlite
from rondel.store.transaction import Transaction
from rondel.trace.views import Viewer, run_of

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


def _holding_off_forks(method: Callable[Arguments, T]) -> Callable[Arguments, T]:
    @functools.wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        with _calls().one():
            return method(*args, **kwargs)

    return call


class Client:
    """Needs no agent code and claims nothing: a worker on the same database does the work.

    It holds no connection between calls, so threads may share one and a process may fork with one.
    """

    @_holding_off_forks
    def __init__(self, db: str | os.PathLike[str] = "rondel.db", *, fleet: Fleet | None = None) -> None:
        path = address.checked(db)
        if path == sqlite.MEMORY:
            raise ConfigError("A client's db must be the SQLite file or the PostgreSQL database of a worker.")
        self._in_tx = (
            _on_postgres(path, fleet) if address.is_postgres(path) else _on_sqlite(Path(path).absolute())
        )
        self._in_tx(lambda tx: None, write=False)
        self._db = Blocking(self._in_tx)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close."""

    @_holding_off_forks
    def submit(
        self,
        agent: AgentSettings[Any] | str,
        input: str | BaseModel,
        *,
        user: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        key: str | None = None,
        files: Sequence[File] = (),
        context: Mapping[str, Any] | None = None,
        delay: float = 0,
        budget: Budget | None = None,
        model: str | None = None,
    ) -> Run[Any]:
        """Returns once the run is stored. The same `key` gives the same run. `delay` is in seconds."""
        name = (agent if isinstance(agent, AgentSettings) else AgentSettings(agent)).name
        who = submission.identity(name, user=user, tenant=tenant, thread=thread)
        whole = attachments.whole_bytes_for(agent if isinstance(agent, AgentSettings) else None, {})
        labels, attached = (
            run_blocking(lambda: attachments.read(files, *who.person, whole)) if files else ([], {})
        )
        text = as_text(input) if isinstance(input, BaseModel) else input  # For a workflow.
        most = agent.max_input_chars if isinstance(agent, AgentSettings) else None
        queued = submission.first_entry(text, context, delay=delay, files=labels, max_chars=most)
        submission.for_this_run(queued, budget, model)
        queued.steers = isinstance(agent, AgentSettings) and agent.busy == "steer"
        queued.is_record = isinstance(input, BaseModel)
        key = submission.name("key", key)
        submitted = self._in_tx(
            lambda tx: submitting.submit(tx, who, queued, key, attached=attached), write=True
        )
        return replace(run_of(submitted.state, Viewer()), joined=submitted.joined)

    @_holding_off_forks
    def steer(
        self,
        id: str,
        input: str,
        *,
        key: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Run[Any]:
        """Sends a message to a run that is under way. One that comes too late is the thread's next turn."""
        where = submission.where(checks.text("A run's id", id), user, tenant)
        queued, key = submission.first_entry(input, None), submission.name("key", key)
        submitted = self._in_tx(lambda tx: steering.steer(tx, where, queued, key, {}), write=True)
        return replace(run_of(submitted.state, Viewer()), joined=submitted.joined)

    @_holding_off_forks
    def resolve(self, handle: str, result: Any = None, *, error: str | None = None) -> None:
        """Gives the result of the call whose `ctx.handle` this is. A second one raises Conflict."""
        handle, given = checks.text("A handle", handle), results.checked(result, error)
        self._in_tx(lambda tx: deferred.resolve(tx, handle, *given), write=True)

    @_holding_off_forks
    def retry(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Run[Any]:
        """Stores a retry of a failed, stopped or cancelled run. Asking again gives the same new run."""
        where = submission.where(checks.text("A run's id", id), user, tenant)
        return run_of(self._in_tx(lambda tx: retries.submit(tx, where), write=True).state, Viewer())

    @_holding_off_forks
    def pause(
        self, agent: AgentSettings[Any] | str, *, tenant: str | None = None, by: str | None = None
    ) -> AgentPause:
        """From its return, the agent's runs start no leg and no model call. New ones queue."""
        return finish(agent_pauses.pause(self._db, agent, (), tenant, by))

    @_holding_off_forks
    def resume(
        self, agent: AgentSettings[Any] | str, *, tenant: str | None = None, by: str | None = None
    ) -> bool:
        """Lifts the pause that was made with the same `tenant`. False if the agent was not paused."""
        return self._in_tx(lambda tx: agent_pauses.resume(tx, agent, (), tenant, by), write=True)

    @_holding_off_forks
    def paused(self, *, tenant: str | None = None) -> list[AgentPause]:
        """The pauses in force, or those that hold for one tenant."""
        tenant = submission.name("tenant", tenant)
        return self._in_tx(lambda tx: paused_agents.listed(tx, tenant), write=False)

    @_holding_off_forks
    def runs(
        self,
        *,
        sort: Sort = "newest",
        limit: int = 50,
        before: str | None = None,
        **which: Unpack[RunFilters],
    ) -> list[Run[Any]]:
        """The newest first, or the costliest. For the next page, give the last run's id as `before`."""
        show = functools.partial(self._db.read, _shown)
        return finish(listing.runs(self._db, show, filters.checked(which), sort, limit, before))

    @_holding_off_forks
    def cancel_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Cancels the runs that match the filters and have not ended."""
        return self._by_filter(bulk.checked("cancel", options), _cancel)

    @_holding_off_forks
    def retry_runs(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Stores a retry of each failed run that matches and has none yet."""
        return self._by_filter(bulk.checked("retry", options), _retry)

    def _by_filter(self, request: bulk.Request, act: Callable[[Transaction, str], str]) -> BulkResult:
        return finish(request.carry_out(self._db, functools.partial(self._db.write, act)))

    @_holding_off_forks
    def get(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Run[Any]:
        """Given a `user` or a `tenant`, someone else's run raises NotFound. A typed output is plain JSON."""
        where = submission.where(checks.text("A run's id", id), user, tenant)
        return run_of(self._in_tx(lambda tx: runs.get(tx, where), write=False), Viewer())

    @_holding_off_forks
    def feedback(
        self,
        id: str,
        rating: Rating | None,
        *,
        comment: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> Run[Any]:
        """Rates a run "up" or "down", and None takes that back. With `user` it is theirs, or else staff's."""
        where = submission.where(checks.text("A run's id", id), user, tenant)
        by, said = ratings.rater(user), ratings.checked(rating, comment)
        self._in_tx(lambda tx: feedback.give(tx, runs.find(tx, where), by, *said), write=True)
        return self.get(id)

    @_holding_off_forks
    def file(self, run_id: str, file_id: str, *, user: str | None = None, tenant: str | None = None) -> File:
        """One of a run's `outputs` or `files`."""
        where = submission.where(checks.text("A run's id", run_id), user, tenant)
        checks.text("A file's id", file_id)
        return self._in_tx(lambda tx: fetching.file_of(tx, where, file_id), write=False)

    @_holding_off_forks
    def answer(
        self,
        id: str,
        answer: Any,
        *,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Answers one of a run's `questions`. A second answer raises Conflict."""
        which = submission.question(id, user, tenant)
        found = self._in_tx(lambda tx: pauses.get(tx, which), write=False)
        self._resolve(which, answers.given(found, answer), by)

    @_holding_off_forks
    def decline(
        self,
        id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Lets the run go on without the answer or the sign-in that it waits for."""
        self._resolve(submission.question(id, user, tenant), answers.declined(reason), by)

    def _resolve(self, which: pauses.WaitFilter, resolution: tuple[PauseStatus, Any], by: str | None) -> None:
        by = submission.name("by", by)
        self._in_tx(lambda tx: pauses.resolve(tx, which, *resolution, by), write=True)


def _shown(tx: Transaction, ids: list[str]) -> list[Run[Any]]:
    return [run_of(state, Viewer()) for id in ids for state in runs.search(tx, runs.Where(id), 1)]


def _cancel(tx: Transaction, id: str) -> str:
    _, entries = commit.end(tx, runs.find(tx, runs.Where(id)), End("cancelled"))
    if not entries:
        raise Conflict(bulk.HAS_ENDED)
    return id


def _retry(tx: Transaction, id: str) -> str:
    return retries.submit(tx, runs.Where(id)).run.identity.id


def _on_sqlite(path: Path) -> Transact:
    def run(work: Callable[[Transaction], T], *, write: bool) -> T:
        with contextlib.closing(sqlite.connect(str(path), migrate=True)) as connection:
            try:
                with connection.transaction(write=write):
                    return work(connection)
            except sqlite3.Error as error:
                raise sqlite.explain(str(path), error) from None

    return run


def _on_postgres(url: str, fleet: Fleet | None) -> Transact:
    from rondel.scheduler.temporal.writers import hand_over_now
    from rondel.store.postgres import connection as postgres

    server = postgres.Connector(url)

    def run(work: Callable[[Transaction], T], *, write: bool) -> T:
        with contextlib.closing(postgres.ThreadSession(server)) as session:
            if not server.patient:
                session.migrate()
            return session.run(work, write=write)

    if fleet and fleet.valkey:
        from rondel.live.valkey.connection import signal_at_once

        server.publish = functools.partial(signal_at_once, fleet, run(signals.secret_word, write=False))
    server.on_owed = lambda notes: hand_over_now(fleet or Fleet(), notes, functools.partial(run, write=True))
    return run


class _CallsInFlight:
    """Makes a fork wait until no other thread is in a call.

    A child would otherwise inherit SQLite's and the importer's locks while they are held.
    """

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._hold, after_in_parent=self._let_go, after_in_child=self._reset)

    def _reset(self) -> None:
        self._fork_lock = threading.Lock()
        self._changed = threading.Condition()
        self._open = 0

    def _hold(self) -> None:
        self._fork_lock.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._open)

    def _let_go(self) -> None:
        self._fork_lock.release()

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        with self._fork_lock, self._changed:
            self._open += 1
        try:
            yield
        finally:
            with self._changed:
                self._open -= 1
                self._changed.notify_all()


# It is made at its first use, because importing Rondel must not register a fork handler.
_calls = functools.cache(_CallsInFlight)
