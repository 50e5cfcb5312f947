"""Caches the indexes of the people who were searched last, in step with the store and the embedder."""

import asyncio
import logging
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from rondel.embedding.vectors import Floats, Progress, Vectors
from rondel.memory import rows
from rondel.memory.index import COLUMNS, VECTOR, MemoryIndex
from rondel.memory.rows import THEIRS, PersonKey, Row
from rondel.store.database import Database
from rondel.store.transaction import Transaction, escape

log = logging.getLogger("rondel")

_CACHE_BYTES = 128_000_000
_PAGE = 256


class MemoryIndexes:
    def __init__(self, db: Database, vectors: Vectors) -> None:
        self._db = db
        self._vectors = vectors
        self._name = escape(vectors.name)
        self._cache: OrderedDict[PersonKey, MemoryIndex] = OrderedDict()
        self._bytes = 0
        self._loading: dict[PersonKey, asyncio.Task[MemoryIndex]] = {}
        self._embedding: weakref.WeakValueDictionary[PersonKey, asyncio.Lock] = weakref.WeakValueDictionary()

    async def embedded(self, new: Sequence[Row], progress: Progress | None = None) -> list[Row]:
        """The rows with their vectors, where an embedder is at hand."""
        if not new or not self._vectors.available:
            return list(new)
        texts = await asyncio.to_thread(lambda: [rows.embedded_text(one.speaker, one.text) for one in new])
        vectors = await self._vectors.embed(texts, progress=progress)
        return await asyncio.to_thread(
            lambda: [
                one._replace(embedder=self._name, vector=vector.astype(VECTOR).tobytes())
                for one, vector in zip(new, vectors, strict=True)
            ]
        )

    def expect(self, who: PersonKey) -> None:
        def loaded(task: asyncio.Task[MemoryIndex]) -> None:
            del self._loading[who]
            if not task.cancelled():
                task.exception()  # The search meets the same error, and reports it.

        if who not in self._loading:
            self._loading[who] = asyncio.create_task(self._load(who))
            self._loading[who].add_done_callback(loaded)

    async def for_query(
        self, who: PersonKey, query: str, progress: Progress | None = None
    ) -> tuple[MemoryIndex, Floats | None]:
        """The index, and the query's vector if there is anything to compare it with."""
        if loading := self._loading.get(who):
            await asyncio.wait([loading])
        index = await self._load(who)
        if not index or not self._vectors.available:
            return index, None
        vector = await self._vectors.query(query)
        if index.lacks(len(vector)):
            async with self._embedding.setdefault(who, asyncio.Lock()):
                # Whoever held the lock may have done the work.
                await self._embed_again(who, (await self._load(who)).lacks(len(vector)), progress)
            index = await self._load(who)
        return index, vector if index.vectors.shape[1] == len(vector) else None

    def versions(self) -> dict[PersonKey, str]:
        return {who: index.version for who, index in self._cache.items()}

    def drop(self, who: PersonKey) -> None:
        if (index := self._cache.pop(who, None)) is not None:
            self._bytes -= index.nbytes

    async def _load(self, who: PersonKey) -> MemoryIndex:
        index = self._cache.get(who)
        version, next_n, found = await self._db.read(_new_rows, who, self._name, index)
        earlier = index if index is not None and index.version == version else None
        if earlier is None or earlier.next_n != next_n:
            index = await asyncio.to_thread(MemoryIndex, version, next_n, found, earlier, self._vectors.name)
        assert index is not None
        self.drop(who)
        self._cache[who] = index
        self._bytes += index.nbytes
        while self._bytes > _CACHE_BYTES and len(self._cache) > 1:
            self.drop(next(iter(self._cache)))
        return index

    async def _embed_again(self, who: PersonKey, ids: list[str], progress: Progress | None) -> None:
        """Stores page by page, so that work which is cut short is not lost."""
        if len(ids) > _PAGE and not progress:
            log.warning("Embedding %d memories of one person with %s, once.", len(ids), self._vectors.name)
        for start in range(0, len(ids), _PAGE):
            page = await self._db.read(_texts, who, ids[start : start + _PAGE])
            vectors = await self._vectors.embed([text for _, _, text in page])
            updates = [
                (self._name, vector.astype(VECTOR).tobytes(), *who, id, digest)
                for (id, digest, _), vector in zip(page, vectors, strict=True)
            ]
            await self._db.write(_set_vectors, who, updates)
            done = min(start + _PAGE, len(ids))
            log.info("Embedded %d of %d memories.", done, len(ids))
            if progress:
                progress(done, len(ids))


def _new_rows(
    tx: Transaction, who: PersonKey, embedder: str, index: MemoryIndex | None
) -> tuple[str, int, list[Any]]:
    """The person's version and next number, and the rows that the index lacks."""
    [(version, next_n)] = tx.execute(f"SELECT version, next_n FROM people WHERE {THEIRS}", who) or [("", 0)]
    start = index.next_n if index is not None and index.version == version else 0
    if start == next_n:
        return version, next_n, []
    found = tx.execute(
        f"SELECT {COLUMNS}, CASE WHEN embedder = ? THEN vector END FROM memories "
        f"WHERE {THEIRS} AND n >= ? AND n < ? AND replaced_at IS NULL ORDER BY n",
        (embedder, *who, start, next_n),
    )
    return version, next_n, found


def _texts(tx: Transaction, who: PersonKey, ids: list[str]) -> list[tuple[str, str, str]]:
    found = rows.among(tx, "SELECT id, digest, speaker, text FROM memories WHERE {} AND id IN ({})", who, ids)
    return [(id, digest, rows.embedded_text(speaker, text)) for id, digest, speaker, text in found]


def _set_vectors(tx: Transaction, who: PersonKey, updates: list[Any]) -> None:
    # Not `rows.lock`, which would bring back the row of a person who was erased meanwhile.
    tx.lock(f"SELECT 1 FROM people WHERE {THEIRS}", who)
    sql = f"UPDATE memories SET embedder = ?, vector = ? WHERE {THEIRS} AND id = ? AND digest = ?"
    tx.execute_many(sql, updates)
    rows.changed(tx, who)
