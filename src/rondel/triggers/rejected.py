"""One list, in pages, of the inbox rows and the firings that became no run."""

import heapq
import json
import math
from typing import Any

from rondel.common.errors import ConfigError
from rondel.store.transaction import Transaction
from rondel.triggers import firings, inbox


def page(
    tx: Transaction, limit: int, tenant: str | None, cursor: str | None
) -> tuple[list[dict[str, Any]], str | None]:
    """Newest first. Each table has an order of its own, so the cursor holds a place in each."""
    row, firing = (None, None) if cursor is None else _places(cursor)
    rows = [(None, one) for one in inbox.rejected(tx, limit + 1, tenant, row)]
    both = rows, firings.rejected(tx, limit + 1, tenant, firing)
    found = list(heapq.merge(*both, key=lambda one: one[1]["at"], reverse=True))
    for place, one in found[:limit]:
        row, firing = (row, place) if place else (one["id"], firing)
    return [one for _, one in found[:limit]], json.dumps([row, firing]) if found[limit:] else None


def _places(cursor: str) -> tuple[int | None, firings.Place | None]:
    try:
        row, firing = json.loads(cursor)
        if row is None or (type(row) is int and -(2**63) <= row < 2**63):
            match firing:
                case None:
                    return row, None
                case [float(at), str(source), str(key)] if math.isfinite(at) and (source + key).isprintable():
                    return row, (at, source, key)
    except (ValueError, TypeError, RecursionError):
        pass
    raise ConfigError("This is no cursor of the rejected. Give the `next` of the page before.")
