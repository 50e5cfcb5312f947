"""A run's flow chart, and the prompts behind it."""

from typing import Any

from rondel.common.secrets import Secrets
from rondel.intake import submission
from rondel.service.base import Base
from rondel.settings.agent import AgentSettings
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction
from rondel.trace import chart, requests
from rondel.trace.views import Role, Viewer


async def find(service: Base, id: str, user: str | None, tenant: str | None) -> RunRef:
    return await service._db.read(runs.find, submission.where(id, user, tenant))


async def load(service: Base, run: RunRef, role: Role) -> dict[str, Any]:
    return await chart.load(service._db, run, service._parts.viewer(run.identity.agent, role))


async def load_without_agent(service: Base, run: RunRef, secrets: Secrets) -> dict[str, Any]:
    """A chart with no agent's code loaded. The guard is given the instructions that the journal has."""
    return await chart.load(
        service._db, run, Viewer(await service._db.read(_as_run, run), "service", secrets)
    )


async def prompt(service: Base, run: RunRef, event_id: int) -> dict[str, Any]:
    return await requests.prompt(service._db, run, event_id)


async def prompts(service: Base, run: RunRef) -> list[dict[str, Any]]:
    return await requests.prompts(service._db, run)


def _as_run(tx: Transaction, run: RunRef) -> AgentSettings:
    preamble = journal.fold(tx, run).shown.preamble
    return AgentSettings(
        run.identity.agent,
        instructions=journal.read_preamble(tx, run, preamble).instructions if preamble else "",
    )
