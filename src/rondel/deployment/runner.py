"""Drives one claimed run, whichever scheduler handed it over, and tells its followers."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rondel.common import collector
from rondel.common.errors import StoreError
from rondel.core.chats import chat_of
from rondel.core.entries import Entry
from rondel.core.journal import End
from rondel.core.state import RunState
from rondel.deployment.admission import Admission, note_of
from rondel.deployment.ownership import NotOurs
from rondel.deployment.resources import Deployment
from rondel.deployment.world import drive
from rondel.live.feed import Delta, Feed
from rondel.store.database import Database
from rondel.store.journals.journal import Fenced
from rondel.store.journals.writing import commit
from rondel.store.journals.writing.writer import StoredJournal
from rondel.store.work import leases, posts
from rondel.store.work.leases import Claim
from rondel.tools.errors import traceback_of
from rondel.tools.execute import callers_variables
from rondel.workflows.function import Parted

log = logging.getLogger("rondel")

_MOST_WITH_SECRETS = 10_000


class Runner:
    def __init__(self, db: Database, feed: Feed, deployment: Deployment, admission: Admission) -> None:
        self.deployment = deployment
        self.admission = admission
        self._db = db
        self._feed = feed
        self._awaited: dict[str, contextvars.Context] = {}  # Each caller's variables, by the id of its run.
        # What `ctx.secret` was given in the runs that may go on, after a wait or as a retry.
        self._secrets_by_run: dict[str, frozenset[str]] = {}

    @contextlib.contextmanager
    def awaiting(self, run_id: str) -> Iterator[None]:
        """Meanwhile, the tools of this run and of its sub-agents see the caller's context variables."""
        self._awaited[run_id] = contextvars.copy_context()
        try:
            yield
        finally:
            del self._awaited[run_id]

    async def run(self, claim: Claim, draining: asyncio.Event, more_is_due: Callable[[], None]) -> bool:
        """Returns when the run has ended or waits, is no longer this worker's, or is to be handed on.

        False if it was not driven that far: it was put back, or a write was refused or has failed.
        """
        try:
            if claim.is_paused:
                await self._park(claim, claim.run.identity.agent, was_driven=False)
                more_is_due()
                return False
            try:
                # First, because admission may mark the run as this worker's.
                self.admission.require_choices(claim.run, claim.state)
                async with self.admission.admitted(claim.run, claim.stamp) as deployment:
                    with collector.run_in_flight:
                        await self._drive(claim, deployment, draining, more_is_due)
                return True
            except NotOurs as refusal:
                why = refusal.why and note_of(refusal.why)
                await self._db.write(leases.put_back, claim.run, claim.epoch, why)
                more_is_due()
        except Fenced:
            pass
        except StoreError as error:
            # Its lease is left to run out, and the run is taken over from what its journal holds.
            self._feed.trouble(error, claim.run.identity.id)
        return False

    async def _park(self, claim: Claim, agent: str, *, was_driven: bool) -> None:
        park = posts.park_and_tell if chat_of(claim.run.identity) else leases.park
        await self._db.write(park, claim, agent, was_driven=was_driven)

    async def _drive(
        self, claim: Claim, deployment: Deployment, draining: asyncio.Event, more_is_due: Callable[[], None]
    ) -> None:
        callers_variables.set(functools.partial(self._awaited.get, claim.run.identity.id))
        reporter = _Reporter(claim.state, self._feed, more_is_due, draining, set())
        secrets, key = deployment.secrets.copy(), claim.state.origin or claim.run.identity.id
        for value in self._secrets_by_run.pop(key, ()):
            secrets.add(value)
        try:
            await drive(StoredJournal(self._db, claim, reporter), deployment, draining, secrets)
            if reporter.paused_by and claim.state.status == "running":
                await self._park(claim, reporter.paused_by, was_driven=True)
                more_is_due()
        except (Fenced, StoreError):
            raise
        except Parted as parted:
            why = secrets.redact(f"It is held until a worker's code matches its journal. {parted}")
            self.admission.skip(claim.run, why)
            self._feed.held.append(claim.run.identity.id)
            await self._db.write(leases.hold, claim.run, claim.epoch, why)
            more_is_due()
        except Exception as error:
            # Taking it over would only meet the same fault again.
            # Its message may quote a person, so that goes only to the journal, where erasure reaches.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s met an internal %s.\n%s", claim.run.identity.id, type(error).__name__, where)
            end = End("failed", error=secrets.redact(f"Internal error: {error!r}"))
            end = end._replace(traceback=traceback_of(error, secrets))
            self._feed.wrote(*await self._db.write(commit.end, claim.run, end, claim.epoch))
            more_is_due()
        finally:
            if secrets.added and claim.state.status not in ("done", "refused"):
                self._secrets_by_run[key] = secrets.added
                if len(self._secrets_by_run) > _MOST_WITH_SECRETS:
                    del self._secrets_by_run[next(iter(self._secrets_by_run))]
            for child in reporter.children:
                self._feed.dropped(child)


@dataclass(slots=True)
class _Reporter:
    """Passes on what the drivers of one run and its sub-agents say and write."""

    state: RunState
    feed: Feed
    wake: Callable[[], None]
    draining: asyncio.Event
    children: set[str]  # The sub-agents' runs that have started under this claim.
    paused_by: str | None = None

    def said(self, state: RunState, text: str) -> None:
        self.feed.said(state.identity.id, Delta(state.seq, text))

    def wrote(self, state: RunState, entries: list[Entry], more_is_due: bool) -> None:
        if state is not self.state and state.identity.id not in self.children:
            self.children.add(state.identity.id)
            self.feed.taken(state.identity.id)
        self.feed.wrote(state, entries)
        if more_is_due:
            self.wake()

    def cannot_write(self, error: StoreError) -> None:
        if self.draining.is_set():
            raise error
        self.feed.trouble(error, self.state.identity.id)
