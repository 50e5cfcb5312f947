"""Following a run to its end, whichever process works on it."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Iterator

from rondel.common import heavy
from rondel.core.entries import ApprovalDecided, Entry, ModelFailed, ModelRequested, RunEnded, RunWaiting
from rondel.core.run import Event, Joined
from rondel.core.state import RunState
from rondel.live.feed import Delta, Feed, Watch
from rondel.store.database import Database
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.writing import steering
from rondel.trace.events import event_of
from rondel.trace.views import Viewer

_CHARS_ON_THE_LOOP = 5_000
_HELD_SECONDS = 3  # How long a worker with the old code is given to take a held run.


async def to_rest(db: Database, feed: Feed, run: RunRef, *, through_waits: bool = False) -> RunState:
    """Until it has ended or waits, or is held because this process has other code than its journal."""
    with feed.watch(run.identity.id, everything=False) as watch:
        while watch.ended is None:
            if not watch.stale:
                if through_waits or run.identity.id not in feed.held:
                    await watch.next_news()
                elif state := await _if_still_held(db, watch, run):
                    return state
                continue
            watch.stale = False
            if state := await db.read(runs.if_at_rest, run, through_waits):
                return state
        return watch.ended


async def _if_still_held(db: Database, watch: Watch, run: RunRef) -> RunState | None:
    try:
        await asyncio.wait_for(watch.next_news(), _HELD_SECONDS)
    except TimeoutError:
        return await db.read(runs.if_held, run)
    return None


async def to_reply(db: Database, feed: Feed, run: RunRef, joined: Joined | None) -> RunState:
    """As `to_rest`, for the run that answers a message. One that joined `run` too late has its own."""
    rested = await to_rest(db, feed, run)
    turn = await db.read(steering.own_turn, joined) if joined else None
    return await to_rest(db, feed, turn) if turn else rested


async def to_place(db: Database, feed: Feed, run: RunRef, joined: Joined) -> tuple[RunRef, int]:
    """Until it is known which run answers a message. Gives that, and its last event before the answer."""
    with feed.watch(run.identity.id, everything=True) as watch:
        while True:
            has_moved = watch.stale or any(not isinstance(item, Delta) for item in watch.items)
            watch.stale = False
            watch.items.clear()
            if has_moved and (place := await db.read(steering.place_of, run, joined)):
                return place
            await watch.next_news()


async def events(db: Database, feed: Feed, run: RunRef, viewer: Viewer, after: int) -> AsyncGenerator[Event]:
    """Each journaled event after `after` exactly once, with the text in between."""
    maker = _EventMaker(RunState(run.identity), viewer, after)
    state = maker.state
    with feed.watch(run.identity.id, everything=True) as watch:
        while not state.ended:
            if watch.stale:
                watch.stale = False
                watch.items.extend(await db.read(journal.read, run, state.seq))
                # Each piece of text goes after its request. An entry that comes twice is dropped below.
                in_order = sorted(watch.items, key=lambda item: (item.seq, isinstance(item, Delta)))
                watch.items.clear()
                watch.items.extend(in_order)
            elif not watch.items:
                await watch.next_news()
            elif watch.items[0].seq > state.seq + (not isinstance(watch.items[0], Delta)):
                watch.stale = True  # Someone else wrote in between.
            else:
                made = maker.events_for(item := watch.items.popleft())
                if maker.may_take_long(item):
                    made = iter(await heavy.run(run.identity.person, functools.partial(list, made)))
                for event in made:
                    yield event


class _EventMaker:
    """Keeps the promise that the deltas after the last reset add up to the answer."""

    def __init__(self, state: RunState, viewer: Viewer, after: int) -> None:
        self.state = state
        self._viewer = viewer
        self._after = after
        self._shown: list[str] = []
        # A client that rejoins may still be showing text from before.
        self._unknown = after > 0
        self._is_edited = False

    def may_take_long(self, item: Entry | Delta) -> bool:
        """Events are guarded, and they may repeat a long message or an approver's own arguments."""
        if isinstance(item, Delta):
            return False
        self._is_edited |= isinstance(item, ApprovalDecided) and item.arguments is not None
        return self._is_edited or len(self.state.input or "") > _CHARS_ON_THE_LOOP

    def events_for(self, item: Entry | Delta) -> Iterator[Event]:
        state = self.state
        if isinstance(item, Delta):
            if item.seq == state.seq >= self._after:
                yield from self._reset() if self._unknown else ()
                yield self._delta(item.text, item.seq)
            return
        if item.seq <= state.seq:
            return
        state.apply(item)
        if item.seq <= self._after:
            return
        if isinstance(item, RunEnded) and (self._unknown or "".join(self._shown) != state.answer):
            yield from self._reset(back=1)
            yield from [self._delta(state.answer, item.seq - 1)] if state.answer else ()
        yield from self._reset(back=1) if isinstance(item, RunWaiting) and self._unknown else ()
        yield event_of(item, state, self._viewer)
        if isinstance(item, ModelFailed | ModelRequested):
            yield from self._reset()

    def _delta(self, text: str, seq: int) -> Event:
        self._shown.append(text)
        return Event("text.delta", seq, self.state.identity.id, text)

    def _reset(self, back: int = 0) -> Iterator[Event]:
        if self._shown or self._unknown:
            self._shown, self._unknown = [], False
            yield Event("text.reset", self.state.seq - back, self.state.identity.id)
