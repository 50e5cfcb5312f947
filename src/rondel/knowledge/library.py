"""`Runtime.knowledge`: syncs, lists and searches the bodies of knowledge."""

import asyncio
import builtins
from collections.abc import Sequence

from rondel.common import checks
from rondel.common.errors import ConfigError, NotFound, nearest
from rondel.embedding.vectors import Floats, Vectors
from rondel.embedding.words import unread_share
from rondel.knowledge import pgvector, relevance, sync, tables
from rondel.knowledge.index import PassageIndex
from rondel.knowledge.progress import Progress, bar
from rondel.knowledge.results import Document, Passage, Report
from rondel.settings.knowledge import Knowledge
from rondel.store import accounts
from rondel.store.database import Database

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
            return await sync.sync(self._db, self._vectors, knowledge, progress or default)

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

    async def recall(self, query: str, names: Sequence[str], *, k: int) -> builtins.list[Passage]:
        """As `search`, without weak matches and copies. A name with nothing stored finds nothing."""
        return await self._find(query, _names(names), k, strong_only=True)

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
        self, query: str, names: Sequence[str], k: int, *, strong_only: bool
    ) -> builtins.list[Passage]:
        checks.count("k", k)
        if not checks.text("The query", query).strip() or not k:
            return []
        if strong_only and relevance.is_small_talk(query):
            return []
        index, vector = await self._index(names), None
        if len(index.vector_bytes) > 0 and await asyncio.to_thread(lambda: self._vectors.available):
            vector = await self._vectors.query(query)
            if index.vector_bytes != {vector.nbytes}:
                # A server can put another model behind the same name.
                for name in names:
                    await self._db.write(tables.drop_vectors, name, vector.nbytes)
                    with bar(name) as progress:
                        await sync.embed(self._db, self._vectors, name, progress)
                index, self._baseline = await self._index(names), None
            if strong_only and self._baseline is None:
                self._baseline = await relevance.baseline(self._vectors)
        baseline = (self._baseline or 0.0) if strong_only else None
        near: Floats | dict[str, float] | None = vector
        if vector is not None and self._db.dialect == "postgres":
            most = max(_CANDIDATES, 4 * k)
            also = await asyncio.to_thread(index.best_by_words, query, most)
            near = await self._db.read(pgvector.similarities, names, self._vectors.name, vector, most, also)
        unread = unread_share(query, self._vectors.name)
        return await asyncio.to_thread(index.search, query, near, k, baseline=baseline, unread=unread)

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


def _names(names: Sequence[str]) -> list[str]:
    return sorted(set(checks.texts("names", names)))
