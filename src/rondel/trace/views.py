"""A run and its entries as users see them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from rondel.core.agent import Agent
from rondel.core.approval import Approval
from rondel.core.clock import iso
from rondel.core.files import Change
from rondel.core.journal import Entry, Identity
from rondel.core.run import Event, Run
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
        changes=[Change(*change) for change in state.changes.items()],
        approvals=[] if state.ended else [Approval.of(who, asked) for asked in state.asked.values()],
        parent=state.parent,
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
    data = {"at": iso(entry.at), **entry.data}
    match entry.type:
        case "leg.started" | "leg.finished":
            leg = state.leg(entry.data["leg"])
            data |= {"tool": leg.call.name, "arguments": leg.arguments}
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
        case "approval.requested":
            data |= {
                "approval": Approval.of(state.identity, entry).to_json(),
                "arguments": body.get("arguments", {}),
            }
            del data["expires_at"]
        case "approval.decided":
            data |= body | {"decided_at": iso(data["decided_at"])}
        case "run.waiting":
            run = run_of(state, agent)
            run.approvals[:] = [one for one in run.approvals if one.id in data["approvals"]]
        case "run.ended":
            run = run_of(state, agent)
    return Event(entry.type, entry.seq, state.identity.id, data=data, run=run)
