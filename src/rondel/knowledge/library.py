"""`Runtime.knowledge`: syncs, lists and searches the bodies of knowledge."""

import asyncio
import builtins
import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rondel.common import checks
from rondel.common.errors import ConfigError, NotFound, nearest
from rondel.embedding import calibration, language, reranker
from rondel.embedding.chores import Degraded
from rondel.embedding.vectors import Floats, Vectors
from rondel.embedding.words import unread_share
from rondel.knowledge import languages, pgvector, relevance, sync, tables
from rondel.knowledge.index import MultilingualNear, Near, PassageIndex
from rondel.knowledge.progress import Progress, bar
from rondel.knowledge.results import Document, Passage, Report
from rondel.settings.knowledge import Knowledge
from rondel.store.database import Database
from rondel.store.spend import accounts

__all__ = ["Document", "Library", "Passage", "Report"]

_CACHED_INDEXES = 8
# On PostgreSQL, only this many best passages by meaning, and as many by words, are ranked.
_CANDIDATES = 100


class Library:
    def __init__(self, db: Database, vectors: Vectors) -> None:
        self._db, self._vectors = db, vectors
        # One for each set of names, because word scores from separate indexes cannot be compared.
        self._indexes: dict[tuple[str, ...], tuple[list[str], PassageIndex]] = {}
        self._baseline: float | None = None
        self._loading = asyncio.Lock()

    async def sync(self, knowledge: Knowledge, *, progress: Progress | None = None) -> Report:
        """Stores what is new or changed, and drops what is gone. Calls `progress(stage, done, total)`."""
        if not isinstance(knowledge, Knowledge):
            raise ConfigError(f"sync takes a Knowledge(name, paths=[...]), not {type(knowledge).__name__}.")
        with bar(knowledge.name) as default, accounts.paying(self._db):
            report = await sync.sync(self._db, self._vectors, knowledge, progress or default)
            await languages.prepare(self._db, self._vectors, knowledge.name, progress or default)
        return report

    async def clear(self, name: str) -> Report:
        """Drops all that is stored of one knowledge. A sync never does, since a folder may be unmounted."""
        await self._known([name])
        return await sync.clear(self._db, self._vectors, name)

    async def list(self, name: str | None = None) -> builtins.list[Document]:
        """The stored files, with those that could not be read."""
        return await self._db.read(tables.documents, await self._known(None if name is None else [name]))

    async def search(
        self, query: str, *, names: Sequence[str] | None = None, k: int = 5
    ) -> builtins.list[Passage]:
        """The best `k` passages, however weak."""
        with accounts.paying(self._db):
            return await self._find(query, await self._known(names), k, strong_only=False)

    async def recall(
        self, query: str, names: Sequence[str], *, k: int, degraded: Degraded | None = None
    ) -> builtins.list[Passage]:
        """As `search`, without weak matches and copies. A name with nothing stored finds nothing.

        With `degraded`, it goes on without a model that is not ready soon, and calls that with the reason.
        """
        return await self._find(query, _names(names), k, strong_only=True, degraded=degraded)

    async def get(self, id: str) -> Passage:
        if found := await self._db.read(tables.get, checks.text("A passage's id", id)):
            return found
        raise NotFound(f"There is no passage {id[:100]!r}. Its file may have changed since it was cited.")

    async def warm(self, names: Sequence[str]) -> None:
        """Does now what would make the first search of these slow."""
        if (await self._index(_names(names))).vector_bytes:
            await self._vectors.warm()

    async def _known(self, names: Sequence[str] | None) -> Sequence[str]:
        stored = await self._db.read(tables.versions)
        for name in (wanted := sorted(stored) if names is None else _names(names)):
            if name not in stored:
                raise NotFound(f"No knowledge named {name!r} has been synced. {nearest(name, stored)}")
        return wanted

    async def _find(
        self, query: str, names: Sequence[str], k: int, *, strong_only: bool, degraded: Degraded | None = None
    ) -> builtins.list[Passage]:
        checks.count("k", k)
        if not checks.text("The query", query).strip() or not k:
            return []
        if strong_only and relevance.is_small_talk(query):
            return []
        index, vector = await self._index(names), None
        if index.vector_bytes and self._vectors.available:
            vector = await self._vectors.query(query)
            if index.vector_bytes != {vector.nbytes}:
                # A server can put another model behind the same name.
                for name in names:
                    await self._db.write(tables.drop_vectors, name, vector.nbytes)
                    with bar(name) as progress:
                        await sync.embed(self._db, self._vectors, name, progress)
                index, self._baseline = await self._index(names), None
            if strong_only and self._baseline is None:
                self._baseline = await calibration.baseline(self._vectors)
        baseline = (self._baseline or 0.0) if strong_only else None
        rerank = self._vectors.reranker
        rerank = rerank if rerank and await rerank.ready(degraded) else None
        most = max(k, reranker.PASSAGES) if rerank else k
        near = second = None
        if vector is not None:
            index, second = await self._second(index, query, names, most, degraded)
            near = await self._near(index, query, names, self._vectors.name, vector, most)
        unread = unread_share(query, self._vectors.name)
        found = await asyncio.to_thread(
            index.search, query, near, most, baseline=baseline, unread=unread, second=second
        )
        return (await asyncio.to_thread(_reranked, rerank, query, found))[:k] if rerank else found

    async def _near(
        self, index: PassageIndex, query: str, names: Sequence[str], model: str, vector: Floats, k: int
    ) -> Near:
        if self._db.dialect != "postgres":
            return vector
        most = max(_CANDIDATES, 4 * k)
        also = await asyncio.to_thread(index.best_by_words, query, most)
        return await self._db.read(pgvector.similarities, names, model, vector, most, also)

    async def _second(
        self, index: PassageIndex, query: str, names: Sequence[str], k: int, degraded: Degraded | None
    ) -> tuple[PassageIndex, MultilingualNear | None]:
        """The multilingual model's part, where the query or a passage is not English."""

        async def filled(column: str, lacking: NDArray[np.bool_]) -> PassageIndex:
            if not (meanings := index.meanings(lacking & index.embedded)):
                return index
            await languages.catch_up(self._db, self._vectors, column, meanings, degraded)
            return await self._index(names)

        if not (multilingual := self._vectors.multilingual):
            return index, None
        index = await filled("language", index.language == language.UNTOLD)
        asked = await multilingual.language_if_needed(query, index.language, index.words, degraded)
        if asked is None:
            return index, None
        wanted = language.beyond_english(asked, index.language)
        index = await filled("multilingual", wanted & ~index.has_multilingual)
        if not (usable := language.beyond_english(asked, index.language) & index.has_multilingual).any():
            return index, None
        vector = await multilingual.vectors.query(query)
        return index, MultilingualNear(
            await self._near(index, query, names, pgvector.MULTILINGUAL, vector, k), usable
        )

    async def _index(self, names: Sequence[str]) -> PassageIndex:
        # Read before the rows, so that an index is never older than the version that it is kept under.
        stored = await self._db.read(tables.versions)
        key = tuple(name for name in names if name in stored)
        version = [stored[name] for name in key]
        if (cached := self._indexes.get(key)) and cached[0] == version:
            return cached[1]
        async with self._loading:
            cached = self._indexes.pop(key, None)
            if not cached or cached[0] != version:
                rows = await self._db.read(tables.indexed, key, self._vectors.name) if key else []
                # A sync that was cut short, or a copy from SQLite, leaves vectors that are not indexed.
                for name in key:
                    await pgvector.refresh(self._db, name, self._vectors.name)
                cached = version, await asyncio.to_thread(PassageIndex, rows)
            self._indexes[key] = cached
            if len(self._indexes) > _CACHED_INDEXES:
                del self._indexes[next(iter(self._indexes))]
            return cached[1]


def _reranked(model: reranker.Reranker, query: str, found: list[Passage]) -> list[Passage]:
    first = found[: reranker.PASSAGES]
    texts = [f"{one.place}\n{one.text}".strip() for one in first]
    gains = model.of_passages(query, texts, [one.score for one in first])
    first = [
        dataclasses.replace(one, score=round(one.score + gain, 4), why=one.why | {"rerank": round(gain, 4)})
        for one, gain in zip(first, gains, strict=True)
    ]
    return sorted(first, key=lambda one: -one.score) + found[len(first) :]


def _names(names: Sequence[str]) -> list[str]:
    return sorted(set(checks.texts("names", names)))
