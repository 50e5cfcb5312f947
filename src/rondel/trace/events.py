"""The one mapping from entries to public events. A field that is not named here is not published."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, assert_never

from rondel.common.clock import iso
from rondel.core import entries as e
from rondel.core.encoding import encode
from rondel.core.entries import Entry, Identity, Json
from rondel.core.files import described
from rondel.core.run import Event, Run
from rondel.core.state import RunState
from rondel.core.waits.approval import Approval, Decision
from rondel.tools.results import in_part
from rondel.trace.views import Viewer, approval_of, run_of

# What each stage of `turn.packed` that is a search looks in.
SEARCHES = {"personal": "memory", "general": "knowledge"}

_CHARGE = "tokens usd estimated"

_OfRun = (
    e.RunQueued
    | e.RunStarted
    | e.RunHandedOff
    | e.RunSteered
    | e.RunReleased
    | e.RunPaused
    | e.RunWaiting
    | e.RunEnded
)
_OfContext = e.TurnPacked | e.ContextShed | e.ContextCompacted | e.ToolsLoaded
_OfCall = (
    e.ModelRequested | e.ModelReplied | e.ModelFailed
    | e.SmallModelRequested | e.SmallModelReplied | e.SmallModelFailed
)  # fmt: skip
_OfWait = e.ApprovalRequested | e.ApprovalDecided | e.LegPaused | e.LegResumed
_OfLeg = e.StepAsked | e.LegStarted | e.LegFinished
_OfJob = e.WriteBackApplied | e.WriteBackFailed | e.ThreadSummarised


class _Fields(NamedTuple):
    """What an event holds, by who may see it."""

    structure: str = ""  # The names of the stored fields that are published as they are.
    everyone: Mapping[str, Any] = {}
    staff: Mapping[str, Any] = {}  # The agent's inner workings. They pass the guard on the way out.
    admin: Mapping[str, Any] = {}
    run: Run[Any] | None = None


def events_of(identity: Identity, entries: Iterable[Entry], viewer: Viewer) -> Iterator[Event]:
    state = RunState(identity)
    for entry in entries:
        state.apply(entry)
        yield event_of(entry, state, viewer)


def event_of(entry: Entry, state: RunState, viewer: Viewer) -> Event:
    """`state` is the fold up to and including this entry."""
    fields, stored = _fields(entry, state, viewer), encode(entry).data
    names = (*fields.structure.split(), "flags", "untrusted", "copied")
    data = {"at": iso(entry.at), **{name: stored[name] for name in names if name in stored}}
    data |= fields.everyone
    if viewer.role != "user":
        data |= viewer.guarded(fields.staff, state)
    if viewer.role == "admin":
        data |= fields.admin
    return Event(entry.type, entry.seq, state.identity.id, data=data, run=fields.run)


def _fields(entry: Entry, state: RunState, viewer: Viewer) -> _Fields:
    if isinstance(entry, _OfRun):
        return _of_run(entry, state, viewer)
    if isinstance(entry, _OfContext):
        return _of_context(entry)
    if isinstance(entry, _OfCall):
        return _of_call(entry, state, viewer)
    if isinstance(entry, _OfWait):
        return _of_wait(entry, state, viewer)
    if isinstance(entry, _OfLeg):
        return _of_leg(entry, state, viewer)
    if isinstance(entry, _OfJob):
        return _of_job(entry)
    if isinstance(entry, e.AnswerRejected):
        return _Fields("uncited", staff={"error": entry.problem or None})
    if isinstance(entry, e.RunResumed | e.FlowNoted | e.GuardFlagged | e.Unknown):
        return _Fields()
    assert_never(entry)


def _present(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value}


def _of_run(entry: _OfRun, state: RunState, viewer: Viewer) -> _Fields:
    match entry:
        case e.RunQueued():
            changes = entry.fork_changes
            return _Fields(
                "trigger traceparent due parent depth budget fork retry origin caps model",
                staff=_present(
                    terms=entry.terms and entry.terms.to_json(),
                    has_other_instructions="instructions" in changes,
                    edited_legs=list(changes.get("results", ())),
                ),
                admin=_present(other_instructions=changes.get("instructions")),
            )
        case e.RunStarted() | e.RunHandedOff():
            structure = "pin turns blank summary budget output_retries cites follows agent workflow"
            return _Fields(structure, staff=_present(instructions=entry.personal, notes=entry.notes))
        case e.RunSteered():
            said = {"input": entry.text, "files": described(entry.files), "sent_at": iso(entry.sent_at)}
            return _Fields("message", said)
        case e.RunReleased():
            return _Fields("last_seen")
        case e.RunPaused():
            return _Fields(staff={"agent": entry.agent})
        case e.RunWaiting():
            run = run_of(state, viewer)
            run.approvals[:] = [one for one in run.approvals if one.id in entry.waits]
            run.questions[:] = [one for one in run.questions if one.id in entry.waits]
            run.waiting_for[:] = [one for one in run.waiting_for if one.id in entry.waits]
            return _Fields("approvals", run=run)
        case e.RunEnded():
            structure = "status reason usage seconds answered_by"
            return _Fields(structure, admin=_present(traceback=entry.traceback), run=run_of(state, viewer))


def _of_context(entry: _OfContext) -> _Fields:
    match entry:
        case e.TurnPacked():
            found = {"query": entry.query, "sources": entry.sources, "errors": entry.errors}
            return _Fields(
                "items left_out seconds failed tier",
                staff=found | _present(left_out_sources=list(entry.left_out_sources)),
                admin={"pack": None if entry.erased else entry.text},
            )
        case e.ContextShed():
            return _Fields("why first_turn passes")
        case e.ContextCompacted():
            summary = "\n\n".join(filter(None, [entry.earlier, entry.summary]))
            kept = "\n\n".join(filter(None, [entry.earlier_calls, entry.calls, entry.skills, entry.said]))
            texts = {"summary": summary, "kept": kept, "error": entry.error}
            return _Fields("first_turn given passes", {"summarised": not entry.failures}, texts)
        case e.ToolsLoaded():
            return _Fields("finder reader for_room", staff={"tools": list(entry.names)})


def _of_call(entry: _OfCall, state: RunState, viewer: Viewer) -> _Fields:
    match entry:
        case e.ModelRequested():
            return _Fields("model size tokens usd place last lowered tools_off")
        case e.ModelReplied():
            reply = state.passes[-1].reply
            tools = viewer.guarded([call.name[:100] for call in reply.calls])
            return _Fields(
                f"stop legs first_token input_cut {_CHARGE}",
                {"model": reply.model, "pass": len(state.passes), "tools": tools},
                admin={"said": reply.text},
            )
        case e.ModelFailed():
            status = {} if entry.fault == "abandoned" else {"status": entry.status}
            return _Fields(f"fault wait {_CHARGE}", staff={"error": entry.message, **status})
        case e.SmallModelRequested() | e.SmallModelReplied():
            return _Fields(f"purpose key job model {_CHARGE}", admin={"said": entry.text})
        case e.SmallModelFailed():
            return _Fields(f"purpose key job {_CHARGE}", staff={"error": entry.text})


def _of_wait(entry: _OfWait, state: RunState, viewer: Viewer) -> _Fields:
    match entry:
        case e.ApprovalRequested():
            asked = approval_of(Approval.of(state.identity, entry), viewer, state).to_json()
            return _Fields(
                "leg agent tool why approver fork again via usage sources",
                {"approval": asked, "arguments": asked["arguments"], "expires_at": asked["expires_at"]},
            )
        case e.ApprovalDecided():
            decision = Decision(entry.decision, entry.by, entry.reason, entry.arguments).to_json()
            told = {"decided_at": iso(entry.decided_at), **_present(edited=entry.arguments is not None)}
            return _Fields("leg approval tool via decision", told, decision)
        case e.LegPaused():
            asked = viewer.guarded({"question": entry.text, "choices": list(entry.choices)})
            return _Fields("leg wait kind tool via usage", {"expires_at": iso(entry.expires_at), **asked})
        case e.LegResumed():
            answer = {"resolved_at": iso(entry.resolved_at), "answer": viewer.guarded(entry.answer, state)}
            return _Fields("leg wait via status", answer, {"by": entry.by})


def _of_leg(entry: _OfLeg, state: RunState, viewer: Viewer) -> _Fields:
    leg = state.legs[entry.leg]
    arguments = viewer.guarded(leg.arguments, state)
    if isinstance(entry, e.StepAsked):
        return _Fields("leg kind name budget", {"arguments": arguments})
    call = {"tool": viewer.guarded(leg.call.name[:100]), "arguments": arguments}
    if isinstance(entry, e.LegStarted):
        return _Fields("leg effect child standing hands_to", call)
    outputs = [] if viewer.is_kept_from(state) else [dict(one) for one in entry.outputs]
    return _Fields(
        "leg child outcome shown window usage reused edited refused rewritten",
        call | _present(outputs=outputs),
        staff={"result": in_part(leg.text, leg.shown), **_present(images=list(entry.images))},
        admin={"result": leg.text, **_present(traceback=entry.traceback)},
    )


def _of_job(entry: _OfJob) -> _Fields:
    if isinstance(entry, e.ThreadSummarised):
        return _Fields("first_turn since partial", staff={"summary": entry.text})
    return _Fields("added dropped replaced profile episode skipped", staff=_present(error=entry.error))
