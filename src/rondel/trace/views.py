"""A run as users see it. Every way out passes through a `Viewer`, and so through the guard."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar, cast

from pydantic import ValidationError

from rondel.common.secrets import Secrets
from rondel.common.wording import dollars
from rondel.core.entries import LegPaused
from rondel.core.feedback import Feedback
from rondel.core.files import Change, described
from rondel.core.outputs import OutputFile
from rondel.core.run import Citation, Run
from rondel.core.state import RunState
from rondel.core.waits import agent_pause
from rondel.core.waits.approval import Approval, StandingApproval
from rondel.core.waits.pauses import Question, Wait
from rondel.guard.given import RunInputs
from rondel.guard.outgoing import Guard
from rondel.settings.agent import AgentSettings
from rondel.settings.server import Role as Role
from rondel.settings.tools.schema import explain
from rondel.tools.results import describe_error
from rondel.turn.guard_out import rules_for, typed_in

T = TypeVar("T")

FAILED = "Something went wrong, and there is no answer. Please try again."


class Viewer(NamedTuple):
    """Only an admin sees unguarded text. A user is also shown nothing of the agent's inner workings.

    Without its agent, a run's structured output stays plain JSON.
    """

    agent: AgentSettings | None = None
    role: Role = "service"
    secrets: Secrets = Secrets()
    others: Mapping[str, AgentSettings] = {}  # Those that a run may have been handed to are among them.

    def working_on(self, state: RunState) -> AgentSettings | None:
        return self.agent if state.shown.agent == state.identity.agent else self.others.get(state.shown.agent)

    def is_kept_from(self, state: RunState) -> bool:
        """A sub-agent's run is part of its parent's inner workings, and a fork is an operator's trial."""
        return self.role == "user" and bool(state.parent or state.fork)

    def guarded(self, value: T, state: RunState | None = None) -> T:
        """Without secrets, framing or a dump of the instructions. Markers and links are data here, and stay.

        Given the run's state, a password or a token that the person typed stays too.
        """
        if self.role == "admin" or not value:
            return value
        agents = dict.fromkeys([self.agent, self.working_on(state) if state else None])
        instructions = "\n\n".join(agent.instructions for agent in agents if agent)
        # A sub-agent's input is its parent's model's words, not a person's.
        given = RunInputs(lambda: typed_in(state) if state and not state.parent else ())
        return cast(T, Guard(rules_for(self.secrets, instructions), given=given).json(value))


def approval_of(approval: Approval, viewer: Viewer, state: RunState | None = None) -> Approval:
    if viewer.role == "user" and approval.approver != "user":
        arguments = viewer.guarded(approval.arguments, state)
        return replace(
            approval,
            arguments=arguments,
            preview=None,
            schema={},
            by=None,
            reason=None,
            edited=None,
            done_before=[],
            from_sources=[],
        )
    said = {
        name: viewer.guarded(getattr(approval, name), state)
        for name in ("arguments", "preview", "reason", "edited", "done_before", "from_sources")
    }
    return replace(approval, **said)


def standing_of(standing: StandingApproval, viewer: Viewer) -> StandingApproval:
    is_staffs = viewer.role == "user" and standing.approver != "user"
    return replace(
        standing,
        same={} if is_staffs else viewer.guarded(standing.same),
        by=None if is_staffs else standing.by,
    )


def question_of(run_id: str, pause: LegPaused, viewer: Viewer) -> Question:
    return Question(
        id=pause.wait,
        run_id=run_id,
        tool=pause.tool,
        text=viewer.guarded(pause.text),
        choices=viewer.guarded(list(pause.choices)),
        schema=viewer.guarded(pause.schema),
        url=_link(pause, viewer),
        expires_at=_moment(pause.expires_at),
    )


def _wait_of(pause: LegPaused, viewer: Viewer) -> Wait:
    return Wait(
        id=pause.wait,
        kind=pause.kind,
        tool=pause.tool,
        text=viewer.guarded(pause.text),
        until=_moment(pause.expires_at),
        url=_link(pause, viewer),
    )


def _link(pause: LegPaused, viewer: Viewer) -> str | None:
    """Whoever opens it acts as the run's person, which an approver may not."""
    return None if viewer.role == "approver" else pause.url


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def run_of(state: RunState, viewer: Viewer) -> Run:
    if viewer.is_kept_from(state):
        state = copy.copy(state)
        state.input = state.output = state.partial_output = state.error = None
        state.outputs = state.feedback = ()
        state.mid_run = ()
        state.citations, state.changes, state.waits, state.pauses = (), {}, {}, {}
    who = state.identity
    output, misfit = _typed_output(state, viewer)
    asked = [] if state.ended else state.waits.values()
    paused = [] if state.ended else state.pauses.values()
    follow_ups = [*map(dict, state.mid_run), *(one.to_json() for one in state.unsent if not state.ended)]
    follow_ups += (one.to_json() | {"unread": True} for one in state.unread)
    return Run(
        id=who.id,
        agent=who.agent,
        answered_by=state.shown.agent,
        tenant=who.tenant,
        user=who.user,
        thread=who.thread,
        created_at=datetime.fromtimestamp(state.created_at, UTC),
        input=viewer.guarded(state.input, state) if state.parent else state.input,
        status=state.status,
        reason=state.reason,
        output=output,
        partial_output=state.partial_output,
        error=_error(state, viewer),
        flags=list(state.flags),
        usage=state.usage,
        bill=state.bill,
        feedback=_feedback(state, viewer),
        citations=[_citation(Citation(**one), viewer) for one in state.citations],
        changes=[Change(*change) for change in state.changes.items()],
        outputs=[OutputFile(**one) for one in state.outputs],
        approvals=[approval_of(Approval.of(who, one), viewer, state) for one in asked],
        questions=[
            question_of(who.id, one, viewer)
            for one in paused
            if one.kind == "question" and not (one.for_staff and viewer.role == "user")
        ],
        waiting_for=[
            *(
                Wait(
                    id=one.approval,
                    kind="approval",
                    tool=one.tool,
                    text=one.why,
                    until=_moment(one.expires_at),
                )
                for one in asked
            ),
            *(_wait_of(one, viewer) for one in paused),
        ],
        files=described(state.first_files),
        follow_ups=follow_ups,
        parent=state.parent,
        fork={"of": state.fork.of, "at": state.fork.at} if state.fork else None,
        retry_of=state.retry.of if state.retry else None,
        trigger=state.trigger,
        paused=state.status == "queued" and bool(state.paused_by),
        _stored_output=state.output,
        _misfit=misfit,
    )


def _typed_output(state: RunState, viewer: Viewer) -> tuple[Any, str | None]:
    """The output as the agent's type, or why it cannot be one: the type has changed since the run ended."""
    agent = viewer.working_on(state)
    if agent is None or agent.output_model is None or state.output is None:
        return state.output, None
    try:
        return agent.load_output(state.output, state.source, state.rebuilds), None
    except Exception as error:  # The type's own validators may raise anything.
        why = viewer.guarded(explain(error) if isinstance(error, ValidationError) else describe_error(error))
        refused = f"{agent.output_model.__name__} now refuses what was stored: {why}."
        return None, f'{refused} It is still in to_json()["output"].'


def _feedback(state: RunState, viewer: Viewer) -> list[Feedback]:
    """What staff think of a run is not for its user."""
    shown = (one for one in state.feedback if one.by == "user" or viewer.role != "user")
    return [replace(one, comment=viewer.guarded(one.comment, state)) for one in shown]


def _citation(citation: Citation, viewer: Viewer) -> Citation:
    hidden = viewer.role == "user" and citation.kind == "tool"
    return replace(citation, text="" if hidden else viewer.guarded(citation.text))


def _error(state: RunState, viewer: Viewer) -> str | None:
    """An end user is not told which provider failed, or what it said."""
    if viewer.role == "user" and state.status in ("failed", "stopped", "queued"):
        return FAILED if state.status == "failed" else None
    if state.status == "queued" and state.paused_by:
        return agent_pause.in_words(state.paused_by)
    return state.error or (_what_ran_out(state) if state.status == "stopped" else None)


def _what_ran_out(state: RunState) -> str | None:
    """For a run that the breaker did not have to refuse: its last pass asked for more, or its time was up."""
    budget, usage = state.stopped_under, state.usage
    if budget is None:
        return None
    amounts = {
        "passes": f"{usage.passes:,} of its {budget.passes:,} passes",
        "seconds": f"{state.worked:,.1f} of its {budget.seconds:,g} seconds",
        "tokens": f"{usage.input_tokens + usage.output_tokens:,} of its {budget.tokens or 0:,} tokens",
        "usd": f"{dollars(usage.usd)} of its {dollars(budget.usd)}",
    }
    used = amounts.get(state.reason or "")
    return used and f"It needed another call of the model, and had used {used}."
