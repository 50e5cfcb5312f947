"""Stages 2 to 6, in order. They run once for a turn, and leave one entry: its pack.

1 guard in   guard_in.py      4 personal retrieval   retrieval.py     7 the ring     ring/driver.py
2 session    session.py       5 general retrieval    retrieval.py     8 guard out    guard_out.py
3 rewrite    rewrite.py       6 pack                 pack.py          9 write-back   learning/
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from rondel.breaker.small_model import SmallModel
from rondel.common.times import zones
from rondel.core.calls.question import Unanswered
from rondel.core.entries import TurnPacked
from rondel.core.history import History
from rondel.core.journal import Journal
from rondel.core.state import RunState
from rondel.guard.incoming import suspicious
from rondel.settings.agent import AgentSettings
from rondel.tools.results import describe_error
from rondel.turn import retrieval, session
from rondel.turn.pack import Item, Pack, pack
from rondel.turn.retrieval import Sources

log = logging.getLogger("rondel")

T = TypeVar("T")

REWRITE_SECONDS = 5
_RETRIEVAL_SECONDS = 30
_LEFT_OUT_CHARS = 600  # Enough to tell which item it was.
_MOST_UNLEARNED = 8
_SENDING_SECONDS = 0.02  # A load that began sooner would slow the rewrite's request on its way out.


class _Person(NamedTuple):
    profile: Mapping[str, str] = {}
    hot: Mapping[str, str] = {}  # Their newest wishes about how to be answered, by id.
    remembers: bool = False  # Whether there is any memory to search.
    unlearned: Sequence[Item] = ()  # Newest first.


def has_stages(agent: AgentSettings, sources: Sources) -> bool:
    return bool(
        agent.memory or sources.knowledge or agent.model_by_segment or sources.tones or agent.needs_the_time
    )


class Stages:
    def __init__(self, journal: Journal, agent: AgentSettings, sources: Sources, ask: SmallModel) -> None:
        self._journal, self._agent, self._sources, self._ask = journal, agent, sources, ask
        self._state, self._who = journal.state, journal.state.identity
        remembers = agent.memory and self._who.user and not self._state.in_group
        self._memory = sources.memory if remembers else None
        self._seconds: dict[str, float] = {}
        self._errors: dict[str, str] = {}
        self._flags: list[str] = []
        self._untrusted: list[str] = []

    async def run(
        self,
        earlier: History,
        waiting: Callable[[], Awaitable[list[RunState]]],
    ) -> None:
        """`waiting` gives the thread's runs that wait."""
        agent = self._agent
        with self._timed("session"):  # Stage 2
            shown = [turn.identity.id for turn in earlier.turns.values()]
            profile, hot, remembers, unlearned = await self._or("profile", self._person(shown), _Person())
            recent = list(unlearned[:_MOST_UNLEARNED])
            pending = session.pending(others := await waiting())
            # A call that waits may be that of a sub-agent, which is marked where its parent is not.
            for other in others:
                self._untrusted += other.untrusted
                self._untrusted += (name for asked in other.waits.values() for name in asked.sources)

        query = self._state.input or ""
        if (remembers or self._sources.knowledge) and (exchanges := session.exchanges(earlier, self._state)):
            from rondel.turn.rewrite import rewrite

            with self._timed("rewrite"), self._loading(remembers), contextlib.suppress(Unanswered):  # Stage 3
                query = await rewrite(self._ask, exchanges, query)

        memories, knowledge = await asyncio.gather(  # Stages 4 and 5
            self._personal(query, hot, [*shown, *(item.id for item in recent)], remembers),
            self._general(query),
        )

        segment, tones = profile.get("segment", ""), self._sources.tones
        with self._timed("pack"):  # Stage 6
            made = pack(
                profile=profile if self._memory else {},
                hot=list(hot.values()),
                tone=tones.get(segment, tones.get("default")),
                memories=[*recent, *memories],
                knowledge=knowledge,
                pending=pending,
                now=time.time() if self._memory or agent.needs_the_time else None,
                zone=zones.of_profile(profile) or self._sources.zone,
                memory_slots=agent.memory_slots + len(recent),
                knowledge_slots=agent.knowledge_slots,
                tokens=agent.pack_tokens,
            )
        if len(unlearned) > len(recent) or any(item in recent for item in (*made.left_out, *made.shortened)):
            self._flags.append("stale_memory")
        self._record(made, query, segment if segment in agent.model_by_segment else None)

    async def _person(self, shown: list[str]) -> _Person:
        memory, who = self._sources.memory, self._who
        if memory is None or who.user is None:
            return _Person()
        if self._memory is None:  # Only for the segment and the time zone.
            return _Person(await memory.profile(who.tenant, who.user))
        card, remembers, said = await memory.at_start(who, self._ask.secrets, _MOST_UNLEARNED + 1, shown)
        hot = {item.id: item.text for item in card.hot}
        return _Person(card.profile, hot, remembers, retrieval.unlearned(said))

    @contextlib.contextmanager
    def _loading(self, remembers: bool) -> Iterator[None]:
        """Loads the person's memories while a model is waited for."""
        with contextlib.ExitStack() as stack:
            if self._memory and self._who.user and remembers:
                load = partial(self._memory.expect, self._who.tenant, self._who.user)
                stack.callback(asyncio.get_running_loop().call_later(_SENDING_SECONDS, load).cancel)
            yield

    async def _personal(
        self, query: str, hot: Mapping[str, str], shown: list[str], remembers: bool
    ) -> list[Item]:
        if not (self._memory and remembers and self._agent.memory_slots):
            return []
        with self._timed("personal"):
            found = retrieval.personal(
                self._memory,
                self._agent,
                self._who,
                query,
                hot=hot,
                shown=shown,
                degraded=partial(self._degraded, "personal"),
            )
            return await self._or("personal", found, [])

    async def _general(self, query: str) -> list[Item]:
        library, names = self._sources.library, self._sources.knowledge
        if not (library and names):
            return []
        with self._timed("general"):
            return await self._or(
                "general",
                retrieval.general(
                    library,
                    names,
                    query,
                    self._agent.knowledge_slots,
                    self._sources.untrusted,
                    partial(self._degraded, "general"),
                ),
                [],
            )

    async def _or(self, stage: str, work: Awaitable[T], nothing: T) -> T:
        """A failed retrieval degrades the turn, visibly, and does not end it."""
        try:
            async with asyncio.timeout(min(_RETRIEVAL_SECONDS, self._state.seconds_left(time.time()) / 3)):
                return await work
        except Exception as error:
            self._errors[stage] = self._ask.secrets.redact(describe_error(error))
            log.warning("%s goes on without %s retrieval. %s", self._who.id, stage, self._errors[stage])
            return nothing

    def _degraded(self, stage: str, problem: str) -> None:
        """The search went on without one of its models."""
        self._errors[stage] = self._ask.secrets.redact(problem)

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[stage] = round(time.monotonic() - start, 4)

    def _record(self, made: Pack, query: str, tier: str | None) -> None:
        flags = self._flags + ["degraded"] * bool(self._errors)
        flags += ["injection"] * any(suspicious(item.text) for item in made.registry.values())
        redact = self._ask.secrets.redact
        packed = TurnPacked(
            items={
                marker: _choice(item) | ({"shortened": True} if item in made.shortened else {})
                for marker, item in made.registry.items()
            },
            left_out=[
                _choice(item) | {"reason": "tokens" if item in made.crowded_out else "slots"}
                for item in made.left_out
            ],
            left_out_sources=[
                {"text": redact(item.text)[:_LEFT_OUT_CHARS], "source": item.source} for item in made.left_out
            ],
            seconds=self._seconds,
            failed=list(self._errors),
            tier=tier,
            flags=flags,
            untrusted=list(
                dict.fromkeys(
                    [*self._untrusted, *(item.untrusted for item in made.registry.values() if item.untrusted)]
                )
            ),
            text=redact(made.text),
            query=None if query == self._state.input else query,
            sources={
                at: {"text": redact(item.text), "source": item.source}
                | ({"untrusted": item.untrusted} if item.untrusted else {})
                for at, item in made.registry.items()
            },
            errors=self._errors,
        )
        self._journal.add(packed)


def _choice(item: Item) -> dict[str, Any]:
    why = {part: round(float(score), 4) for part, score in item.why.items()}
    return {"kind": item.kind, "id": item.id, "score": round(float(item.score), 4), "why": why}
