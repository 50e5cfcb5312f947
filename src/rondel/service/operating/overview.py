"""How the runs of a period went."""

from typing import Any

from rondel.common import checks, heavy, limits
from rondel.common.errors import ConfigError
from rondel.core.state import RunState
from rondel.intake import submission
from rondel.service.base import Base
from rondel.store import overview
from rondel.store.journals import runs
from rondel.store.transaction import Transaction
from rondel.trace.views import Viewer, run_of

_LISTS = ("costliest", "disliked")
_OF_A_RUN = ("id", "agent", "tenant", "user", "created_at", "status", "bill", "feedback")
_INPUT_CHARS = 200


class Overview(Base):
    async def overview(
        self, *, hours: int = 24, tenant: str | None = None, agent: str | None = None
    ) -> dict[str, Any]:
        """Runs, failures, latency and cost over time, and the tools and runs that need a look, as JSON."""
        asked = asking(hours, tenant, agent)
        with heavy.under_way():
            found = await self._db.read(read, asked)
        return await heavy.run((tenant, None), lambda: shown(found, self._parts.viewer("")))


def asking(hours: int, tenant: str | None, agent: str | None) -> overview.OverviewFilter:
    if checks.whole("hours", hours) > limits.OVERVIEW_HOURS:
        raise ConfigError(f"An overview covers at most {limits.OVERVIEW_HOURS:,} hours, not {hours:,}.")
    return overview.OverviewFilter(hours, submission.name("tenant", tenant), submission.name("agent", agent))


def read(tx: Transaction, asked: overview.OverviewFilter) -> dict[str, Any]:
    found = overview.read(tx, asked)
    return found | {name: [runs.get(tx, runs.Where(id)) for id in found[name]] for name in _LISTS}


def shown(found: dict[str, Any], viewer: Viewer) -> dict[str, Any]:
    return found | {name: [_in_brief(state, viewer) for state in found[name]] for name in _LISTS}


def _in_brief(state: RunState, viewer: Viewer) -> dict[str, Any]:
    run = run_of(state, viewer._replace(agent=viewer.others.get(state.identity.agent)))
    whole = run.to_json()
    return {name: whole[name] for name in _OF_A_RUN} | {"input": run.input and run.input[:_INPUT_CHARS]}
