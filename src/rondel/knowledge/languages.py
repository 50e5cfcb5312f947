"""Notes each passage's language, and gives a multilingual vector to those that a search needs one for."""

import asyncio
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from rondel.embedding import language
from rondel.embedding.chores import Degraded
from rondel.embedding.vectors import Vectors
from rondel.knowledge import pgvector, tables
from rondel.knowledge.progress import Progress
from rondel.store.database import Database

_PER_WRITE = {"language": 500, "multilingual": 64}


async def prepare(db: Database, vectors: Vectors, name: str, progress: Progress) -> None:
    """Ends a sync. English passages wait for the first query in another language."""
    if not vectors.multilingual or not await asyncio.to_thread(lambda: vectors.available):
        return
    stored = await db.read(tables.languages, name, vectors.name)
    if untold := [meaning for meaning, told, _ in stored if told == language.UNTOLD]:
        await _fill(db, vectors, name, "language", untold)
        stored = await db.read(tables.languages, name, vectors.name)
    wanted = language.beyond_english(language.ENGLISH, np.array([told for _, told, _ in stored], np.int8))
    lacking = [
        meaning for (meaning, _, has), is_wanted in zip(stored, wanted, strict=True) if is_wanted and not has
    ]
    if lacking and await vectors.multilingual.ready(None):
        await _fill(db, vectors, name, "multilingual", lacking, progress)


async def catch_up(
    db: Database,
    vectors: Vectors,
    column: str,
    meanings: Mapping[str, Sequence[str]],
    degraded: Degraded | None,
) -> None:
    """Fills `column` for a search. `meanings` are by the name of their knowledge."""
    assert vectors.multilingual
    await asyncio.gather(
        *(
            vectors.multilingual.chores.done(
                (name, column),
                f"Preparing the knowledge {name!r} for other languages",
                functools.partial(_fill, db, vectors, name, column, some),
                degraded,
            )
            for name, some in meanings.items()
        )
    )


async def _fill(
    db: Database,
    vectors: Vectors,
    name: str,
    column: str,
    meanings: Sequence[str],
    progress: Progress | None = None,
) -> None:
    assert vectors.multilingual
    make = vectors.multilingual.languages if column == "language" else vectors.multilingual.packed
    for start in range(0, len(meanings), _PER_WRITE[column]):
        batch = meanings[start : start + _PER_WRITE[column]]
        if texts := await db.read(tables.lacking, name, vectors.name, column, batch):
            values = await make(list(texts.values()))
            await db.write(tables.fill, name, column, dict(zip(texts, values, strict=True)))
        if progress:
            progress("embedding", start + len(batch), len(meanings))
    if column == "multilingual":
        await pgvector.refresh(db, name, vectors.name)
    await db.write(tables.announce, name)
