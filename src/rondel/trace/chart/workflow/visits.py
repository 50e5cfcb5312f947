"""What a workflow's chart says of each step. Text is read only from events, which are guarded."""

from collections.abc import Mapping, Sequence
from typing import Any

from rondel.common.wording import counted
from rondel.core import entries as e
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.trace import bills
from rondel.trace.chart import closing, opening, words
from rondel.trace.chart.legs import WAITED_FOR, outcome_of
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.chart.workflow.shape import Stop
from rondel.trace.events import event_of
from rondel.trace.views import Viewer, run_of


class StepStory:
    def __init__(
        self, trail: Trail, state: RunState, of_leg: Mapping[str, list[e.Entry]], viewer: Viewer, now: float
    ) -> None:
        self._trail, self._state, self._of_leg, self._viewer, self._now = trail, state, of_leg, viewer, now
        self._run = run_of(state, viewer)

    def order(self, stop: Stop) -> tuple[int, int]:
        """A gather comes just before its first step, and its end just after its last."""
        entries = [self._of_leg[leg.id] for leg in stop.legs()]
        if stop.kind == "join":
            return max(own[-1].seq for own in entries), len(entries)
        first = min(own[0].seq for own in entries)
        return (first, -len(entries) - 1) if stop.branches else (first, -(stop.kind == "approval"))

    def span(self, stop: Stop) -> tuple[float, float]:
        entries = [entry for leg in stop.legs() for entry in self._entries(stop, leg)]
        is_open = any(leg.outcome is None for leg in stop.legs())
        if stop.kind == "approval":
            is_open = is_open and isinstance(entries[-1], e.ApprovalRequested)
        start = min((entry.at for entry in entries), default=self._now)
        return start, self._now if is_open else max((entry.at for entry in entries), default=start)

    def _entries(self, stop: Stop, leg: Leg) -> Sequence[e.Entry]:
        """An approval has a card of its own, so the step's begins after it."""
        own = self._of_leg[leg.id]
        gate = [
            n
            for n, one in enumerate(own)
            if isinstance(one, e.ApprovalRequested | e.ApprovalDecided) and not one.via
        ]
        if not gate or stop.leg is None:
            return own
        return own[gate[0] : gate[-1] + 1] if stop.kind == "approval" else own[gate[-1] + 1 :]

    def trigger(self, entries: Sequence[e.Entry]) -> None:
        self._trail.now = self._state.created_at
        visit = opening.trigger(self._trail, self._run, self._data(entries[0]), self._viewer)
        deaths = sum(isinstance(one, e.RunReleased) and one.last_seen is not None for one in entries)
        visit.know({"Take-overs": deaths})

    def reply(self, source: str, entries: Sequence[e.Entry]) -> None:
        if not (ended := next((one for one in reversed(entries) if isinstance(one, e.RunEnded)), None)):
            return
        run, self._trail.now = self._run, ended.at
        visit = self._trail.go("reply", f"The run ends: {run.status}.", source)
        closing.show_answer(visit, run, self._viewer, lacking=run.status)
        visit.know({"Status": run.status, "Flags": ", ".join(run.flags)} | bills.facts(run.bill))
        visit.show("Traceback", self._data(ended).get("traceback"))

    def stop(self, node: str, stop: Stop, sources: Sequence[str]) -> Visit | None:
        """None if the run has not come to it yet."""
        start, end = self.span(stop)
        self._trail.now, took = start, words.duration(end - start)
        if stop.leg is None:
            return self._gather(node, stop, sources, end, took)
        if not (entries := self._entries(stop, stop.leg)):
            return None
        visit = self._trail.go(node, "", *sources).know({"Step": stop.leg.id})
        visit.mark("running", "active")
        if stop.kind != "approval" and stop.leg.step and stop.leg.step.kind in ("tool", "run"):
            visit.show("Arguments", self._viewer.guarded(stop.leg.arguments, self._state))
        for entry in entries:
            self._tell(visit, entry, self._data(entry), took)
        if self._state.ended and visit.tone == "active":
            visit.mark("never decided", "warn")
        if stop.kind == "sleep" and stop.leg.outcome == "ok":
            visit.mark(f"slept {took}")
        name = f"the approval of {stop.name}" if stop.kind == "approval" else stop.name
        self._trail.resay(visit, f"Step {stop.leg.id}, {words.line(name)}: {visit.note}.")
        visit.more |= {"call": True} if stop.kind == "agent" else {}
        return visit

    def _gather(self, node: str, stop: Stop, sources: Sequence[str], end: float, took: str) -> Visit | None:
        branches = counted(len(stop.branches), "branch", "branches")
        if stop.kind == "gather":
            return self._trail.go(node, f"The function splits into {branches}.", *sources).mark(branches)
        if any(leg.outcome is None for leg in stop.legs()):
            return None
        self._trail.now = end
        return self._trail.go(node, f"All of {branches} have ended.", *sources).mark(f"all ended · {took}")

    def _data(self, entry: e.Entry) -> dict[str, Any]:
        return event_of(entry, self._state, self._viewer).data

    def _tell(self, visit: Visit, entry: e.Entry, data: dict[str, Any], took: str) -> None:
        match entry:
            case e.ApprovalRequested():
                visit.mark(f"{words.line(entry.tool, 30)} waits for approval", "active")
                visit.know({"Tool": entry.tool, "Why": entry.why, "Approver": entry.approver})
                visit.show("To approve", data["arguments"]).show("Preview", data["approval"]["preview"])
            case e.ApprovalDecided():
                visit.mark(f"{entry.decision} · {took}", "ok" if entry.decision == "approved" else "warn")
                visit.know({"Decided by": data.get("by")}).show("Reason", data.get("reason"))
                visit.show("Edited arguments", data.get("arguments"))
            case e.LegStarted():
                visit.mark("running", "active").know(
                    {"Effect": entry.effect, "Standing approval": entry.standing}
                )
                visit.more |= {"run": entry.child} if entry.child else {}
            case e.LegPaused() if entry.kind == "timer":
                visit.mark(f"sleeps until {data['expires_at'][:16].replace('T', ' ')} UTC", "active")
                visit.know({"Until": data["expires_at"]})
            case e.LegPaused():
                visit.mark(f"waits for {WAITED_FOR[entry.kind]}", "active").show("Question", data["question"])
            case e.LegResumed():
                visit.mark("running", "active").know({"Answered by": data.get("by")})
            case e.LegFinished():
                said, tone = outcome_of(entry.outcome)
                if entry.copied:
                    said = "kept" if tone == "ok" else f"{said} · kept"
                elif entry.outcome != "unknown":
                    said += f" · {took}"
                visit.mark(said, tone)
                visit.know({"Outcome": entry.outcome, "Time": took, "Flags": ", ".join(entry.flags)})
                visit.know(bills.of_sub_agent(entry))
                visit.show("Result", data.get("result")).show("Traceback", data.get("traceback"))
            case _:
                pass
