"""A run and its entries as users see them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from rondel.core.agent import Agent
from rondel.core.journal import Entry, Identity
from rondel.core.run import Event, Run, iso
from rondel.core.state import RunState


def run_of(state: RunState, agent: Agent | None) -> Run:
    """Without its agent, a structured output stays plain JSON."""
    who, output = state.identity, state.output
    return Run(
        id=who.id,
        agent=who.agent,
        tenant=who.tenant,
        user=who.user,
        thread=who.thread,
        created_at=datetime.fromtimestamp(state.created_at, UTC),
        input=state.input,
        status=state.status,
        reason=state.reason,
        output=agent.load_output(output, state.source) if agent and output is not None else output,
        error=state.error,
        flags=list(state.flags),
        usage=state.usage,
        _stored_output=output,
    )


def events_of(identity: Identity, entries: Iterable[Entry], agent: Agent | None) -> Iterator[Event]:
    state = RunState(identity)
    for entry in entries:
        state.apply(entry)
        yield event_of(entry, state, agent)


def event_of(entry: Entry, state: RunState, agent: Agent | None) -> Event:
    """`state` is the fold up to and including this entry."""
    body, run = entry.body or {}, None
    data = {"at": iso(datetime.fromtimestamp(entry.at, UTC)), **entry.data}
    match entry.type:
        case "leg.started" | "leg.finished":
            leg = state.leg(entry.data["leg"])
            data |= {"tool": leg.call.name, "arguments": leg.call.parsed_or_empty()}
            if entry.type == "leg.finished":
                data["result"] = leg.text
        case "model.replied":
            reply = state.passes[-1].reply
            data |= {
                "model": reply.model,
                "pass": len(state.passes),
                "tools": [call.name for call in reply.calls],
            }
            # What a model says beside its calls, or in an answer that is sent back, is in no other event.
            data["said"] = reply.text
        case "model.failed":
            data["error"] = body.get("message")
        case "answer.rejected":
            data["error"] = body.get("problem")
        case "run.ended":
            run = run_of(state, agent)
    return Event(entry.type, entry.seq, state.identity.id, data=data, run=run)
