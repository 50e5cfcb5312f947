"""A run's first moves: fix what it will see, so that a deploy cannot change it under its model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rondel.core.calls.messages import Preamble
from rondel.core.entries import GuardFlagged, Json, RunStarted
from rondel.core.history import History
from rondel.core.journal import Journal
from rondel.core.state import RunState, replaced_turns
from rondel.ring.policy import Policy
from rondel.ring.starting import workspace
from rondel.settings.agent import AgentSettings, under
from rondel.settings.tenant import Tenant
from rondel.tools.toolbox import Toolbox
from rondel.turn import guard_in, session

_MOST_DONE_BEFORE = 20


class Briefing(NamedTuple):
    """What an agent's model is told in one run."""

    preamble: Preamble
    personal: str = ""  # The instructions from its functions.
    personal_tools: Sequence[Json] = ()
    code: Sequence[str] = ()  # A digest of each of the functions that the user gave the agent.
    declares_secrets: bool = False
    notes: str = ""  # The workspace's AGENTS.md.
    flags: Sequence[str] = ()  # The flags that the notes bring on the run.
    marks: Sequence[str] = ()  # The source of the notes, if they are untrusted.

    def apart_from(self, names: Collection[str]) -> "Briefing":
        """Moves these tools out of the preamble, which erasure does not reach."""
        if not (own := [one for one in self.preamble.tools if one["name"] in names]):
            return self
        shared = [one for one in self.preamble.tools if one["name"] not in names]
        return self._replace(preamble=replace(self.preamble, tools=shared), personal_tools=own)

    def for_the_entry(self) -> dict[str, Any]:
        fields = self._asdict() | {"preamble": self.preamble.hash, "varies": bool(self.code)}
        del fields["flags"], fields["marks"]
        return fields


async def start(
    journal: Journal,
    policy: Policy,
    asked: AgentSettings,
    briefing: Briefing,
    history: History,
    turns: range,
    attachments: Sequence[Json],
    *,
    window: int | None = None,
    traced: bool = False,
    marks: Sequence[str] = (),
) -> None:
    """The budget and the deliveries are those of the agent that was `asked`, whichever holds the thread."""
    state, agent, earlier, preamble = journal.state, policy.agent, history.turns.values(), briefing.preamble
    flags = await guard_in.flags(state)
    # The thread has turns that are neither shown nor in its summary.
    summary = history.summary
    has_lost_turns = turns.start > (summary.covers if summary else 0) or bool(summary and summary.partial)
    retried = replaced_turns(earlier)
    unanswered = [turn for at, turn in history.turns.items() if turn.status != "done" and at not in retried]
    in_view = (source for turn in earlier if turn.input is not None for source in turn.untrusted)
    summary_is_due = history.summary_is_void or session.summary_is_due(earlier, window)
    marks = [*marks, *briefing.marks, *workspace.marks(attachments)]
    history.preambles[preamble.hash] = preamble
    journal.keep(preamble=preamble)
    started = RunStarted(
        **briefing.for_the_entry(),
        attachments=attachments,
        turns=turns,
        blank=len(turns) - sum(turn.input is not None for turn in earlier),
        summary=list(history.summary.place) if history.summary else (),
        withheld=history.withheld,
        budget=state.budget if state.parent else asked.budget.lowered_to(state.caps),
        agent=None if agent.name == asked.name else agent.name,
        workflow=agent.is_workflow,
        output_retries=agent.output_retries,
        flags=flags + ["context_dropped"] * (has_lost_turns or any("partial" in f for f in state.files)),
        # An answer that was written after a stranger's text may repeat it, and so may a summary of either.
        untrusted=list(
            dict.fromkeys([*(history.summary.sources if history.summary else ()), *in_view, *marks])
        ),
        cites=policy.cites,
        steers=asked.busy == "steer",
        follows=_jobs_to_follow(state, asked, agent, flags, summary_is_due, traced),
        # So that asking "did it work?" does not send the money twice.
        calls_in_doubt=[
            leg.fingerprint for turn in earlier for leg in turn.legs.values() if leg.outcome == "unknown"
        ],
        done_before=[effect for turn in unanswered for effect in turn.effects()][-_MOST_DONE_BEFORE:],
    )
    journal.add(started)
    if briefing.flags:  # Apart from the message's own, which later turns inherit.
        journal.add(GuardFlagged(flags=briefing.flags))
    # A message or a document that held orders is still in view.
    if "injection" not in state.flags and any(turn.input_flagged for turn in earlier):
        journal.add(GuardFlagged(flags=["injection"]))


async def marks_by_todays_tools(
    state: RunState, history: History, tenant: Tenant, toolboxes: Mapping[str, Toolbox]
) -> list[str]:
    """For the text in view that no journal has marked."""
    if not (history.turns or state.given_history):
        return []
    # An earlier turn may have read a tool's result before that tool was declared untrusted.
    used = [leg.call.name for turn in history.turns.values() for leg in turn.legs.values() if leg.effect]
    own = (await toolboxes[state.shown.agent].offered()).tools if used else {}
    marks = [f"tool:{name}" for name in dict.fromkeys(used) if name in own and own[name].untrusted]
    if all(message["role"] == "user" for message in state.given_history):
        return marks
    # An answer in a client's own history may have been written after any source that the agent can read.
    agents = {name: toolbox.agent for name, toolbox in toolboxes.items()}
    for agent in under(agents[state.shown.agent], agents):
        tools = (await toolboxes[agent.name].offered_to(tenant)).tools.values()
        if any(tool.untrusted for tool in tools) or any(
            one.untrusted for one in (*agent.knowledge, *tenant.knowledge)
        ):
            return [*marks, "history"]
    return marks


def learns(state: RunState, agent: AgentSettings, *, flagged: bool) -> bool:
    # A tick, a webhook's payload and a parent's task are no person's own words.
    from_a_person = state.identity.user and not state.parent and state.trigger in (None, "inbox")
    return bool(agent.memory and from_a_person and not state.fork and not flagged)


def _jobs_to_follow(
    state: RunState,
    asked: AgentSettings,
    holder: AgentSettings,
    flags: Sequence[str],
    summary_is_due: bool,
    traced: bool,
) -> list[str]:
    """They are journaled, because whoever ends the run may not have the agent's code."""
    flagged = "injection" in flags
    follows = {
        "write_back": learns(state, asked, flagged=flagged) or learns(state, holder, flagged=flagged),
        "summary": summary_is_due,
        "trace": traced and not state.parent,
        "announce": asked.deliver and not state.parent,
    }
    # Nothing is learned from a fork, and nobody is sent it.
    return [kind for kind, wanted in follows.items() if wanted and (kind == "trace" or not state.fork)]
