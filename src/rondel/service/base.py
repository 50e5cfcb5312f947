"""What every subject of the service layer works with."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, get_args

from rondel.common import checks
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.common.secrets import Secrets
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.live.feed import Feed
from rondel.service.work import Work
from rondel.settings.agent import AgentSettings
from rondel.settings.tenancy import Tenancy
from rondel.store.database import Database
from rondel.trace.views import Role, Viewer, run_of

T = TypeVar("T")

ROLES = get_args(Role)


class Parts(NamedTuple):
    """What a runtime is made of, open or not. Users are promised none of it."""

    agents: Mapping[str, AgentSettings]
    every_agent: Mapping[str, AgentSettings]  # With their sub-agents.
    tenancy: Tenancy
    secrets: Secrets
    work: Work

    def view(self, state: RunState, role: Role = "service") -> Run:
        return run_of(state, self.viewer(state.identity.agent, role))

    def viewer(self, agent: str, role: Role = "service") -> Viewer:
        checks.choice("role", role, ROLES)
        return Viewer(self.every_agent.get(agent), role, self.secrets, self.every_agent)

    def name_of(self, agent: AgentSettings | str) -> str:
        name = agent.name if isinstance(agent, AgentSettings) else checks.text("agent", agent)
        if name not in self.agents:
            raise ConfigError(f"This runtime has no agent {name!r}. {nearest(name, self.agents)}")
        if isinstance(agent, AgentSettings) and agent.preamble.hash != self.agents[name].preamble.hash:
            raise ConfigError(
                f"This runtime was given a different agent named {name!r}. Pass that one, or its name."
            )
        return name


class Base:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._made_at = time.time()
        self._feed = Feed()
        self._database: Database | None = None

    @property
    def _db(self) -> Database:
        if self._database is None:
            raise RondelError("This runtime is not open. Use it inside `async with`.")
        return self._database

    async def _write_and_wake(self, work: Callable[..., T], *arguments: Any) -> T:
        """For a write that lets a run go on. The worker is woken even if the caller stops waiting."""
        written = self._db.write(work, *arguments)
        written.add_done_callback(lambda _: self._parts.work.wake())
        return await asyncio.shield(written)


def parts_of(service: Base) -> Parts:
    return service._parts


def database_of(service: Base) -> Database:
    return service._db
