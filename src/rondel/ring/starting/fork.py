"""What a fork does otherwise. It is read from the fork's first entry, so every worker does the same."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rondel.core.ending import Finished, finished
from rondel.core.entries import LegFinished
from rondel.core.history import Recording
from rondel.core.state import RunState
from rondel.ring.legs.gate import Checked
from rondel.ring.starting.copies import as_recorded, with_own_images
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.toolset import fixed
from rondel.tools.toolbox import Toolbox

# The original's results, by agent and fingerprint.
Reusable = Mapping[tuple[str, str], Sequence[Finished]]


async def with_instructions(state: RunState, toolbox: Toolbox) -> Toolbox:
    """The toolbox of the agent as the fork has changed it."""
    instructions, whose = state.fork_changes.get("instructions"), state.fork_changes.get("agent")
    if instructions is None or toolbox.agent.name != (whose or state.identity.agent):
        return toolbox
    agent = copy.copy(toolbox.agent)
    agent.instructions = instructions
    offered = [tool for tool in (await toolbox.offered()).tools.values() if tool.name not in agent.tools]
    return Toolbox(agent, [fixed(offered)], toolbox.own)


def reusable(original: Recording) -> Reusable:
    found = defaultdict(list)
    for run in original.tree():
        for entry in run.of_kind(LegFinished):
            leg = run.state.legs[entry.leg]
            if not entry.erased and (leg.effect or entry.reused):
                found[leg.agent, leg.fingerprint].append(as_recorded(entry, run))
    return found


def in_place_of(state: RunState, agent: AgentSettings, results: Reusable, call: Checked) -> Finished | None:
    """The result of a leg that a fork must not run. Any other that is not `read` meets the gate."""
    leg, tool, _, fingerprint = call
    if tool.effect == "read" or leg.effect:
        return None
    if recorded := results.get((agent.name, fingerprint)):
        # A call that was made several times has its results in their order, and then the last again.
        made = sum(bool(one.outcome) and one.fingerprint == fingerprint for one in state.legs.values())
        result = with_own_images(recorded[min(made, len(recorded) - 1)])
        return result._replace(entry=replace(result.entry, leg=leg.id, reused=True, call=fingerprint))
    if tool.name == "forget" and agent.memory and tool.name not in agent.tools:
        return finished(leg, "denied", "Not run. This run is a trial, and may not change the memory.")
    return None
