"""`Runtime.memory`: adds, searches, corrects, forgets and exports a person's memories."""

import asyncio
import builtins
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from rondel.common import checks, heavy
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.common.paged import PagedObject
from rondel.embedding.vectors import Progress, Vectors
from rondel.memory import card, items, pages, rows
from rondel.memory.adding import tickets
from rondel.memory.adding.importing import Imported
from rondel.memory.items import CheckedItem, Hit, Item, Kind
from rondel.memory.recall import Recall
from rondel.memory.removing import correcting, forgetting
from rondel.memory.rows import PersonKey, Row
from rondel.memory.search import finding
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.store.database import Database
from rondel.store.spend import accounts
from rondel.store.transaction import Transaction, escape


class Memory:
    """What is remembered about each person. A person is a tenant and a user."""

    def __init__(
        self, db: Database, vectors: Vectors, admit: Callable[[str], Awaitable[object]] | None = None
    ) -> None:
        """`admit` raises for a tenant that is not served here."""
        self._db = db
        self._recall = Recall(db, vectors)
        self._indexes = self._recall.indexes
        self._admit = admit

    async def _person(self, tenant: str | None, user: str) -> PersonKey:
        person = rows.person(tenant, user)
        if self._admit:
            await self._admit(tenant or DEFAULT_TENANT)
        return person

    async def add(
        self,
        items: Iterable[Mapping[str, Any]],
        *,
        user: str,
        tenant: str | None = None,
        progress: Progress | None = None,
    ) -> builtins.list[str]:
        """Stores all of the items or none, and gives their ids. What is stored already is not stored again.

        Each has `text`, and may have `id`, `at`, `speaker` and `thread`. Those with a thread are episodes.
        """
        who = await self._person(tenant, user)
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise ConfigError('items must be a list, such as [{"text": "Loves hiking."}].')
        given = builtins.list(items)
        return await self._add(who, tenant, user, Imported(given, [], {}, {}), progress) if given else []

    async def add_imported(
        self, imported: Imported, *, user: str, tenant: str | None = None, progress: Progress | None = None
    ) -> builtins.list[str]:
        """Like `add`, for a file that has been read. From an export it also restores the profile."""
        return await self._add(await self._person(tenant, user), tenant, user, imported, progress)

    async def _add(
        self, who: PersonKey, tenant: str | None, user: str, given: Imported, progress: Progress | None
    ) -> builtins.list[str]:
        def store(tx: Transaction, embedded: builtins.list[Row], named: set[str]) -> builtins.list[str]:
            ids = tickets.add(tx, who, ticket, embedded, named)
            if given.profile or given.on_card:
                card.restore(tx, who, given.profile, {ids[at]: one for at, one in given.on_card.items()})
            return ids

        await self._db.write(tickets.take, who, ticket := new_id("add"))
        try:
            new, named = await asyncio.to_thread(_drafts, given.items)
            with accounts.paying(self._db, tenant, user):
                embedded = await self._recall.meanings.embedded(who, new, progress)
            return await self._db.write(store, embedded, named)
        except Exception:
            await self._db.write(tickets.give_back, who, ticket)
            raise

    async def search(
        self,
        query: str,
        *,
        user: str,
        tenant: str | None = None,
        k: int = 5,
        progress: Progress | None = None,
    ) -> builtins.list[Hit]:
        """The best `k`, however weak. `progress` hears of memories that have to be embedded again first."""
        checks.whole("k", k)
        with accounts.paying(self._db, tenant, user):
            return await self._recall.best(
                await self._person(tenant, user),
                query,
                lambda match, most: match.best(most),
                k,
                progress=progress,
            )

    async def list(
        self,
        *,
        user: str,
        tenant: str | None = None,
        kind: Kind | None = None,
        history: bool = False,
        limit: int | None = None,
    ) -> builtins.list[Item]:
        """Newest first. With `history`, also what has been replaced."""
        left = math.inf if limit is None else checks.whole("limit", limit)
        found: builtins.list[Item] = []
        cursor = None
        while left:
            size = int(min(left, pages.MOST_ITEMS))
            page, cursor = await self.page(
                user=user, tenant=tenant, kind=kind, history=history, limit=size, cursor=cursor
            )
            found += page
            left = left - len(page) if cursor else 0
        return found

    async def page(
        self,
        *,
        user: str,
        tenant: str | None = None,
        kind: Kind | None = None,
        history: bool = False,
        limit: int = 50,
        cursor: str | None = None,
        query: str | None = None,
    ) -> tuple[builtins.list[Item], str | None]:
        """Up to `limit` items of the list, and the cursor of the next page.

        With a `query`, only those that match it well, best first.
        """
        if kind is not None:
            checks.choice("kind", kind, ("fact", "episode"))
        who, size = await self._person(tenant, user), min(checks.whole("limit", limit), pages.MOST_ITEMS)
        if query is not None:
            with accounts.paying(self._db, tenant, user):
                return await finding.page(self._recall, who, query, kind, history, size, cursor)
        with heavy.under_way():
            return await self._db.read(pages.newest, who, kind, history, size, cursor)

    async def forget(
        self, id: str, *, user: str, tenant: str | None = None, dry_run: bool = False
    ) -> builtins.list[Item]:
        """Deletes a fact with its history and the episodes that mention it, or an episode with its facts.

        Gives what went. With `dry_run` it gives what would go, to be shown to the person first.
        """
        who = await self._person(tenant, user)
        with heavy.under_way():
            seen = await self._db.read(forgetting.preview, who, checks.text("id", id))
        if dry_run:
            return seen.items
        gone = await self._db.write(forgetting.forget, who, id, seen)
        self._indexes.drop(who)
        return gone

    async def correct(self, id: str, text: str, *, user: str, tenant: str | None = None) -> Item:
        """Replaces a fact with a new one, and keeps the old as history. The same text changes nothing."""
        who = await self._person(tenant, user)
        draft = await asyncio.to_thread(rows.row, CheckedItem(items.checked_text("text", text)), time.time())
        with accounts.paying(self._db, tenant, user):
            [row] = await self._recall.meanings.embedded(who, [draft])
        return await self._db.write(correcting.correct, who, checks.text("id", id), row)

    async def export(self, *, user: str, tenant: str | None = None) -> dict[str, Any]:
        """The profile and every item, history too, in the order of storing. It is plain JSON."""
        return await (await self.export_in_pages(user=user, tenant=tenant)).whole()

    async def export_in_pages(self, *, user: str, tenant: str | None = None) -> PagedObject:
        who = await self._person(tenant, user)
        tenant = tenant or DEFAULT_TENANT
        profile, fixed = await self._db.read(lambda tx: (card.profile(tx, who), card.fixed_keys(tx, who)))
        head = {"tenant": tenant, "user": user, "profile": profile, "fixed_keys": fixed}
        return PagedObject((tenant, user), head, pages.exported(self._db, who, "items"))

    async def profile(self, *, user: str, tenant: str | None = None) -> dict[str, str]:
        await self._person(tenant, user)
        return await self._recall.profile(tenant, user)

    async def set_profile(
        self, values: Mapping[str, str | None], *, user: str, tenant: str | None = None
    ) -> dict[str, str]:
        """No conversation changes a key that is set here. None removes a key. Gives the whole profile."""
        checked = card.checked("values", values)
        return await self._db.write(card.write, await self._person(tenant, user), checked)


def _drafts(every: Iterable[Mapping[str, Any]]) -> tuple[list[Row], set[str]]:
    """The rows, and the ids that came with them."""
    now = time.time()
    checked = [items.given(f"Item {number}", item) for number, item in enumerate(every, 1)]
    return [rows.row(one, now) for one in checked], {escape(one.id) for one in checked if one.id}
