"""From a run's entries to its trail."""

from collections.abc import Sequence
from typing import Any, assert_never

from rondel.core import entries as e
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.ring.workspace import NOTES_SOURCE
from rondel.trace.chart import words
from rondel.trace.chart.legs import Legs
from rondel.trace.chart.trail import Tone, Trail, Visit
from rondel.trace.chart.window import Window
from rondel.trace.events import event_of
from rondel.trace.views import Viewer, run_of

Data = dict[str, Any]

_NODES = {"rewrite": "rewrite", "extract": "write_back", "judge": "write_back", "summary": "summary"}
_TASKS = {
    "rewrite": "makes the message stand alone",
    "extract": "looks for facts worth keeping",
    "judge": "compares a new fact with a known one",
    "summary": "summarises the oldest turns",
}
_SEARCHES = {"personal": "memory", "general": "knowledge"}
_CAPS = {
    "usd": "dollars",
    "repeated_failure": "repeated failure",
    "spend_cap": "spend cap",
    "batch": "batch budget",
}


class Story:
    def __init__(self, viewer: Viewer) -> None:
        self.trail = Trail()
        self.staged = False  # Whether the turn has stages 3 to 6.
        self._viewer = viewer
        self._legs = Legs(self.trail)
        self._window = Window()
        self._small_calls: dict[str, Visit] = {}
        self._passes = 0
        self._from = "session"  # The node that the next request comes from.
        self._shed: str | None = None
        self._guard_flags: Sequence[str] = []
        self._agent: str | None = None  # The one that has the run, where that is not the one that was asked.
        self._personal: str | None = None
        self._notes: str | None = None
        self._steering: list[tuple[e.RunSteered, str]] = []  # What the next context is the first to hold.

    def _queued(self, entry: e.RunQueued, run: Run) -> None:
        said = self._viewer.guarded(run.input)
        kind = "parent run" if run.parent else "retry" if run.retry_of else run.trigger or "message"
        visit = self.trail.go("trigger", f"The run is stored, from {words.line(kind)}.")
        visit.mark(kind if run.trigger or not said else words.line(said))
        visit.know({"Trigger": kind, "Agent": run.agent, "At": f"{run.created_at:%Y-%m-%d %H:%M:%S} UTC"})
        names = [file["name"] or file["media_type"] for file in run.files]
        visit.show("Input", said).show("Note", entry.note).show(
            "Files", self._viewer.guarded("\n".join(names))
        )
        if run.parent:
            visit.more["run"] = run.parent
        way = "The parent run" if run.parent else "The earlier run" if run.retry_of else "The message"
        self.trail.distrust(visit, entry.untrusted, way)

    def tell(self, entry: e.Entry, state: RunState) -> None:
        """Structure is read from the entry, and text only from its event, which is guarded."""
        self.trail.now, event = entry.at, event_of(entry, state, self._viewer)
        data = event.data
        match entry:
            case e.RunQueued():
                self._queued(entry, run_of(state, self._viewer))
            case e.RunStarted():
                self._started(entry)
                self._briefed(entry.agent, data)
            case e.RunHandedOff():
                self._briefed(entry.agent, data)
            case e.RunSteered():
                self._steering.append((entry, self._viewer.guarded(data["input"])))
            case e.RunReleased():
                self._released(died=entry.last_seen is not None)
            case e.RunResumed():
                if (visit := self.trail.latest.get("takeover")) and visit.tone == "active":
                    visit.mark("resumed", "warn").know({"Idle": words.duration(entry.at - visit.at)})
            case e.SmallModelRequested() | e.SmallModelReplied() | e.SmallModelFailed() if (
                entry.purpose == "compaction"
            ):
                self._window.tell(entry, data)
            case e.SmallModelRequested():
                self._small_model_asked(entry, data)
            case e.SmallModelReplied() | e.SmallModelFailed():
                self._small_model_settled(entry, data)
            case e.TurnPacked():
                self._packed(entry, data)
            case e.ContextShed():
                self._shed = {"reasoning": "reasoning", "forgotten": "what was forgotten"}.get(
                    entry.why, "the oldest turns and results"
                )
            case e.ContextCompacted() | e.ToolsLoaded():
                self._window.tell(entry, data)
            case e.ModelRequested():
                self._requested(entry, state.budget.passes + state.kept_passes)
            case e.ModelReplied():
                self._replied(entry, data)
            case e.ModelFailed():
                self._failed(entry, data)
            case e.ApprovalRequested():
                self._legs.requested(entry, data)
            case e.ApprovalDecided():
                self._legs.decided(entry, data)
            case e.LegStarted():
                # Erasure leaves the tool's name in the entry's structure.
                self._legs.started(entry, data, words.line(data["tool"] or entry.tool) or "tool")
            case e.LegPaused():
                self._legs.paused(entry, data)
            case e.LegResumed():
                self._legs.resumed(entry, data)
            case e.LegFinished():
                self._legs.finished(entry, data)
            case e.GuardFlagged():
                self._flagged(entry.flags)
            case e.AnswerRejected():
                why = "uncited" if entry.uncited else "malformed"
                self._checked(f"The answer is {why}.").mark(why, "failed").show("Problem", data.get("error"))
                self._from = "validate"
            case e.RunEnded():
                assert event.run
                self._ended(entry, event.run)
                self.trail.latest["commit"].show("Traceback", data.get("traceback"))
            case e.WriteBackApplied() | e.WriteBackFailed():
                self._written_back(entry, data)
            case e.ThreadSummarised():
                visit = self.trail.latest.get("summary") or self.trail.go(
                    "summary", "The oldest turns are folded away.", "commit"
                )
                visit.mark("turns folded").show("Summary", data.get("summary"))
            case e.RunWaiting() | e.StepAsked() | e.FlowNoted() | e.Unknown():
                pass
            case _:
                assert_never(entry)

    def _started(self, entry: e.RunStarted) -> None:
        trail, flags = self.trail, ", ".join(entry.flags)
        self.staged = entry.cites
        queued = words.duration(trail.now - trail.latest["trigger"].at)
        guard = trail.go("guard_in", f"Rules check the input: {flags or 'nothing'} flagged.", "trigger")
        guard.mark(flags or "clean", "warn" if flags else "ok").know({"Flags": flags or "none"})
        trail.latest["trigger"].know({"Queued": queued})
        turns = len(entry.turns)
        session = trail.go("session", "The thread's history is read.", "guard_in")
        session.mark(words.count(turns, "earlier turn") if turns else "first turn")
        session.know({"Earlier turns": str(turns), "Summary": bool(entry.summary) and "of older turns"})
        way = "The workspace" if list(entry.untrusted) == [NOTES_SOURCE] else "An earlier turn"
        trail.distrust(session, entry.untrusted, way)

    def _briefed(self, agent: str | None, data: Data) -> None:
        self._agent, self._personal = agent and words.line(agent), data.get("instructions")
        self._notes = data.get("notes")

    def _released(self, *, died: bool) -> None:
        why = "Its worker died" if died else "Its worker shut down"
        visit = self.trail.go("takeover", f"{why}. Another goes on from the journal.")
        visit.mark("awaits a worker", "active").know({"Why": why})

    def _small_model_asked(self, entry: e.SmallModelRequested, data: Data) -> None:
        if not (node := _NODES.get(entry.purpose)):
            return
        self.staged |= node == "rewrite"
        source = "session" if node == "rewrite" else "commit"
        visit = self.trail.go(node, f"The small model {_TASKS[entry.purpose]}.", source)
        visit.mark("asking", "active").know({"Model": entry.model, "Task": entry.purpose})
        visit.show("Asked", data.get("said")).more["call"] = True
        self._small_calls[entry.key] = visit

    def _small_model_settled(self, entry: e.SmallModelReplied | e.SmallModelFailed, data: Data) -> None:
        failed = isinstance(entry, e.SmallModelFailed)
        if visit := self._small_calls.pop(entry.key, None):
            visit.charge(entry, self.trail.now).show("Answered", data.get("said"))
            visit.show("Error", data.get("error"))
            visit.mark(*(("no answer", "failed") if failed else (visit.facts["Time"], "ok")))

    def _packed(self, entry: e.TurnPacked, data: Data) -> None:
        trail, errors = self.trail, data.get("errors", {})
        took = {stage: words.duration(seconds) for stage, seconds in entry.seconds.items()}
        self.staged, self._from = True, "pack"
        session = trail.latest["session"].know({"Time": took.get("session")})
        if "stale_memory" in entry.flags or "profile" in entry.failed:
            session.mark("no profile" if "profile" in entry.failed else "stale memory", "warn")
            session.show("Error", errors.get("profile"))
        if "rewrite" not in trail.latest:
            trail.go("rewrite", "The message is searched for as it is.", "session").mark("skipped", "skipped")
        trail.latest["rewrite"].show("Query", data.get("query"))

        items = self._items(entry, data)
        searched = [stage for stage in _SEARCHES if stage in took]
        for stage in searched:
            kind = _SEARCHES[stage]
            say = f"A search of {' and '.join(_SEARCHES[one] for one in searched)}."
            visit = trail.go(kind, say, "rewrite") if stage == searched[0] else trail.also(kind, ["rewrite"])
            found = sum(item["kind"] == kind for item in (*entry.items.values(), *entry.left_out))
            visit.mark(*(("failed", "failed") if stage in entry.failed else (f"{found} found", "ok")))
            visit.know({"Time": took[stage]}).show("Query", data.get("query")).show(
                "Error", errors.get(stage)
            )
            visit.more["items"] = [item for item in items if item["kind"] == kind]

        chosen = words.count(len(entry.items), "item")
        sources = [_SEARCHES[stage] for stage in searched] or ["rewrite"]
        pack = trail.go("pack", f"The pack is made, with {chosen}.", *sources).mark(chosen)
        pack.know({"Time": took.get("pack"), "Model tier": entry.tier, "Flags": ", ".join(entry.flags)})
        pack.show("Pack", data.get("pack")).more["items"] = items
        trail.distrust(pack, entry.untrusted, "It")

    def _items(self, entry: e.TurnPacked, data: Data) -> list[Data]:
        if "sources" not in data:  # They are inner workings.
            return []
        items = []
        for marker, item in (*entry.items.items(), *((None, item) for item in entry.left_out)):
            said = data["sources"].get(marker, {})
            text, source = words.line(said.get("text", ""), 600), words.line(said.get("source") or "", 200)
            scored = {name: item[name] for name in ("kind", "score", "why")}
            items.append(scored | {"marker": marker, "text": text, "source": source})
        return items

    def _to_breaker(self, say: str) -> Visit:
        trail = self.trail
        self.staged = "rewrite" in trail.latest
        if self._from == "retry" and not (self._shed or self._window.has_news):
            return trail.go("breaker", say, "retry")
        sources = [] if self._from in ("retry", "decide") else [self._from]
        if self._legs.go_back():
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
        self._window.show_on(context, trail)
        if self._steering:
            self._steered(context)
        return trail.go("breaker", say, "context")

    def _steered(self, context: Visit) -> None:
        entries, texts = zip(*self._steering, strict=True)
        self._steering = []
        messages = words.count(len(texts), "new message")
        self.trail.resay(context, f"The person steers the run: the context gains {messages}.")
        flags = ", ".join(dict.fromkeys(flag for one in entries for flag in one.flags))
        context.mark("steered", "warn").know({"Steering": messages, "Flags": flags})
        context.show("Steering", "\n\n".join(texts))
        self.trail.distrust(context, [one for entry in entries for one in entry.untrusted], "The message")

    def _requested(self, entry: e.ModelRequested, most_passes: int) -> None:
        trail = self.trail
        last, lowered = (_CAPS.get(cap or "", cap) for cap in (entry.last, entry.lowered))
        if entry.copied:
            self._to_breaker("This pass is kept from the earlier run, and is free.").mark("kept", "skipped")
            trail.go("model", "The earlier run's reply is kept.", "breaker").know({"Model": entry.model})
            return
        breaker = self._to_breaker("The breaker reserves the worst case of the call.")
        breaker.mark(f"pass {trail.number} of {most_passes}", "warn" if last else "ok").know(
            {
                "Reserved": "{:,} tokens in, {:,} out".format(*entry.tokens),
                "Worst case": words.dollars(entry.usd),
                "Last pass": last and f"because of {last}",
                "Output lowered": lowered and f"because of {lowered}",
            }
        )
        context = trail.latest["context"].know({"Size": words.count(entry.size, "byte")})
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

    def _replied(self, entry: e.ModelReplied, data: Data) -> None:
        trail, self._passes = self.trail, data["pass"]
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

        note = words.count(len(tools), "tool call") if tools else "final answer"
        note = entry.stop if entry.stop == "refused" or (entry.stop == "paused" and not tools) else note
        decide = trail.go("decide", f"The reply: {note}.", "model").mark(note)
        decide.know({"Tool calls": str(len(tools)), "Stop": entry.stop}).show("Calls", "\n".join(tools))
        self._legs.begin(tools)
        self._from, self._guard_flags = "decide", []

    def _failed(self, entry: e.ModelFailed, data: Data) -> None:
        trail, fault = self.trail, entry.fault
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
        if model := self.trail.latest.get("model"):
            self._guard_flags = flags
            model.know({"Guard flags": said})
        else:
            guard = self.trail.latest["guard_in"].mark(said, "warn").know({"Flags": said})
            self.trail.resay(guard, f"An earlier turn that is still in view is flagged: {said}.")

    def _checked(self, say: str) -> Visit:
        flags = ", ".join(self._guard_flags)
        guard = self.trail.go("guard_out", f"The answer is guarded: {flags or 'nothing'} flagged.", "decide")
        guard.mark(flags or "clean", "warn" if flags else "ok").know({"Flags": flags or "none"})
        return self.trail.go("validate", say, "guard_out")

    def _last_before_commit(self, run: Run) -> str:
        trail, reason = self.trail, _CAPS.get(run.reason or "", run.reason)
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

    def _ended(self, entry: e.RunEnded, run: Run) -> None:
        trail, guarded, usage = self.trail, self._viewer.guarded, run.usage
        self._legs.close()
        if (taken := trail.latest.get("takeover")) and taken.tone == "active":
            taken.mark("never resumed", "warn")
        source = self._last_before_commit(run)
        trail.number = 0
        tone: Tone = "ok" if run.status == "done" else "failed" if run.status == "failed" else "warn"
        commit = trail.go("commit", f"One transaction commits the run: {run.status}.", source)
        commit.mark(run.status, tone).know(
            {
                "Status": run.status,
                "Answered by": entry.answered_by and words.line(entry.answered_by),
                "Reason": _CAPS.get(run.reason or "", run.reason),
                "Flags": ", ".join(run.flags),
                "Time at work": words.duration(entry.seconds),
                "Tokens": f"{usage.input_tokens:,} in, {usage.output_tokens:,} out",
                "Cost": words.dollars(usage.usd) + " at most" * (usage.estimated and bool(usage.usd)),
            }
        )
        commit.show("Changes", guarded("\n".join(f"{one.kind} {one.path}" for one in run.changes)))
        output = guarded(run.to_json()["output"])
        done = run.status == "done"
        reply = trail.go("reply", "The answer goes out." if done else "There is no answer.", "commit")
        reply.mark(words.line(output or "answered") if done else "no answer", tone)
        reply.show("Output", output).show("Why", None if done else guarded(run.explain()))
        reply.show("Files", words.files(run.to_json()["outputs"]))
        cited = (f"[{one.marker}] {one.source or one.kind}: {one.text}" for one in run.citations)
        reply.show("Citations", guarded("\n".join(cited)))

    def _written_back(self, entry: e.WriteBackApplied | e.WriteBackFailed, data: Data) -> None:
        trail = self.trail
        visit = trail.latest.get("write_back") or trail.go(
            "write_back", "The turn is learned from.", "commit"
        ).mark("no model")
        if isinstance(entry, e.WriteBackFailed):
            visit.mark("failed", "failed").show("Error", data.get("error"))
            return
        note = "skipped" if entry.skipped else words.count(len(entry.added), "new fact")
        learned = trail.go("learned", f"The person's memory is updated: {note}.", "write_back").mark(note)
        learned.show("Error", data.get("error")).know(
            {
                "Added": str(len(entry.added)),
                "Known already": len(entry.dropped),
                "Replaced": len(entry.replaced),
                "Profile": self._viewer.guarded(", ".join(entry.profile)),
                "Episode": entry.episode and "kept",
                "Skipped": entry.skipped,
            }
        )
