"""Caches the indexes of the people who were searched last, in step with the store."""

import asyncio
import contextlib
import functools
from collections import OrderedDict
from typing import Any

from rondel.common import heavy
from rondel.memory.rows import THEIRS, PersonKey
from rondel.memory.search.index import COLUMNS, MemoryIndex
from rondel.store.database import Database
from rondel.store.transaction import Transaction, escape

_CACHE_BYTES = 128_000_000
# Other people's reads get their turn between pages.
_PAGE = 1_000
_LONG_LOADS_AT_ONCE = 2


class MemoryIndexes:
    def __init__(self, db: Database, embedder: str) -> None:
        self._db, self._embedder = db, embedder
        self._cache: OrderedDict[PersonKey, MemoryIndex] = OrderedDict()
        self._bytes = 0
        self._loading: dict[PersonKey, asyncio.Task[MemoryIndex]] = {}
        self._long_loads = asyncio.Semaphore(_LONG_LOADS_AT_ONCE)

    def expect(self, who: PersonKey) -> None:
        self._start(who, None)

    async def current(self, who: PersonKey) -> MemoryIndex:
        """Searches that come at once share one load."""
        earlier = None
        # A load that is under way may have missed what the caller has just stored.
        if loading := self._loading.get(who):
            earlier = await asyncio.shield(loading)
        return await asyncio.shield(self._start(who, earlier))

    def is_multilingual(self, who: PersonKey) -> bool:
        """Whether all of the person's memories have a multilingual vector, as far as the cache knows."""
        return bool((index := self._cache.get(who)) and index.has_multilingual.all())

    def versions(self) -> dict[PersonKey, str]:
        return {who: index.version for who, index in self._cache.items()}

    def drop(self, who: PersonKey) -> None:
        if (index := self._cache.pop(who, None)) is not None:
            self._bytes -= index.nbytes

    def _start(self, who: PersonKey, earlier: MemoryIndex | None) -> asyncio.Task[MemoryIndex]:
        if who not in self._loading or self._loading[who].done():
            self._loading[who] = asyncio.create_task(self._load(who, earlier))
            self._loading[who].add_done_callback(functools.partial(self._loaded, who))
        return self._loading[who]

    def _loaded(self, who: PersonKey, task: asyncio.Task[MemoryIndex]) -> None:
        if self._loading.get(who) is task:
            del self._loading[who]
        if not task.cancelled():
            task.exception()  # Marks the error as seen, since nobody may be waiting.

    async def _load(self, who: PersonKey, index: MemoryIndex | None) -> MemoryIndex:
        index, name = self._cache.get(who, index), escape(self._embedder)
        version, start, end, found = await self._db.read(_first_page, who, name, index)
        if index is not None and index.version != version:
            self.drop(who)
            index = None
        if index is None or index.next_n != end:
            # A change between pages gives the person a new version, so the next search loads again.
            rest = range(start + _PAGE, end, _PAGE)
            async with self._long_loads if rest else contextlib.nullcontext():
                with heavy.under_way():
                    for first in rest:
                        found += await self._db.read(_page, who, name, first, end)
                    index = await asyncio.to_thread(MemoryIndex, version, end, found, index, self._embedder)
        self.drop(who)
        self._cache[who] = index
        self._bytes += index.nbytes
        while self._bytes > _CACHE_BYTES and len(self._cache) > 1:
            self.drop(next(iter(self._cache)))
        return index


def _first_page(
    tx: Transaction, who: PersonKey, embedder: str, index: MemoryIndex | None
) -> tuple[str, int, int, list[Any]]:
    """The person's version, the numbers of the rows that the index lacks, and the first of those rows."""
    [(version, end)] = tx.execute(f"SELECT version, next_n FROM people WHERE {THEIRS}", who) or [("", 0)]
    start = index.next_n if index is not None and index.version == version else 0
    return version, start, end, _page(tx, who, embedder, start, end) if start < end else []


def _page(tx: Transaction, who: PersonKey, embedder: str, start: int, end: int) -> list[Any]:
    return tx.execute(
        f"SELECT {COLUMNS}, multilingual, CASE WHEN embedder = ? THEN vector END FROM memories "
        f"WHERE {THEIRS} AND n >= ? AND n < ? AND replaced_at IS NULL ORDER BY n",
        (embedder, *who, start, min(start + _PAGE, end)),
    )
