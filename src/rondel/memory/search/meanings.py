"""Gives memories their vectors: as they are stored, or at the first search that finds them without."""

import asyncio
import itertools
import logging
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rondel.embedding import calibration, language
from rondel.embedding.chores import Degraded
from rondel.embedding.multilingual import Across, Multilingual
from rondel.embedding.vectors import Floats, Progress, Vectors
from rondel.memory import rows
from rondel.memory.rows import THEIRS, PersonKey, Row
from rondel.memory.search.index import VECTOR, MemoryIndex
from rondel.memory.search.indexes import MemoryIndexes
from rondel.store.database import Database
from rondel.store.transaction import Transaction, escape

log = logging.getLogger("rondel")

T = TypeVar("T")

_PAGE = 256
_FEW = 8


class QueryVectors(NamedTuple):
    """What a query is compared by. With no `vector`, words alone decide."""

    vector: Floats | None = None
    baseline: float = 0
    across: Across | None = None


class Meanings:
    def __init__(self, db: Database, vectors: Vectors, indexes: MemoryIndexes) -> None:
        self._db, self._vectors, self._indexes = db, vectors, indexes
        self._name = escape(vectors.name)
        # A hosted model is not measured, since some person's search would be charged for it.
        self._baseline = None if vectors.name.startswith("local:") else 0.0
        self._embedding: weakref.WeakValueDictionary[PersonKey, asyncio.Lock] = weakref.WeakValueDictionary()

    async def embedded(
        self, who: PersonKey, new: Sequence[Row], progress: Progress | None = None, *, wait: bool = True
    ) -> list[Row]:
        """The rows with their vectors, where an embedder is at hand.

        Without `wait`, a multilingual model that is not loaded yet is left to the next search.
        """
        if not new or not self._vectors.available:
            return list(new)
        texts = await _for_each(new, lambda _, one: rows.embedded_text(one.speaker, one.text))
        vectors = await self._vectors.embed(texts, progress=progress)
        languages: Sequence[int | None] = [None] * len(new)
        second: dict[int, bytes] = {}
        if multilingual := self._vectors.multilingual:
            languages = await multilingual.languages(texts)
            if multilingual.is_loaded or (
                wait and language.OTHER in languages and await multilingual.ready(None)
            ):
                # A vector that a search has to add makes every process load the person again.
                every = self._indexes.is_multilingual(who)
                some = [row for row, one in enumerate(languages) if every or one != language.ENGLISH]
                packed = await multilingual.packed([texts[row] for row in some], urgent=False)
                second = dict(zip(some, packed, strict=True))
        return await _for_each(
            new,
            lambda row, one: one._replace(
                embedder=self._name,
                vector=vectors[row].astype(VECTOR).tobytes(),
                language=languages[row],
                multilingual=second.get(row),
            ),
        )

    async def for_query(
        self, who: PersonKey, query: str, progress: Progress | None, degraded: Degraded | None
    ) -> tuple[MemoryIndex, QueryVectors]:
        index = await self._indexes.current(who)
        if not index or not self._vectors.available:
            return index, QueryVectors()
        vector = await self._vectors.query(query)
        if index.lacks(len(vector)):
            async with self._embedding.setdefault(who, asyncio.Lock()):
                # Whoever held the lock may have done the work.
                ids = (await self._indexes.current(who)).lacks(len(vector))
                await self._fill(who, ids, ("embedder", "vector"), self._named_vectors, progress)
            index = await self._indexes.current(who)
        if self._baseline is None:
            self._baseline = await calibration.baseline(self._vectors)
        across = None
        if multilingual := self._vectors.multilingual:
            index, across = await self._across(multilingual, who, index, query, progress, degraded)
        if index.vectors.shape[1] != len(vector):
            return index, QueryVectors()
        return index, QueryVectors(vector, self._baseline, across)

    async def _across(
        self,
        multilingual: Multilingual,
        who: PersonKey,
        index: MemoryIndex,
        query: str,
        progress: Progress | None,
        degraded: Degraded | None,
    ) -> tuple[MemoryIndex, Across | None]:
        async def filled(
            column: str, lacking: Any, make: Callable[[list[str]], Awaitable[list[Any]]]
        ) -> MemoryIndex:
            async def values(texts: list[str]) -> list[tuple[Any, ...]]:
                return [(one,) for one in await make(texts)]

            if not (ids := [index.ids[row] for row in np.flatnonzero(lacking)]):
                return index
            await multilingual.chores.done(
                (who, column, bool(lacking.all())),
                "Preparing the memories for other languages",
                lambda: self._fill(
                    who, ids, (column,), values, progress if column == "multilingual" else None
                ),
                degraded,
            )
            return await self._indexes.current(who)

        index = await filled("language", index.language == language.UNTOLD, multilingual.languages)
        asked = await multilingual.language_if_needed(query, index.language, index.words, degraded)
        if asked is None:
            return index, None
        wanted = language.beyond_english(asked, index.language)
        # To tell that a German memory outdates an English one takes the same model's vector of each.
        wanted |= wanted.mean() >= language.MIXED
        index = await filled("multilingual", wanted & ~index.has_multilingual, multilingual.packed)
        wanted = language.beyond_english(asked, index.language)
        if not (usable := wanted & index.has_multilingual).any():
            return index, None
        is_foreign = asked != language.ENGLISH and bool(wanted.all())
        return index, Across(await multilingual.vectors.query(query), usable, is_foreign)

    async def _named_vectors(self, texts: list[str]) -> list[tuple[Any, ...]]:
        vectors = await self._vectors.embed(texts, urgent=True)
        return [(self._name, row.astype(VECTOR).tobytes()) for row in vectors]

    async def _fill(
        self,
        who: PersonKey,
        ids: list[str],
        columns: Sequence[str],
        make: Callable[[list[str]], Awaitable[list[tuple[Any, ...]]]],
        progress: Progress | None,
    ) -> None:
        """Stores page by page, so that work which is cut short is not lost."""
        if len(ids) > _PAGE and not progress and "language" not in columns:
            log.warning("Embedding %d memories of one person, once.", len(ids))
        for start in range(0, len(ids), _PAGE):
            page = await self._db.read(_texts, who, ids[start : start + _PAGE])
            made = await make([text for _, _, text in page])
            updates = [
                (*values, *who, id, digest) for (id, digest, _), values in zip(page, made, strict=True)
            ]
            done = min(start + _PAGE, len(ids))
            # Searches go on during the other kinds of work, and would load everything again after each page.
            await self._db.write(
                _set, who, columns, updates, announce="vector" in columns or done == len(ids)
            )
            if progress:
                progress(done, len(ids))


async def _for_each(new: Sequence[Row], make: Callable[[int, Row], T]) -> list[T]:
    """`make` is given each row and its place. An import has enough of them to need a thread."""
    made = itertools.starmap(make, enumerate(new))
    return await asyncio.to_thread(lambda: list(made)) if len(new) > _FEW else list(made)


def _texts(tx: Transaction, who: PersonKey, ids: list[str]) -> list[tuple[str, str, str]]:
    found = rows.among(tx, "SELECT id, digest, speaker, text FROM memories WHERE {} AND id IN ({})", who, ids)
    return [(id, digest, rows.embedded_text(speaker, text)) for id, digest, speaker, text in found]


def _set(
    tx: Transaction, who: PersonKey, columns: Sequence[str], updates: list[Any], *, announce: bool
) -> None:
    # Not `rows.lock`, which would bring back the row of a person who was erased meanwhile.
    tx.lock(f"SELECT 1 FROM people WHERE {THEIRS}", who)
    changes = ", ".join(f"{column} = ?" for column in columns)
    tx.execute_many(f"UPDATE memories SET {changes} WHERE {THEIRS} AND id = ? AND digest = ?", updates)
    if announce:
        rows.changed(tx, who)
