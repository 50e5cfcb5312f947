"""Pausing and resuming an agent, on every worker of the database."""

from rondel.core.waits.agent_pause import AgentPause
from rondel.intake import agent_pauses, submission
from rondel.service.base import Base
from rondel.settings.agent import AgentSettings
from rondel.store.journals.waiting import paused_agents


class AgentPauses(Base):
    async def pause(
        self, agent: AgentSettings | str, *, tenant: str | None = None, by: str | None = None
    ) -> AgentPause:
        """From its return, the agent's runs start no leg and no model call. New ones are stored, and queue.

        It holds for all tenants unless one is named. `by` is for the audit.
        """
        made = await agent_pauses.pause(self._db, agent, self._parts.every_agent, tenant, by)
        self._feed.changed_elsewhere()
        self._parts.work.wake()
        return made

    async def resume(
        self, agent: AgentSettings | str, *, tenant: str | None = None, by: str | None = None
    ) -> bool:
        """Lifts the pause that was made with the same `tenant`. False if the agent was not paused."""
        was_paused = await self._db.write(agent_pauses.resume, agent, self._parts.every_agent, tenant, by)
        self._parts.work.wake()
        return was_paused

    async def paused(self, *, tenant: str | None = None) -> list[AgentPause]:
        """The pauses in force, or those that hold for one tenant."""
        return await self._db.read(paused_agents.listed, submission.name("tenant", tenant))
