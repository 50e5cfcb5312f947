"""Clears an erased person's vectors and search terms from this process, whichever process erased them.

A search checks its cache against the store, so they are never used. This is so that they do not linger.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rondel.common.errors import StoreError
from rondel.records.erasure import THEIRS
from rondel.store.database import Database
from rondel.store.transaction import Transaction

if TYPE_CHECKING:
    from rondel.memory.recall import Recall
    from rondel.memory.rows import PersonKey

POLL_SECONDS = 2.0


class Caches:
    def __init__(self, db: Database, memory_in_use: Callable[[], "Recall | None"]) -> None:
        self.polls = True  # Otherwise it looks only when it is asked to.
        self._db = db
        self._memory_in_use = memory_in_use
        self._looks = 0

    def ask(self) -> None:
        self._looks = 2

    async def watch(self) -> None:
        # An erasure is looked into twice, since a search that began before it may fill the cache after it.
        seen: list[int | None] = [None, None]
        while True:
            await asyncio.sleep(POLL_SECONDS)
            is_due, self._looks = self.polls or self._looks, max(self._looks - 1, 0)
            if is_due and (memory := self._memory_in_use()) and (versions := memory.indexes.versions()):
                try:
                    if (latest := await self._db.read(_latest_erasure)) != seen[0]:
                        for who in await self._db.read(_outdated, versions):
                            memory.indexes.drop(who)
                    seen = [seen[1], latest]
                except StoreError:
                    self.ask()


def _latest_erasure(tx: Transaction) -> int | None:
    rows = tx.execute("SELECT n FROM audit WHERE action = 'erase' ORDER BY n DESC LIMIT 1")
    return int(rows[0][0]) if rows else None


def _outdated(tx: Transaction, versions: Mapping["PersonKey", str]) -> list["PersonKey"]:
    sql = f"SELECT 1 FROM people WHERE {THEIRS} AND version = ?"
    return [who for who, version in versions.items() if not tx.execute(sql, (*who, version))]
