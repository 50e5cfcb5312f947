"""Hand-offs: who holds a thread, whom a run may be handed to, and the entry that hands it over."""

from collections.abc import Mapping

from rondel.common import limits
from rondel.core.ending import Finished, finished
from rondel.core.entries import RunHandedOff
from rondel.core.history import History
from rondel.core.journal import Journal
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.ring.policy import Policy
from rondel.ring.starting.start import Briefing, learns
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant
from rondel.settings.tools.sub_agent import HandOff

Agents = Mapping[str, AgentSettings]


def within_reach(state: RunState, agents: Agents, tenant: Tenant) -> list[str]:
    """A customer reaches only the agents that the one they asked lists, and not those that these list."""
    names = [state.identity.agent]
    for name in names[:1] if state.by_user else names:
        listed = (tool.agent for tool in agents[name].hand_offs if tenant.allows(tool.name))
        names += [other for other in listed if other not in names]
    return names


def holder(state: RunState, history: History, agents: Agents, tenant: Tenant) -> str:
    """The agent that had the thread's last turn, if the run can still reach it."""
    # A retry copies the calls of the runs before it, and so starts where they did.
    copied = state.retry.turns if state.retry else ()
    last = max((turn for turn in history.turns if turn not in copied), default=None)
    name = state.identity.agent if last is None else history.turns[last].shown.agent
    return (
        name
        if name == state.identity.agent or name in within_reach(state, agents, tenant)
        else state.identity.agent
    )


def refusal(state: RunState, leg: Leg, tool: HandOff, policy: Policy, agents: Agents) -> Finished | None:
    if tool.agent not in within_reach(state, agents, policy.tenant):
        return finished(leg, "denied", f"Not run. This conversation cannot be handed to {tool.agent}.")
    if state.hand_offs >= limits.HAND_OFFS_PER_RUN:
        return finished(
            leg, "denied", "Not run. This message has been handed on too often. Answer it yourself."
        )
    earlier = (state.legs[id] for id in leg.group[: leg.group.index(leg.id)])
    names = {one.name for one in policy.agent.hand_offs}
    if any(one.call.name in names and one.outcome in (None, "ok") for one in earlier):
        return finished(leg, "skipped", "Not run. Only the first hand-off of a reply counts.")
    return None


def take_over(journal: Journal, policy: Policy, briefing: Briefing, history: History) -> None:
    state, agent, preamble = journal.state, policy.agent, briefing.preamble
    history.preambles[preamble.hash] = preamble
    journal.keep(preamble=preamble)
    journal.add(
        RunHandedOff(
            **briefing.for_the_entry(),
            flags=briefing.flags,
            untrusted=briefing.marks,
            agent=agent.name,
            output_retries=agent.output_retries,
            cites=policy.cites,
            follows=["write_back"] * learns(state, agent, flagged=state.input_flagged),
        )
    )
