"""A person's search of their own memory: only what matches, of the kind that they are looking at."""

import asyncio

from rondel.common import heavy
from rondel.common.errors import ConfigError
from rondel.embedding import words
from rondel.memory import pages
from rondel.memory.items import Item, Kind
from rondel.memory.recall import Recall
from rondel.memory.rows import PersonKey
from rondel.memory.search.ranking import Match, Ranked


async def page(
    recall: Recall,
    who: PersonKey,
    query: str,
    kind: Kind | None,
    history: bool,
    limit: int,
    cursor: str | None,
) -> tuple[list[Item], str | None]:
    """Best first. What has been replaced is in no index, so it is found by its words, and comes last."""
    if not (cursor is None or (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10)):
        raise ConfigError("This is no cursor of a search of memories. Give the `next` of the page before.")
    start = int(cursor or 0)
    end = start + limit

    def choose(match: Match) -> list[Ranked]:
        among = match.strong()
        if kind:
            among &= match.index.is_episode == (kind == "episode")
        return match.closest(among, end + 1)

    found: list[Item] = [*await recall.hits(who, query, choose)]
    if history and len(found) <= end:
        found += await _replaced(recall, who, query, kind, end + 1 - len(found))
    return found[start:end], str(end) if found[end:] else None


async def _replaced(recall: Recall, who: PersonKey, query: str, kind: Kind | None, most: int) -> list[Item]:
    asked, found, cursor = words.terms(query), list[Item](), None

    def with_every_word(items: list[Item]) -> list[Item]:
        return [one for one in items if not (one.current or words.beyond(asked, words.terms(one.text), 1))]

    while asked and len(found) < most:
        with heavy.under_way():
            items, cursor = await recall.db.read(pages.newest, who, kind, True, pages.MOST_ITEMS, cursor)
            found += await asyncio.to_thread(with_every_word, items)
        if cursor is None:
            break
    return found
