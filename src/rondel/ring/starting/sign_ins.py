"""Some servers name their tools only to a person who has signed in, so the run waits before it is briefed."""

from collections.abc import Collection, Mapping

from rondel.core.journal import Journal
from rondel.core.waits.pauses import Pause
from rondel.ring.legs import pauses
from rondel.ring.policy import Policy


async def wait_for(
    journal: Journal, policy: Policy, needed: Mapping[str, Pause], declined: Collection[str]
) -> bool:
    """False if the run now waits. It asks once for each toolset, and otherwise goes on without its tools."""
    state = journal.state
    for name, pause in needed.items():
        if name not in state.sign_ins_asked and name not in declined:
            journal.add(pauses.entry_for(pause, "", name, policy))
    while still_open := len(state.pauses):
        await journal.wait()
        if len(state.pauses) == still_open:
            return False
    return True
