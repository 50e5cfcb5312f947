"""What a turn, its write-back and its tools ask of a person's memory."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Collection

from rondel.common import checks, heavy
from rondel.common.secrets import Secrets
from rondel.core.calls.question import AtSpendCap
from rondel.core.entries import Identity
from rondel.embedding import reranker, words
from rondel.embedding.chores import Degraded
from rondel.embedding.hosted import EmbeddingFailed
from rondel.embedding.vectors import Progress, Vectors
from rondel.memory import card, rows
from rondel.memory.adding import learning, unlearned
from rondel.memory.adding.learning import Lesson, Prepared
from rondel.memory.adding.unlearned import UnlearnedMessage
from rondel.memory.items import Card, Hit
from rondel.memory.rows import PersonKey
from rondel.memory.search import reranking
from rondel.memory.search.indexes import MemoryIndexes
from rondel.memory.search.meanings import Meanings
from rondel.memory.search.ranking import Match, Ranked
from rondel.store.database import Database
from rondel.store.transaction import escape

log = logging.getLogger("rondel")

# Recall ranks this many more than it needs, because it leaves some out.
_EXTRA_HITS = 20


class Recall:
    def __init__(self, db: Database, vectors: Vectors) -> None:
        self.db = db
        self.indexes = MemoryIndexes(db, vectors.name)
        self.meanings = Meanings(db, vectors, self.indexes)
        self._vectors = vectors

    async def warm(self) -> None:
        await self._vectors.warm()

    def expect(self, tenant: str | None, user: str) -> None:
        """Starts to load what a search of this person will need."""
        self.indexes.expect(rows.person(tenant, user))

    async def profile(self, tenant: str | None, user: str) -> dict[str, str]:
        return await self.db.read(card.profile, rows.person(tenant, user))

    async def at_start(
        self, who: Identity, secrets: Secrets, most: int, shown: Collection[str]
    ) -> tuple[Card, bool, list[UnlearnedMessage]]:
        """The card, whether there is anything to search, and the messages that are still to be learned from.

        They are read at one moment, so that what is being learned is in one of them at least.
        """
        assert who.user
        person = rows.person(who.tenant, who.user)
        known, has_any, said = await self.db.read(
            lambda tx: (
                card.read(tx, person),
                rows.has_any(tx, person),
                unlearned.newest(tx, who, most, shown),
            )
        )
        kept = await heavy.if_long(
            who.person,
            "".join(one.text for one in said),
            lambda: [one._replace(text=unlearned.kept(one.text, secrets)) for one in said],
        )
        return known, has_any, kept

    async def recall(
        self,
        tenant: str | None,
        user: str,
        query: str,
        *,
        k: int,
        skip_runs: Collection[str] = (),
        degraded: Degraded | None = None,
    ) -> list[Hit]:
        """The best `k`, without weak matches, the episodes of `skip_runs`, or episodes that add nothing."""
        who, skipped = rows.person(tenant, user), frozenset(skip_runs)
        hits = await self.best(
            who,
            query,
            lambda match, most: match.best(most, match.strong(), skipped),
            k + _EXTRA_HITS,
            degraded=degraded,
        )
        return _without_echoes(hits, k)

    async def neighbours(self, tenant: str | None, user: str, text: str, *, k: int) -> list[Hit]:
        """Current facts that the text may repeat or contradict. Likeness cannot tell which, if either."""
        return await self.hits(
            rows.person(tenant, user),
            text,
            lambda match: match.closest(~match.index.is_episode, k),
            degraded=log.info,
        )

    async def prepare(self, lesson: Lesson) -> Prepared:
        """Does the slow work, so that `learning.apply` need not."""
        said = "".join([lesson.episode or "", *(fact.text for fact in lesson.facts)])
        _, episode, facts = await heavy.if_long(
            (lesson.tenant, lesson.user), said, lambda: learning.draft(lesson)
        )
        done = [row for _, row in facts] + ([episode] if episode else [])
        # Rows can be stored without vectors. The next search gives them theirs.
        with contextlib.suppress(AtSpendCap, EmbeddingFailed):
            done = await self.meanings.embedded(rows.person(lesson.tenant, lesson.user), done, wait=False)
        episode = done.pop() if episode else None
        return Prepared(lesson, episode, [(fact, row) for (fact, _), row in zip(facts, done, strict=True)])

    async def described(self, who: PersonKey, text: str, k: int) -> list[Hit]:
        hits = await self.hits(who, text, lambda match: match.closest(match.sure(), k))
        return [hit for hit in hits if not _only_inherits(hit, text)]

    async def hits(
        self,
        who: PersonKey,
        query: str,
        choose: Callable[[Match], list[Ranked]],
        degraded: Degraded | None = None,
    ) -> list[Hit]:
        match = await self._match(who, query, None, degraded)
        return await self._read(who, await asyncio.to_thread(lambda: choose(match()))) if match else []

    async def best(
        self,
        who: PersonKey,
        query: str,
        choose: Callable[[Match, int], list[Ranked]],
        k: int,
        *,
        progress: Progress | None = None,
        degraded: Degraded | None = None,
    ) -> list[Hit]:
        """As `hits`, with the reranker's say if there is one. `choose` is told how many to give."""
        if not (matching := await self._match(who, query, progress, degraded)):
            return []
        second = self._vectors.reranker
        if not second or not await second.ready(degraded):
            return await self._read(who, await asyncio.to_thread(lambda: choose(matching(), k)))
        match = await asyncio.to_thread(matching)
        first = await self._read(who, await asyncio.to_thread(choose, match, reranker.MEMORIES))
        match.gains = await reranking.gains(self.db, who, second, match.index, query, first)
        return await self._read(who, await asyncio.to_thread(choose, match, k))

    async def _match(
        self, who: PersonKey, query: str, progress: Progress | None, degraded: Degraded | None
    ) -> Callable[[], Match] | None:
        """What to call, in a thread, to compare the query with the memories. None if there are none."""
        if not checks.text("The query", query).strip():
            return None
        index, asked = await self.meanings.for_query(who, query, progress, degraded)
        return functools.partial(Match, index, query, asked) if index else None

    async def _read(self, who: PersonKey, ranked: list[Ranked]) -> list[Hit]:
        if not ranked:
            return []
        # The text is read only now, so what was forgotten meanwhile stays away.
        found = await self.db.read(rows.by_id, who, [one.id for one in ranked])
        current = {escape(item.id): item for item in found if item.current}
        return [Hit(**vars(current[id]), score=score, why=why) for id, score, why in ranked if id in current]


def _only_inherits(hit: Hit, description: str) -> bool:
    """Whether the words that it matched are those of a fact that it replaced, and so describe the past."""
    asked, own = words.terms(description), words.terms(f"{hit.text} {hit.attribute or ''}")
    return (
        hit.kind == "fact" and hit.why.get("words", 0) > 0 and words.beyond(asked, own, len(asked)) == asked
    )


def _without_echoes(hits: list[Hit], k: int) -> list[Hit]:
    """The first `k`, less the episodes that a chosen fact came from or that repeat a better hit's words."""
    first: dict[tuple[str | None, str], Hit] = {}
    for hit in hits:
        first.setdefault((hit.speaker, hit.text.casefold()), hit)
    hits = list(first.values())
    while True:
        told = {run for hit in hits[:k] if hit.kind == "fact" for run in hit.runs}
        rest = [hit for hit in hits if hit.kind == "fact" or told.isdisjoint(hit.runs)]
        if len(rest) == len(hits):
            return hits[:k]
        hits = rest
