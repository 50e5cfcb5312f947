"""Starting, following, reading and ending runs."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from pydantic import BaseModel

from rondel.common import checks, heavy
from rondel.common.errors import Conflict, NotFound
from rondel.core.calls.terms import Terms
from rondel.core.chats import chat_of
from rondel.core.costs.budget import Budget
from rondel.core.entries import Identity
from rondel.core.files import File
from rondel.core.journal import End
from rondel.core.run import Event, OutputT, Run
from rondel.core.state import RunState
from rondel.intake import attachments, submission
from rondel.live import follow
from rondel.service.base import ROLES, Base
from rondel.settings.agent import AgentSettings
from rondel.settings.workflow import as_text
from rondel.store.journals import fetching, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Where
from rondel.store.journals.writing import commit, retries
from rondel.store.journals.writing.submitting import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work import setups
from rondel.trace.events import events_of
from rondel.trace.views import Role, Viewer

# Only a workflow takes more than text.
Input = str | BaseModel | Mapping[str, Any] | Sequence[Any] | float

_HELD_POLL_SECONDS = 1


class Reach(TypedDict):
    user: str | None
    tenant: str | None


class View(Reach):
    role: Role


class Person(TypedDict):
    user: str
    tenant: str | None


class Submission(TypedDict, total=False):
    """A thread and a key each belong to one tenant, agent and user."""

    user: str | None
    tenant: str | None
    thread: str | None
    key: str | None
    files: Sequence[File]
    history: Sequence[Mapping[str, str]]
    context: Mapping[str, Any] | None
    delay: float
    traceparent: str | None
    budget: Budget | Mapping[str, Any] | None  # The caps that it sets can only lower the agent's.
    model: str | None  # A name from the runtime's `models`.
    role: Role  # Of whoever sends it, and sees what comes back.


class Runs(Base):
    async def run(
        self, agent: AgentSettings[OutputT] | str, input: Input, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Submits a message and returns when its run has ended or waits for a person. No status raises."""
        with contextlib.ExitStack() as awaiting:
            submitted = await self._submit(agent, input, options, awaiting)
            rested = await follow.to_reply(self._db, self._feed, submitted.run, submitted.joined)
            return self._parts.view(rested, options.get("role", "service"))

    async def stream(
        self, agent: AgentSettings | str, input: Input, **options: Unpack[Submission]
    ) -> AsyncGenerator[Event]:
        """Submits a message and gives its run's events until it ends or waits. Leaving cancels nothing."""
        with contextlib.ExitStack() as awaiting:
            submitted = await self._submit(agent, input, options, awaiting)
            run, state, after = submitted.run, submitted.state, 0
            if submitted.joined:
                run, after = await follow.to_place(self._db, self._feed, run, submitted.joined)
            # A key may name a run that has waited before.
            waits_from = state.seq + (state.status != "waiting") if run == submitted.run else 0
            viewer = self._parts.viewer(run.identity.agent, options.get("role", "service"))
            events = follow.events(self._db, self._feed, run, viewer, after)
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event
                    if event.type == "run.waiting" and event.id >= waits_from:
                        return

    async def submit(
        self, agent: AgentSettings[OutputT] | str, input: Input, **options: Unpack[Submission]
    ) -> Run[OutputT]:
        """Returns as soon as the run is stored. The same `key` gives the same run."""
        submitted = await self._submit(agent, input, options)
        run = self._parts.view(submitted.state, options.get("role", "service"))
        return replace(run, joined=submitted.joined) if submitted.joined else run

    async def retry(
        self, id: str, *, user: str | None = None, tenant: str | None = None, wait: bool = True
    ) -> Run:
        """Goes on from a failed, stopped or cancelled run's journal, as a new run on its thread.

        Asking again gives the same new run. It returns as `run` does, or with `wait=False` as `submit` does.
        """
        who, queued, attached = await self._db.read(retries.prepare, submission.where(id, user, tenant))
        self._parts.name_of(who.agent)
        rules = await self._parts.tenancy.find(who.tenant)
        self._parts.work.check_choices(who.agent, rules, queued.model, queued.caps, by_user=queued.by_user)
        with contextlib.ExitStack() as awaiting:
            submitted = await self._parts.work.submit(
                self._db, who, queued, None, attached, awaiting if wait else None, tenant=rules
            )
            state = await follow.to_rest(self._db, self._feed, submitted.run) if wait else submitted.state
            return self._parts.view(state)

    async def adopt(self, id: str) -> None:
        """Takes on a run that another key accepted, with all that key's other unfinished work.

        For a change of the key in `Runtime(model=)`, which no worker can tell from another customer's.
        """
        run = await self._db.read(runs.find, submission.where(checks.text("An id", id), None, None))
        await self._db.write(setups.adopt, run.top, self._parts.work.ownership.setup)
        self._parts.work.wake()

    async def _submit(
        self,
        agent: AgentSettings | str,
        input: Input,
        options: Submission,
        awaiting: contextlib.ExitStack | None = None,
        *,
        quoted: tuple[list[dict[str, Any]], dict[str, File]] | None = None,
        batch: str | None = None,
        terms: Terms | None = None,
    ) -> Submitted:
        """Only a channel gives `quoted`: the labels and files of the chat's other messages."""
        checks.known_keys("A submission", options, Submission.__annotations__)
        db, key = self._db, submission.name("key", options.get("key"))
        who = submission.identity(
            self._parts.name_of(agent),
            user=options.get("user"),
            tenant=options.get("tenant"),
            thread=options.get("thread"),
        )
        rules = await self._parts.tenancy.find(who.tenant)
        checks.choice("role", role := options.get("role", "service"), ROLES)
        given = options.get("files")
        agents = self._parts.agents
        whole = attachments.whole_bytes_for(agents[who.agent], agents) if given else None
        labels, attached = await attachments.read(given, *who.person, whole) if given else ([], {})
        if quoted is not None:
            labels, attached = [*quoted[0], *labels], quoted[1] | attached
        else:
            check_not_a_channels(who, role)
        queued = submission.first_entry(
            as_text(input)
            if self._parts.agents[who.agent].is_workflow
            else checks.text("The message", input),
            options.get("context"),
            delay=options.get("delay") or 0,
            files=labels,
            traceparent=options.get("traceparent"),
            history=options.get("history") or (),
            max_chars=self._parts.agents[who.agent].max_input_chars,
        )
        submission.for_this_run(queued, options.get("budget"), options.get("model"))
        queued.by_user, queued.steers = role == "user", self._parts.agents[who.agent].busy == "steer"
        queued.is_record = not isinstance(input, str | int | float)
        if batch:
            queued.trigger, queued.batch = "batch", batch
        queued.terms = terms
        self._parts.work.check_choices(who.agent, rules, queued.model, queued.caps, by_user=queued.by_user)
        return await self._parts.work.submit(db, who, queued, key, attached, awaiting, tenant=rules)

    async def get(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> Run:
        """Here and below: given a `user` or a `tenant`, someone else's run raises NotFound.

        `role` says who is to see it. Only "admin" gets unguarded text, and "user" gets no inner workings.
        """
        state = await self._db.read(get_for, submission.where(id, user, tenant), role)
        return await heavy.if_under_way(state.identity.person, lambda: self._parts.view(state, role))

    async def wait(
        self,
        id: str,
        *,
        until: Literal["waiting", "ended"] = "waiting",
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> Run:
        """Returns when the run has ended or waits. With `until="ended"`, it goes on through any waits."""
        checks.choice("until", until, ("waiting", "ended"))
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        rested = await follow.to_rest(self._db, self._feed, run, through_waits=until == "ended")
        return self._parts.view(rested, role)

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
        checks.count("after", after)
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        events = follow.events(self._db, self._feed, run, self._parts.viewer(run.identity.agent, role), after)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def journal(
        self, id: str, *, user: str | None = None, tenant: str | None = None, role: Role = "service"
    ) -> list[Event]:
        """The events that are stored so far, those of its write-back too, without waiting for more."""
        run = await self._db.read(_find_for, submission.where(id, user, tenant), role)
        with heavy.under_way():
            entries = await self._db.read(journal.read, run)
        events = events_of(run.identity, entries, self._parts.viewer(run.identity.agent, role))
        return await heavy.run(run.identity.person, lambda: list(events))

    async def file(
        self,
        run_id: str,
        file_id: str,
        *,
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> File:
        """One of a run's `outputs` or `files`. Except for the role "user", also an image that a tool gave."""
        where, file_id = submission.where(run_id, user, tenant), checks.text("A file's id", file_id)
        await self._db.read(_find_for, where, role)
        return await self._db.read(fetching.file_of, where, file_id, workings=role != "user")

    async def cancel(self, id: str, *, user: str | None = None, tenant: str | None = None) -> Run:
        """Ends the run now, whichever process holds it. One that has already ended is returned as it is."""
        run = await self._db.read(runs.find, submission.where(id, user, tenant))
        if parent := (await self.get(id)).parent:
            raise Conflict(f"{id} is a sub-agent's run. Cancel the run that it works for, {parent}.")
        return self._parts.view((await self._cancel(run))[0])

    async def _cancel(self, run: RunRef) -> tuple[RunState, bool]:
        """With whether it was this call that ended the run."""

        async def end_and_tell() -> tuple[RunState, bool]:
            end = End("cancelled", partial_output=self._feed.text_so_far(run.identity.id))
            state, entries = await self._db.write(commit.end, run, end)
            if entries:
                self._feed.wrote(state, entries)
                self._feed.changed_elsewhere()
                self._parts.work.drop(run)
            return state, bool(entries)

        return await asyncio.shield(end_and_tell())


async def stop(service: Runs, run: Run, reach: Reach) -> None:
    """Cancels a run whose answer someone is reading, perhaps from another of the fleet's servers."""
    async with service._feed.hearing(run.id) if run.status == "running" else contextlib.nullcontext():
        await service.cancel(run.id, **reach)


async def check_retry(service: Base, id: str, user: str | None, tenant: str | None) -> str:
    """The agent that would try the run again. Raises if the run cannot be."""
    retries.check(ended := await service._db.read(runs.get, submission.where(id, user, tenant)))
    return ended.identity.agent


async def until_held(service: Runs, id: str) -> Run:
    """Returns only if the run is left queued, because this process has other code than its journal."""
    while (run := await service.wait(id)).status != "queued":
        await asyncio.sleep(_HELD_POLL_SECONDS)
    return run


def check_not_a_channels(who: Identity, role: Role) -> None:
    """The answer would be posted in whichever chat a user had named, even one that they have left."""
    if role == "user" and chat_of(who):
        raise Conflict("This thread is a channel's. Write to it in that chat.")


def get_for(tx: Transaction, where: Where, role: Role) -> RunState:
    if Viewer(role=role).is_kept_from(state := runs.get(tx, where)):
        raise NotFound(f"There is no run {where.id!r}.")
    return state


def _find_for(tx: Transaction, where: Where, role: Role) -> RunRef:
    if role == "user":
        get_for(tx, where, role)
    return runs.find(tx, where)
