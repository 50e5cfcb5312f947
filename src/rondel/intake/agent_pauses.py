"""Checks and carries out a request to pause or to resume an agent."""

from collections.abc import Collection

from rondel.common import checks
from rondel.common.errors import ConfigError, Conflict, nearest
from rondel.core.waits.agent_pause import AgentPause
from rondel.intake import submission
from rondel.intake.transactions import Transactions
from rondel.settings.agent import AgentSettings
from rondel.store.journals.waiting import paused_agents
from rondel.store.transaction import Transaction, check_key, escape
from rondel.store.work import posts


async def pause(
    db: Transactions, agent: AgentSettings | str, known: Collection[str], tenant: str | None, by: str | None
) -> AgentPause:
    made = await db.write(lambda tx: paused_agents.pause(tx, *_checked(tx, agent, known, tenant, by)))
    # In writes of their own, so that a long queue cannot delay the pause.
    after: int | None = 0
    while after is not None:
        after = await db.write(paused_agents.park_backlog, made.agent, made.tenant or "", after)
    for run in await db.read(posts.paused_in_chats, made.agent):
        await db.write(posts.tell_if_paused, run)
    return made


def resume(
    tx: Transaction, agent: AgentSettings | str, known: Collection[str], tenant: str | None, by: str | None
) -> bool:
    name, of, by = _checked(tx, agent, known, tenant, by)
    if paused_agents.resume(tx, name, of, by):
        return True
    # Saying that it was not paused would pass for "it is running".
    if others := [one.tenant for one in paused_agents.listed(tx, tenant) if one.agent == name]:
        if tenant:
            raise Conflict(f"{name} is paused for all tenants, and can only be resumed for all of them.")
        whom = ", ".join(map(repr, others))
        raise Conflict(f"{name} is paused only for the tenant {whom}. Name the tenant to resume it there.")
    return False


def _checked(
    tx: Transaction, agent: AgentSettings | str, known: Collection[str], tenant: str | None, by: str | None
) -> tuple[str, str, str | None]:
    """A misspelt name would pause nothing, while its sender believed the agent to be stopped."""
    name = agent.name if isinstance(agent, AgentSettings) else checks.text("agent", agent)
    if not isinstance(agent, AgentSettings) and name not in known:
        if name not in (known := {*known, *paused_agents.known_agents(tx)}):
            raise ConfigError(f"There is no agent {name[:100]!r}. {nearest(name[:100], known)}")
    tenant = submission.name("tenant", tenant) or paused_agents.ALL_TENANTS
    check_key(tx, name, escape(tenant))
    return name, tenant, submission.name("by", by)
