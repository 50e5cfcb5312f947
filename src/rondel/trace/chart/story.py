"""From a run's entries to its trail. Each entry goes to the part that tells of its stage."""

from typing import assert_never

from rondel.core import entries as e
from rondel.core.entries import Json
from rondel.core.state import RunState
from rondel.trace.chart import closing, opening, words
from rondel.trace.chart.legs import OfLegs
from rondel.trace.chart.passes import OfPasses, Passes
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.chart.window import is_compaction
from rondel.trace.events import event_of
from rondel.trace.views import Viewer, run_of

_OfRun = e.RunQueued | e.RunStarted | e.TurnPacked | e.RunReleased | e.RunPaused | e.RunResumed | e.RunEnded

_NODES = {"rewrite": "rewrite", "extract": "write_back", "judge": "write_back", "summary": "summary"}
_TASKS = {
    "rewrite": "makes the message stand alone",
    "extract": "looks for facts worth keeping",
    "judge": "compares a new fact with a known one",
    "summary": "summarises the oldest turns",
}


class Story:
    def __init__(self, viewer: Viewer) -> None:
        self.trail = Trail()
        self._viewer = viewer
        self._passes = Passes(self.trail, viewer)
        self._small_calls: dict[str, Visit] = {}

    def tell(self, entry: e.Entry, state: RunState) -> None:
        """Structure is read from the entry, and text only from its event, which is guarded."""
        self.trail.now, data = entry.at, event_of(entry, state, self._viewer).data
        if isinstance(entry, _OfRun):
            self._of_run(entry, data, state)
        elif isinstance(entry, OfPasses):
            self._passes.tell(entry, data, state)
        elif isinstance(entry, OfLegs):
            self._passes.legs.tell(entry, data)
        elif isinstance(entry, e.ContextCompacted | e.ToolsLoaded) or is_compaction(entry):
            self._passes.window.tell(entry, data)
        elif isinstance(entry, e.SmallModelRequested):
            self._small_model_asked(entry, data)
        elif isinstance(entry, e.SmallModelReplied | e.SmallModelFailed):
            self._small_model_settled(entry, data)
        elif isinstance(entry, closing.OfJobs):
            closing.job_done(self.trail, entry, data, self._viewer)
        elif not isinstance(entry, e.RunWaiting | e.StepAsked | e.FlowNoted | e.Unknown):
            assert_never(entry)

    def _of_run(self, entry: _OfRun, data: Json, state: RunState) -> None:
        trail, viewer = self.trail, self._viewer
        match entry:
            case e.RunQueued():
                opening.trigger(trail, run_of(state, viewer), data, viewer).show("Note", entry.note)
            case e.RunStarted():
                opening.started(trail, entry)
                self._passes.brief(entry.agent, data)
            case e.TurnPacked():
                opening.packed(trail, entry, data)
                self._passes.take_the_pack()
            case e.RunReleased():
                if not entry.for_a_pause:
                    self._released(died=entry.last_seen is not None)
            case e.RunPaused():
                self._paused(data.get("agent"), has_started=state.started)
            case e.RunResumed():
                self._end_idleness("resumed")
            case e.RunEnded():
                self._end_idleness("never resumed")
                run = run_of(state, viewer)
                closing.ended(trail, self._passes.leave(run), run, data, viewer)

    def _released(self, *, died: bool) -> None:
        why = "Its worker died" if died else "Its worker shut down"
        visit = self.trail.go("takeover", f"{why}. Another goes on from the journal.")
        visit.mark("awaits a worker", "active").know({"Why": why})

    def _paused(self, agent: str | None, *, has_started: bool) -> None:
        why = f"The agent {agent} was paused" if agent else "Its agent was paused"
        if has_started:
            visit = self.trail.go("takeover", f"{why}. The run goes on from the journal after a resume.")
            visit.mark("paused", "active").know({"Why": why})
        elif trigger := self.trail.latest.get("trigger"):
            trigger.know({"Held up": why})

    def _end_idleness(self, note: str) -> None:
        if (visit := self.trail.latest.get("takeover")) and visit.tone == "active":
            visit.mark(note, "warn").know({"Idle": words.duration(self.trail.now - visit.at)})

    def _small_model_asked(self, entry: e.SmallModelRequested, data: Json) -> None:
        if not (node := _NODES.get(entry.purpose)):
            return
        source = "session" if node == "rewrite" else "commit"
        visit = self.trail.go(node, f"The small model {_TASKS[entry.purpose]}.", source)
        visit.mark("asking", "active").know({"Model": entry.model, "Task": entry.purpose})
        visit.show("Asked", data.get("said")).more["call"] = True
        self._small_calls[entry.key] = visit

    def _small_model_settled(self, entry: e.SmallModelReplied | e.SmallModelFailed, data: Json) -> None:
        failed = isinstance(entry, e.SmallModelFailed)
        if visit := self._small_calls.pop(entry.key, None):
            visit.charge(entry, self.trail.now).show("Answered", data.get("said"))
            visit.show("Error", data.get("error"))
            visit.mark(*(("no answer", "failed") if failed else (visit.facts["Time"], "ok")))
