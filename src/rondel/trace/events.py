"""The one mapping from entries to public events. A field that is not named here is not published."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from rondel.common.clock import iso
from rondel.core import entries as e
from rondel.core.approval import Approval, Decision
from rondel.core.encoding import encode
from rondel.core.entries import Entry, Identity, Json
from rondel.core.files import described
from rondel.core.run import Event
from rondel.core.state import RunState
from rondel.tools.results import in_part
from rondel.trace.views import Viewer, approval_of, run_of

_CHARGE = "tokens usd estimated"


def events_of(identity: Identity, entries: Iterable[Entry], viewer: Viewer) -> Iterator[Event]:
    state = RunState(identity)
    for entry in entries:
        state.apply(entry)
        yield event_of(entry, state, viewer)


def event_of(entry: Entry, state: RunState, viewer: Viewer) -> Event:
    """`state` is the fold up to and including this entry."""
    is_admin, run = viewer.role == "admin", None
    more: Json = {}  # For everyone, beside the entry's structure.
    workings: Json = {}  # Not for the role `user`.
    match entry:
        case e.RunQueued():
            structure = "trigger traceparent due parent depth budget fork retry origin caps model"
            workings = {"terms": entry.terms.to_json()} if entry.terms else {}
        case e.RunStarted() | e.RunHandedOff():
            structure = "pin turns blank summary budget output_retries cites follows agent workflow"
            workings = {"instructions": entry.personal} if entry.personal else {}
            workings |= {"notes": entry.notes} if entry.notes else {}
        case e.RunSteered():
            names = described(entry.files)
            structure, more = "message", {"input": entry.text, "files": names, "sent_at": iso(entry.sent_at)}
        case e.RunReleased():
            structure = "last_seen"
        case e.RunWaiting():
            structure, run = "approvals", run_of(state, viewer)
            run.approvals[:] = [one for one in run.approvals if one.id in entry.waits]
            run.questions[:] = [one for one in run.questions if one.id in entry.waits]
            run.waiting_for[:] = [one for one in run.waiting_for if one.id in entry.waits]
        case e.RunEnded():
            structure, run = "status reason usage seconds answered_by", run_of(state, viewer)
            workings = {"traceback": entry.traceback} if is_admin and entry.traceback else {}
        case e.TurnPacked():
            structure = "items left_out seconds failed tier"
            workings = {"query": entry.query, "sources": entry.sources, "errors": entry.errors}
            workings |= {"pack": None if entry.erased else entry.text} if is_admin else {}
        case e.ContextShed():
            structure = "why first_turn passes"
        case e.ContextCompacted():
            structure, more = "first_turn given passes", {"summarised": not entry.failures}
            summary = "\n\n".join(filter(None, [entry.earlier, entry.summary]))
            kept = "\n\n".join(filter(None, [entry.earlier_calls, entry.calls, entry.skills, entry.said]))
            workings = {"summary": summary, "kept": kept, "error": entry.error}
        case e.ToolsLoaded():
            structure, workings = "finder reader for_room", {"tools": list(entry.names)}
        case e.ModelRequested():
            structure = "model size tokens usd place last lowered tools_off"
        case e.ModelReplied():
            structure, reply = f"stop legs first_token input_cut {_CHARGE}", state.passes[-1].reply
            tools = viewer.guarded([call.name[:100] for call in reply.calls])
            more = {"model": reply.model, "pass": len(state.passes), "tools": tools}
            workings = {"said": reply.text} if is_admin else {}
        case e.ModelFailed():
            structure, workings = f"fault wait {_CHARGE}", {"error": entry.message}
            more = {} if entry.fault == "abandoned" else {"status": entry.status}
        case e.SmallModelRequested() | e.SmallModelReplied():
            structure, workings = f"purpose key job model {_CHARGE}", {"said": entry.text} if is_admin else {}
        case e.SmallModelFailed():
            structure, workings = f"purpose key job {_CHARGE}", {"error": entry.text}
        case e.ApprovalRequested():
            structure = "leg agent tool why approver fork again via usage sources"
            asked = approval_of(Approval.of(state.identity, entry), viewer, state).to_json()
            more = {"approval": asked, "arguments": asked["arguments"], "expires_at": asked["expires_at"]}
        case e.ApprovalDecided():
            structure, more = "leg approval tool via decision", {"decided_at": iso(entry.decided_at)}
            workings = Decision(entry.decision, entry.by, entry.reason, entry.arguments).to_json()
        case e.LegStarted() | e.LegFinished():
            structure = "leg effect child standing outcome shown window usage reused edited"
            structure += " hands_to refused rewritten"
            leg = state.legs[entry.leg]
            more = {
                "tool": viewer.guarded(leg.call.name[:100]),
                "arguments": viewer.guarded(leg.arguments, state),
            }
            if isinstance(entry, e.LegFinished):
                if entry.outputs and not viewer.is_kept_from(state):
                    more["outputs"] = [dict(one) for one in entry.outputs]
                workings = {"result": leg.text if is_admin else in_part(leg.text, leg.shown)}
                workings |= {"images": list(entry.images)} if entry.images else {}
                workings |= {"traceback": entry.traceback} if is_admin and entry.traceback else {}
        case e.StepAsked():
            structure = "leg kind name budget"
            more = {"arguments": viewer.guarded(state.legs[entry.leg].arguments, state)}
        case e.LegPaused():
            structure, more = "leg wait kind tool via usage", {"expires_at": iso(entry.expires_at)}
            more |= viewer.guarded({"question": entry.text, "choices": list(entry.choices)})
        case e.LegResumed():
            structure, workings = "leg wait via status", {"by": entry.by}
            more = {"resolved_at": iso(entry.resolved_at), "answer": viewer.guarded(entry.answer, state)}
        case e.AnswerRejected():
            structure, workings = "uncited", {"error": entry.problem or None}
        case e.WriteBackApplied() | e.WriteBackFailed():
            structure = "added dropped replaced profile episode skipped"
            workings = {"error": entry.error} if entry.error else {}
        case e.ThreadSummarised():
            structure, workings = "first_turn since partial", {"summary": entry.text}
        case e.RunResumed() | e.FlowNoted() | e.GuardFlagged() | e.Unknown():
            structure = ""
        case _:
            assert_never(entry)
    stored = encode(entry).data
    data = {
        name: stored[name] for name in (*structure.split(), "flags", "untrusted", "copied") if name in stored
    }
    data = (
        {"at": iso(entry.at)}
        | data
        | more
        | ({} if viewer.role == "user" else viewer.guarded(workings, state))
    )
    return Event(entry.type, entry.seq, state.identity.id, data=data, run=run)
