"""Counts the requests that a webhook or a channel turned away unread.

Anyone can send those. So there is one row for each configured source and reason, no word of a request is
kept, and a process writes at most once a second however many come.
"""

import asyncio
import logging
from collections import Counter
from typing import Any, Literal, NamedTuple

from rondel.common.clock import iso
from rondel.common.errors import StoreError
from rondel.store import conditions
from rondel.store.database import Database
from rondel.store.transaction import Transaction, escape, unescape

log = logging.getLogger("rondel")

Reason = Literal["signature", "unsigned", "timestamp", "too_large"]

_ERRORS: dict[str, str] = {
    "signature": "The signature did not match. Check that the sender has the same secret.",
    "unsigned": "A header of the signature was missing. Check that the sender has been given the secret.",
    "timestamp": "The timestamp was too far from this server's clock.",
    "too_large": "The body was too large.",
}
_PAUSE_SECONDS = 1.0
# A count is shown until it has been quiet for this long, and then starts again.
_QUIET_SECONDS = 7 * 86_400


class Source(NamedTuple):
    tenant: str
    name: str  # webhook:NAME or channel:NAME
    agent: str


class Refusals:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._unsaved: Counter[tuple[Source, Reason]] = Counter()
        self._saving = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def count(self, source: Source, reason: Reason) -> None:
        self._unsaved[source, reason] += 1
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._keep_saving())

    async def recent(self, tenant: str | None) -> list[dict[str, Any]]:
        await self._save()
        return await self._db.read(_recent, tenant)

    async def stop(self) -> None:
        await self._save()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _keep_saving(self) -> None:
        while self._unsaved:
            await self._save()
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _save(self) -> None:
        async with self._saving:
            if not self._unsaved:
                return
            counts, self._unsaved = self._unsaved, Counter()
            try:
                await self._db.write(_add, counts)
            except StoreError as error:
                self._unsaved += counts
                log.debug("Refused requests are not counted yet. %s", error)


def _add(tx: Transaction, counts: Counter[tuple[Source, Reason]]) -> None:
    now = tx.now()
    goes_on = f"refusals.last_at > excluded.last_at - {_QUIET_SECONDS}"
    tx.execute_many(
        "INSERT INTO refusals (tenant, source, reason, agent, requests, first_at, last_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, source, reason) DO UPDATE SET "
        f"requests = excluded.requests + CASE WHEN {goes_on} THEN refusals.requests ELSE 0 END, "
        f"first_at = CASE WHEN {goes_on} THEN refusals.first_at ELSE excluded.first_at END, "
        "last_at = excluded.last_at, agent = excluded.agent",
        # In order, so that two processes cannot deadlock.
        [
            (escape(source.tenant), source.name, reason, source.agent, requests, now, now)
            for (source, reason), requests in sorted(counts.items())
        ],
    )


def _recent(tx: Transaction, tenant: str | None) -> list[dict[str, Any]]:
    test, values = conditions.joined(conditions.equal({"tenant": tenant}))
    rows = tx.execute(
        "SELECT tenant, source, reason, agent, requests, first_at, last_at FROM refusals "
        f"WHERE last_at > ? AND {test} ORDER BY source, reason",
        (tx.now() - _QUIET_SECONDS, *values),
    )
    return [
        {
            "source": source,
            "agent": agent,
            "tenant": unescape(owner),
            "reason": reason,
            "error": _ERRORS.get(reason, reason),
            "count": requests,
            "first_at": iso(first_at),
            "last_at": iso(last_at),
        }
        for owner, source, reason, agent, requests, first_at, last_at in rows
    ]
