"""What the reranker is shown of a person's best matches."""

import asyncio

from rondel.embedding.reranker import Reranker
from rondel.memory import rows
from rondel.memory.items import Hit, Item
from rondel.memory.rows import PersonKey
from rondel.memory.search.index import MemoryIndex
from rondel.store.database import Database
from rondel.store.transaction import escape

_BEFORE_CHARS = 120
# The parts of an episode's score that the cross-encoder does not weigh, and what the others still count for.
_UNREAD_PARTS = ("thread", "speaker", "length", "question")
_READ_SHARE = 0.2


async def gains(
    db: Database, who: PersonKey, model: Reranker, index: MemoryIndex, query: str, hits: list[Hit]
) -> dict[str, float]:
    """By id. Facts are put in order among themselves, and so are episodes."""
    before = await asyncio.to_thread(index.before, {escape(hit.id) for hit in hits})
    lines = {escape(one.id): one for one in await db.read(rows.by_id, who, before.values())} if before else {}

    def judged() -> dict[str, float]:
        facts, episodes = ([hit for hit in hits if hit.kind == kind] for kind in ("fact", "episode"))
        settings = [_setting(hit, lines.get(before.get(escape(hit.id), ""))) for hit in episodes]
        each = model.of_facts(query, _texts(facts), _scores(facts))
        each += model.of_episodes(query, _texts(episodes), _scores(episodes), settings, _priors(episodes))
        return {escape(hit.id): gain for hit, gain in zip([*facts, *episodes], each, strict=True)}

    return await asyncio.to_thread(judged)


def _texts(hits: list[Hit]) -> list[str]:
    return [rows.spoken(hit.speaker, hit.text) for hit in hits]


def _scores(hits: list[Hit]) -> list[float]:
    """Which of two memories is the newer is settled again afterwards."""
    return [hit.score - hit.why.get("newer", 0) for hit in hits]


def _priors(episodes: list[Hit]) -> list[float]:
    """The cross-encoder weighs words and neighbours better than the score does, so those count little."""
    scores = _scores(episodes)
    unread = [sum(hit.why.get(part, 0) for part in _UNREAD_PARTS) for hit in episodes]
    best = max([1e-3, *scores])
    return [
        (whole + _READ_SHARE * (score - whole)) / best for score, whole in zip(scores, unread, strict=True)
    ]


def _setting(episode: Item, before: Item | None) -> str:
    """A line such as "Yesterday, with my sister" answers only beside its date and the line before it."""
    day = f"{rows.MONTHS[episode.at.month - 1]} {episode.at.day}, {episode.at.year}. "
    return day + (f"{rows.spoken(before.speaker, before.text[-_BEFORE_CHARS:])} " if before else "")
