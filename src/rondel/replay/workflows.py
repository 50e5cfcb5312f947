"""A workflow's replay: today's function is taken through the recorded steps, and today's gate judges each."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from rondel.core import entries as e
from rondel.core.history import Recording
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg
from rondel.ring.legs.steps import WorkflowContext
from rondel.ring.policy import Policy
from rondel.settings.agent import AgentSettings
from rondel.workflows import endings
from rondel.workflows.function import Function, Parted


async def follow(
    record: Recording,
    journal: Journal,
    context: WorkflowContext,
    policy: Policy,
    agents: Mapping[str, AgentSettings],
    judge: Callable[[Leg], Awaitable[None]],
) -> End:
    """Raises Parted where the function asks for other steps. `judge` also replays a step's sub-agent."""
    state, function, then = journal.state, Function(journal, context), record.state
    for noted in record.of_kind(e.FlowNoted):
        journal.add(replace(noted))
    # An ending from outside finishes the open steps, and the function never hears of that.
    is_own = then.status in ("done", "refused") or then.reason == "policy"
    last_asked = max((one.seq for one in record.of_kind(e.StepAsked)), default=0)
    try:
        if end := await endings.begin(function, policy, agents):
            return end
        for entry in record.entries:
            if isinstance(entry, e.StepAsked):
                journal.add(replace(entry))
                await function.reach(state.legs[entry.leg])
                function.compare(state.legs[entry.leg])
            elif isinstance(entry, e.ApprovalRequested | e.LegStarted | e.LegFinished):
                leg = state.legs[entry.leg]
                is_judged = leg.effect is None and context.steps[leg.id].tool and not entry.copied
                if is_judged and getattr(entry, "outcome", None) != "skipped":
                    await judge(leg)
                journal.add(replace(entry))
                if leg.outcome and (is_own or entry.seq < last_asked):
                    await function.give(leg)
            elif isinstance(entry, e.ApprovalDecided | e.LegPaused | e.LegResumed) and entry.leg:
                journal.add(replace(entry))
        if not is_own:
            return End(then.status, then.reason, error=then.error)
        while not (end := endings.end_of(function, policy)):
            if function.fresh or not await function.until_moved(1):
                asked = next(iter(context.steps), None)
                raise Parted(f"At step {asked}, the code goes on, and the journal has ended.")
        return end
    finally:
        await function.branches.close()
