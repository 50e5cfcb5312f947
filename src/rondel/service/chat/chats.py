"""For chat protocols: bookmarks that lead from a client's messages back to runs, and those runs."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rondel.common import heavy
from rondel.core.calls.terms import Terms
from rondel.core.run import Run
from rondel.core.state import RunState, taken_back
from rondel.intake import submission
from rondel.service.base import Base
from rondel.service.receipts import Owner
from rondel.service.runs import Input, Runs, Submission
from rondel.store import bookmarks
from rondel.store.journals import runs
from rondel.store.journals.threads import chats
from rondel.store.transaction import Transaction
from rondel.trace.views import Role
from rondel.turn import session

Conduct = chats.Conduct

_MOST_WAITING = 20


class Pending(NamedTuple):
    """A run that waits."""

    run: Run[Any]
    calls: list[str]  # The fingerprints of those that wait for approval.


class Said(NamedTuple):
    role: str
    text: str
    files: Sequence[tuple[str, str]] = ()  # The id of the run and of the file, for each.


async def submit(service: Runs, agent: str, input: Input, terms: Terms, options: Submission) -> Run[Any]:
    submitted = await service._submit(agent, input, options, terms=terms if any(terms) else None)
    return replace(service._parts.view(submitted.state), joined=submitted.joined)


async def add_bookmark(service: Base, owner: Owner, place: str, key: str, value: str = "") -> bool:
    """False if it was there already, with another value."""
    return await service._db.write(bookmarks.add, owner, place, key, value) == value


async def remove_bookmark(service: Base, owner: Owner, place: str, key: str) -> None:
    await service._db.write(bookmarks.remove, owner.tenant, place, key)


async def bookmarks_at(service: Base, owner: Owner, place: str, most: int) -> list[str]:
    return await service._db.read(bookmarks.at, owner.tenant, place, most)


async def conduct(service: Base, id: str) -> Conduct:
    return await service._db.read(chats.conduct, id)


async def pending(
    service: Base, owner: Owner, thread: str | None, also: Sequence[str], role: Role
) -> list[Pending]:
    """The runs that wait, on the thread and among the ids in `also`."""

    def read(tx: Transaction) -> list[RunState]:
        waiting = _where(owner, thread)._replace(status="waiting")
        found = runs.search(tx, waiting, _MOST_WAITING) if thread else []
        return found + [
            one for id in also for one in runs.search(tx, waiting._replace(id=id, thread=None), 1)
        ]

    states = {one.identity.id: one for one in await service._db.read(read)} if thread or also else {}
    return [
        Pending(service._parts.view(one, role), [ask.call for ask in one.waits.values() if ask.call])
        for one in states.values()
    ]


async def turns(service: Base, owner: Owner, thread: str, role: Role, most: int) -> list[Run[Any]]:
    """The thread's last runs, oldest first, without those that another has taken the place of."""
    states = await service._db.read(runs.search, _where(owner, thread), most)
    gone = taken_back(states) | {one.retry.of for one in states if one.retry}
    shown = [
        one
        for one in reversed(states)
        if one.input is not None and one.identity.id not in gone and not (one.fork or one.parent)
    ]
    return await heavy.run(
        (owner.tenant, owner.user), lambda: [service._parts.view(one, role) for one in shown]
    )


async def said_up_to(service: Base, id: str) -> list[Said]:
    """The conversation that ends with this run, for a model to be shown on another thread."""
    said = []
    for turn in await service._db.read(chats.up_to, id):
        said += [Said(one["role"], one["content"]) for one in turn.kept_history]
        input, answer = session.exchange_of(turn)
        # The scanned pages of a document have its digest, and are made from it again.
        files = {file["digest"]: file["id"] for file in reversed(turn.files)}.values()
        said += [Said("user", input, [(turn.identity.id, file) for file in reversed(files)])]
        said += [Said("assistant", answer if turn.ended else f"The run {turn.identity.id} has not ended.")]
    return said


@contextlib.asynccontextmanager
async def holding(service: Base, owner: Owner, id: str) -> AsyncIterator[None]:
    """Keeps the run from starting any call meanwhile.

    This process's worker knows at once, and others read it.
    """
    with service._parts.work.holding(id):
        key = await service._db.write(bookmarks.hold, owner, id)
        try:
            yield
        finally:
            await service._db.write(bookmarks.release, owner.tenant, id, key)


def _where(owner: Owner, thread: str | None) -> runs.Where:
    return runs.Where(None, owner.tenant, owner.user or "", owner.agent, submission.name("thread", thread))
