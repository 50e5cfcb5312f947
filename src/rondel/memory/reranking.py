"""What the reranker is shown of a person's best matches."""

import asyncio

from rondel.embedding.reranker import Reranker
from rondel.memory import rows
from rondel.memory.index import MemoryIndex
from rondel.memory.items import Hit, Item
from rondel.memory.rows import PersonKey
from rondel.store.database import Database
from rondel.store.transaction import escape

_BEFORE_CHARS = 120


async def gains(
    db: Database, who: PersonKey, model: Reranker, index: MemoryIndex, query: str, hits: list[Hit]
) -> dict[str, float]:
    """By id. Facts are put in order among themselves, and so are episodes."""
    before = await asyncio.to_thread(index.before, {escape(hit.id) for hit in hits})
    lines = {escape(one.id): one for one in await db.read(rows.by_id, who, before.values())} if before else {}
    found: dict[str, float] = {}
    for kind in sorted({hit.kind for hit in hits}):
        some = {escape(hit.id): hit for hit in hits if hit.kind == kind}
        texts = [rows.spoken(hit.speaker, hit.text) for hit in some.values()]
        settings = [_setting(hit, lines.get(before.get(id, ""))) for id, hit in some.items()]
        # Which of two memories is the newer is settled again afterwards.
        scores = [hit.score - hit.why.get("newer", 0) for hit in some.values()]
        each = await asyncio.to_thread(
            model.gains,
            query,
            texts,
            scores,
            facts=kind == "fact",
            settings=settings if kind == "episode" else (),
        )
        found |= zip(some, each, strict=True)
    return found


def _setting(episode: Item, before: Item | None) -> str:
    """A line such as "Yesterday, with my sister" answers only beside its date and the line before it."""
    day = f"{rows.MONTHS[episode.at.month - 1]} {episode.at.day}, {episode.at.year}. "
    return day + (f"{rows.spoken(before.speaker, before.text[-_BEFORE_CHARS:])} " if before else "")
