"""What the chart says of each pass of the ring, from its context to its decision, and of the way out."""

from collections.abc import Sequence
from typing import Any

from rondel.common.wording import counted, dollars
from rondel.core import entries as e
from rondel.core.entries import Json
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.trace.chart import words
from rondel.trace.chart.legs import Legs
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.chart.window import WindowChanges
from rondel.trace.views import Viewer

OfPasses = (
    e.RunHandedOff | e.RunSteered | e.ContextShed | e.ModelRequested | e.ModelReplied | e.ModelFailed
    | e.GuardFlagged | e.AnswerRejected
)  # fmt: skip

_SHED = {
    "window": "the oldest turns and results",
    "reasoning": "reasoning",
    "forgotten": "what was forgotten",
}


class Passes:
    def __init__(self, trail: Trail, viewer: Viewer) -> None:
        self.legs, self.window = Legs(trail), WindowChanges()
        self._trail, self._viewer = trail, viewer
        self._passes = 0
        self._from = "session"  # The node that the next request comes from.
        self._shed: str | None = None
        self._guard_flags: Sequence[str] = []
        self._agent: str | None = None  # The one that has the run, where that is not the one that was asked.
        self._personal: str | None = None
        self._notes: str | None = None
        self._steering: list[tuple[e.RunSteered, str]] = []  # What the next context is the first to hold.

    def tell(self, entry: OfPasses, data: Json, state: RunState) -> None:
        match entry:
            case e.RunHandedOff():
                self.brief(entry.agent, data)
            case e.RunSteered():
                self._steering.append((entry, self._viewer.guarded(data["input"])))
            case e.ContextShed():
                self._shed = _SHED[entry.why]
            case e.ModelRequested():
                self._requested(entry, state.budget.passes + state.kept_passes)
            case e.ModelReplied():
                self._replied(entry, data)
            case e.ModelFailed():
                self._failed(entry, data)
            case e.GuardFlagged():
                self._flagged(entry.flags)
            case e.AnswerRejected():
                why = "uncited" if entry.uncited else "malformed"
                self._checked(f"The answer is {why}.").mark(why, "failed").show("Problem", data.get("error"))
                self._from = "validate"

    def brief(self, agent: str | None, data: Json) -> None:
        """The contexts from here on are this agent's."""
        self._agent, self._personal = agent and words.line(agent), data.get("instructions")
        self._notes = data.get("notes")

    def take_the_pack(self) -> None:
        self._from = "pack"

    def _to_breaker(self, say: str) -> Visit:
        trail = self._trail
        if self._from == "retry" and not (self._shed or self.window.has_news):
            return trail.go("breaker", say, "retry")
        sources = [] if self._from in ("retry", "decide") else [self._from]
        if self.legs.go_back():
            sources = ["return"]
        trail.number = self._passes + 1
        taken, before = trail.latest.get("takeover"), trail.latest.get("context")
        if taken and (before is None or before.step < taken.step):
            sources.append("takeover")
        whose = f" for {self._agent}" if self._agent else ""
        context = trail.go("context", f"The context is built{whose} from the journal.", *sources)
        context.know({"Agent": self._agent}).show("Instructions from functions", self._personal)
        context.show("AGENTS.md", self._notes)
        context.mark("shed" if self._shed else "built", "warn" if self._shed else "ok")
        context.know({"Left out": self._shed})
        self._shed = None
        self.window.show_on(context, trail)
        if self._steering:
            self._steered(context)
        return trail.go("breaker", say, "context")

    def _steered(self, context: Visit) -> None:
        entries, texts = zip(*self._steering, strict=True)
        self._steering = []
        messages = counted(len(texts), "new message")
        self._trail.resay(context, f"The person steers the run: the context gains {messages}.")
        flags = ", ".join(dict.fromkeys(flag for one in entries for flag in one.flags))
        context.mark("steered", "warn").know({"Steering": messages, "Flags": flags})
        context.show("Steering", "\n\n".join(texts))
        self._trail.distrust(context, [one for entry in entries for one in entry.untrusted], "The message")

    def _requested(self, entry: e.ModelRequested, most_passes: int) -> None:
        trail = self._trail
        last, lowered = words.cap(entry.last), words.cap(entry.lowered)
        if entry.copied:
            self._to_breaker("This pass is kept from the earlier run, and is free.").mark("kept", "skipped")
            trail.go("model", "The earlier run's reply is kept.", "breaker").know({"Model": entry.model})
            return
        breaker = self._to_breaker("The breaker reserves the worst case of the call.")
        breaker.mark(f"pass {trail.number} of {most_passes}", "warn" if last else "ok").know(
            {
                "Reserved": "{:,} tokens in, {:,} out".format(*entry.tokens),
                "Worst case": dollars(entry.usd),
                "Last pass": last and f"because of {last}",
                "Output lowered": lowered and f"because of {lowered}",
            }
        )
        context = trail.latest["context"].know({"Size": counted(entry.size, "byte")})
        if context.tone == "ok":
            context.mark(f"{entry.size / 1000:,.1f} kB")
        name = words.line(entry.model)
        if self._from == "retry" and name != (before := trail.latest["model"]).facts["Model"]:
            retry = trail.latest["retry"].mark("fell back", "warn").know({"Falls back to": name})
            trail.resay(retry, f"{before.facts['Model']} failed, so {name} is next.")
        model = trail.go("model", f"{name} is asked.", "breaker").mark("asking", "active")
        model.know({"Model": name, "Fallback": entry.place or None, "Tools": entry.tools_off and "off"})
        model.more["call"] = True
        if self._viewer.role == "admin":
            model.more["prompt"] = context.more["prompt"] = entry.seq

    def _replied(self, entry: e.ModelReplied, data: Json) -> None:
        trail, self._passes = self._trail, data["pass"]
        model, first = trail.latest["model"], entry.first_token
        if entry.copied:
            model.mark("kept", "skipped")
        else:
            model.charge(entry, trail.now).mark(
                model.facts["Model"].rpartition(":")[2] or model.facts["Model"]
            )
            trail.resay(model, f"{model.facts['Model']} replies in {model.facts['Time']}.")
        model.know({"First token": first is not None and words.duration(first), "Stop": entry.stop})
        tools = [words.line(tool) for tool in data["tools"]] or ["tool"] * entry.legs
        model.show("Said", data.get("said")).show("Asked for", "\n".join(tools))

        note = counted(len(tools), "tool call") if tools else "final answer"
        note = entry.stop if entry.stop == "refused" or (entry.stop == "paused" and not tools) else note
        decide = trail.go("decide", f"The reply: {note}.", "model").mark(note)
        decide.know({"Tool calls": str(len(tools)), "Stop": entry.stop}).show("Calls", "\n".join(tools))
        self.legs.begin(tools)
        self._from, self._guard_flags = "decide", []

    def _failed(self, entry: e.ModelFailed, data: Json) -> None:
        trail, fault = self._trail, entry.fault
        what = f"HTTP {entry.status}" if entry.status else fault
        model = trail.latest["model"].charge(entry, trail.now).mark(what, "failed")
        model.know({"Fault": fault, "Status": entry.status}).show("Error", data.get("error"))
        trail.resay(model, f"The call of {model.facts['Model']} fails: {what}.")
        if fault == "abandoned":
            self._from = "decide"
            return
        retry = trail.go("retry", "Is there another try, or another model?", "model").mark(what, "warn")
        retry.know({"Fault": fault, "Wait": entry.wait and words.duration(entry.wait)})
        retry.show("Error", data.get("error"))
        self._from = "retry"

    def _flagged(self, flags: Sequence[str]) -> None:
        said = ", ".join(flags)
        if model := self._trail.latest.get("model"):
            self._guard_flags = flags
            model.know({"Guard flags": said})
        else:
            guard = self._trail.latest["guard_in"].flag(flags)
            self._trail.resay(guard, f"An earlier turn that is still in view is flagged: {said}.")

    def _checked(self, say: str) -> Visit:
        flags = ", ".join(self._guard_flags)
        guard = self._trail.go("guard_out", f"The answer is guarded: {flags or 'nothing'} flagged.", "decide")
        guard.flag(self._guard_flags)
        return self._trail.go("validate", say, "guard_out")

    def leave(self, run: Run[Any]) -> str:
        """Takes the run that has ended to the last node before its commit, and gives that node."""
        self.legs.close()
        trail, reason = self._trail, words.cap(run.reason)
        if run.status == "done":
            self._checked("The answer is valid.").mark("valid")
        elif run.status == "cancelled":
            trail.go("cancel", "The run is cancelled.").mark("from outside", "warn")
        elif "session" not in trail.latest:
            trail.go("guard_in", "The run cannot start.", "trigger").mark(run.status, "failed")
        elif run.reason == "policy" and trail.here == "decide":
            self._checked("A validator ends the run.").mark(run.status, "failed")
        elif run.reason == "model":
            self._checked("The model refused, so there is nothing to validate.").mark("skipped", "skipped")
        elif trail.here != "validate":
            say = f"No more calls: {reason or 'the run has failed'}."
            # A last pass that asks for tools all the same ends the run where it is.
            breaker = trail.go("breaker", say) if trail.here == "decide" else self._to_breaker(say)
            breaker.mark(f"out: {reason}" if reason else "gives up", "failed").know({"Cap": reason})
        return trail.here
