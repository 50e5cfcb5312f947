"""Running totals for metrics. They are read from the database, so they cover every worker of the fleet."""

import asyncio
import time
from collections import Counter

from rondel.common import heavy
from rondel.core.costs.bill import Bill
from rondel.service.base import Base
from rondel.store.journals.listing import tool_calls
from rondel.store.spend import ledger, reports

# Neither can be a tool's name.
NO_SUCH_TOOL, OTHER_TOOLS = "(unknown)", "(other)"

_MOST_TOOLS = 500
# A run's end is timed before its transaction commits, so runs do not appear in the order of their ends.
_LATE_SECONDS = 60
_CATCHING_UP_SECONDS = 2
# A call is charged to the day on which it began, so yesterday's sums may still grow.
_OPEN_DAYS = 2


class Totals:
    """Each reading adds only what is new since the one before. A tenant of None stands for all."""

    def __init__(self, service: Base) -> None:
        self._service = service
        self._lock = asyncio.Lock()
        self._since = service._made_at
        self._recent: dict[int, float] = {}  # The runs that are counted and ended from `_since` on.
        self._calls: Counter[tool_calls.ToolOutcome] = Counter()
        self._tools: set[str] = set()
        self._first_open_day = 0
        self._closed_days: list[reports.Sum] = []

    async def tool_calls(self, tenant: str | None) -> Counter[tuple[str, str]]:
        """By tool and outcome, for the runs that have ended since this runtime was made."""
        async with self._lock:
            deadline = time.monotonic() + _CATCHING_UP_SECONDS
            while await self._count_more_calls() and time.monotonic() < deadline:
                pass
        found: Counter[tuple[str, str]] = Counter()
        for call, times in self._calls.items():
            if tenant in (None, call.tenant):
                found[call.tool or NO_SUCH_TOOL, call.outcome] += times
        return found

    async def _count_more_calls(self) -> bool:
        with heavy.under_way():
            ends, calls = await self._service._db.read(tool_calls.count, self._since, frozenset(self._recent))
        for call, times in calls.items():
            if call.tool and len(self._tools) < _MOST_TOOLS:
                self._tools.add(call.tool)
            is_named = call.tool is None or call.tool in self._tools
            self._calls[call if is_named else call._replace(tool=OTHER_TOOLS)] += times
        if ends:
            self._since = max(self._since, max(ends.values()) - _LATE_SECONDS)
            self._recent = {n: at for n, at in (self._recent | ends).items() if at >= self._since}
        return bool(ends)

    async def bills(self, tenant: str | None) -> dict[str, Bill]:
        """By agent, for all time. What no agent asked for, such as an import's embeddings, is under ''."""
        read, first_open = self._service._db.read, int(time.time() // ledger.DAY) - _OPEN_DAYS + 1
        async with self._lock:
            with heavy.under_way():
                if first_open > self._first_open_day:
                    self._closed_days += await read(reports.sums, self._first_open_day, first_open)
                    self._first_open_day = first_open
                every = self._closed_days + await read(reports.sums, self._first_open_day, None)
        found: dict[str, Bill] = {}
        for one in every:
            if tenant in (None, one.tenant):
                found[one.agent] = found.get(one.agent, Bill()).plus(one.bill)
        return found
