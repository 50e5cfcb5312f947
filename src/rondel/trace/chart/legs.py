"""Steps 6 to 8 of each pass on the chart: the gate, its blocked and revise path, the legs and the return."""

from collections import Counter

from rondel.common.wording import counted
from rondel.core.entries import (
    ApprovalDecided,
    ApprovalRequested,
    Json,
    LegFinished,
    LegPaused,
    LegResumed,
    LegStarted,
)
from rondel.ring.legs.untrusted import in_words
from rondel.trace import bills
from rondel.trace.chart import words
from rondel.trace.chart.trail import Tone, Trail, Visit
from rondel.trace.sentences import result_not_from_tool

OfLegs = ApprovalRequested | ApprovalDecided | LegStarted | LegPaused | LegResumed | LegFinished

# Further legs share the last node.
MOST_NODES = 16

_OUTCOMES: dict[str, tuple[str, Tone]] = {
    "ok": ("ok", "ok"),
    "error": ("error", "failed"),
    "interrupted": ("interrupted", "failed"),
    "unknown": ("outcome unknown", "failed"),
}
_NEVER_STARTED = ("invalid", "denied")
_LET_THROUGH = {"allowed", "standing", "kept", "reused"}
WAITED_FOR = {
    "question": "an answer",
    "sign_in": "a sign-in",
    "result": "its result",
    "timer": "a sleep to end",
}


def outcome_of(outcome: str) -> tuple[str, Tone]:
    return _OUTCOMES.get(outcome, (outcome, "warn"))


def has_failed(outcome: str | None) -> bool:
    return outcome is not None and outcome_of(outcome)[1] == "failed"


class Legs:
    """Passes are folded: the nth call of a tool has the same node in every pass."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._nodes: dict[tuple[str, int], str] = {}
        self._asked: dict[str, Visit] = {}
        self._paused: dict[str, tuple[Visit, float, str]] = {}  # With when it began, and its sentence.
        self.begin([])

    def tell(self, entry: OfLegs, data: Json) -> None:
        match entry:
            case ApprovalRequested():
                self._requested(entry, data)
            case ApprovalDecided():
                self._decided(entry, data)
            case LegStarted():
                self._start(entry, data)
            case LegPaused():
                self._pause(entry, data)
            case LegResumed():
                self._resumed(entry, data)
            case LegFinished():
                self._finished(entry, data)

    def begin(self, tools: list[str]) -> None:
        self._tools = tools
        self._gate: Visit | None = None
        self._verdicts: dict[str, str] = {}
        self._held_untrusted = False  # Whether a leg of this pass was held after untrusted text.
        self._started: dict[str, Visit] = {}
        self._outcomes: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._back: dict[str, None] = {}  # The nodes that results come back from, in order.

    def _judged(self, leg: str, tool: str, verdict: str) -> None:
        if self._gate is None:
            self._gate = self._trail.go(
                "gate", f"The gate judges {counted(len(self._tools), 'call')}.", "decide"
            )
        self._verdicts.setdefault(leg, verdict)
        tally = Counter(self._verdicts.values())
        note = ", ".join(f"{number} {what}" for what, number in sorted(tally.items(), reverse=True))
        self._gate.mark(
            note + " · untrusted" * self._held_untrusted, "ok" if set(tally) <= _LET_THROUGH else "warn"
        )
        if set(tally) == {"kept"}:
            self._trail.resay(self._gate, "The earlier run's calls are kept, and are not made again.")
        self._gate.know({f"Leg {leg}": f"{tool}: {self._verdicts[leg]}"})

    def _requested(self, entry: ApprovalRequested, data: Json) -> None:
        tool = words.line(entry.tool)
        self._held_untrusted |= bool(entry.sources)
        self._judged(entry.leg, tool, "held")
        visit = self._trail.go("blocked", "", "gate").mark("waiting", "active")
        read = entry.sources and f"from {in_words(entry.sources)}"
        visit.know({"Tool": tool, "Why": entry.why, "Approver": entry.approver, "After untrusted text": read})
        self._say_held(visit, "")
        came = (
            f"{one['argument']}: {words.line(one['value'], 300)} (from {in_words([one['source']])})"
            for one in data["approval"]["from_sources"]
        )
        visit.show("Arguments", data["arguments"]).show("Not from the person", "\n".join(came))
        visit.show("Preview", data["approval"]["preview"])
        if entry.via:
            visit.know({"Asked by": entry.agent}).more["run"] = entry.via
        self._asked[entry.approval] = visit

    def _say_held(self, visit: Visit, ending: str) -> None:
        read = visit.facts.get("After untrusted text")
        after = f" after untrusted text {read}" if read else ""
        self._trail.resay(visit, f"{visit.facts['Tool']} waits for a person{after}{ending}.")

    def _decided(self, entry: ApprovalDecided, data: Json) -> None:
        visit, decision = self._asked.pop(entry.approval), entry.decision
        edited = data.get("arguments") is not None
        visit.mark("edited, approved" if edited else decision, "ok" if decision == "approved" else "warn")
        visit.know({"Decided by": data.get("by"), "Waited": words.duration(self._trail.now - visit.at)})
        visit.show("Reason", data.get("reason")).show("Edited arguments", data.get("arguments"))
        self._say_held(visit, f": {visit.note}")

    def _start(self, entry: LegStarted, data: Json) -> None:
        tool = words.line(data["tool"] or entry.tool) or "tool"  # Erasure leaves the name in the entry.
        trail, leg = self._trail, entry.leg
        self._judged(leg, tool, "kept" if entry.copied else "standing" if entry.standing else "allowed")
        if (earlier := self._started.get(leg)) and earlier.tone == "active":
            earlier.mark("interrupted", "warn")
        node = earlier.node if earlier else self._node(tool)
        source = "blocked" if self._verdicts[leg] == "held" else "gate"
        if entry.copied:
            visit = trail.go(node, f"{tool} was called by the earlier run.", source)
        elif trail.here in trail.legs and trail.visits[-1].tone == "active":
            visit = trail.also(node, [source])
            beside = sum(one.step == visit.step for one in self._started.values()) + 1
            trail.resay(visit, f"{beside} legs run side by side.")
        elif earlier:
            visit = trail.go(node, f"{tool} runs {'on' if 'Waited' in earlier.facts else 'again'}.", source)
        else:
            how = " under a standing approval" if entry.standing else ""
            visit = trail.go(node, f"{tool} runs{how}.", source)
        visit.mark("running", "active").know({"Tool": tool, "Leg": leg, "Effect": entry.effect})
        visit.know({"Standing approval": not entry.copied and entry.standing})
        visit.show("Arguments", data["arguments"])
        visit.know({"Hands off to": entry.hands_to and words.line(entry.hands_to)})
        if entry.child:
            visit.more["run"] = entry.child
        self._started[leg] = visit

    def _pause(self, entry: LegPaused, data: Json) -> None:
        wanted = WAITED_FOR[entry.kind]
        visit = self._started[entry.leg] if entry.leg else self._trail.latest["trigger"]
        visit.mark(f"waits for {wanted}", "active").know({"Waits for": wanted})
        visit.know({"Until": data["expires_at"]}).show(
            "Question" if entry.kind == "question" else "About", data["question"]
        )
        sentence = f"{words.line(entry.tool)} waits for {wanted}"
        self._trail.resay(visit, f"{sentence}.")
        self._paused[entry.wait] = visit, self._trail.now, sentence

    def _resumed(self, entry: LegResumed, data: Json) -> None:
        visit, since, sentence = self._paused.pop(entry.wait)
        is_job = visit.facts["Waits for"] == WAITED_FOR["result"]
        status = (
            {"answered": "it came", "declined": "it failed"}.get(entry.status, entry.status)
            if is_job
            else entry.status
        )
        visit.mark(status, "ok" if entry.status == "answered" else "warn")
        visit.know({"Answered by": data.get("by"), "Waited": words.duration(self._trail.now - since)})
        visit.show("Answer", data["answer"])
        self._trail.resay(visit, f"{sentence}: {status}.")

    def _node(self, tool: str) -> str:
        self._calls[tool] += 1
        key = tool, self._calls[tool]
        if key not in self._nodes:
            node = self._nodes[key] = f"leg-{min(len(self._nodes) + 1, MOST_NODES)}"
            title = tool if key[1] == 1 else f"{tool} #{key[1]}"
            self._trail.legs[node] = "other legs" if node in self._trail.legs else title
        return self._nodes[key]

    def _finished(self, entry: LegFinished, data: Json) -> None:
        if entry.outcome == "skipped":
            self._trail.latest["decide"].know({f"Leg {entry.leg}": data.get("result") or "Not run."})
            return
        if entry.leg not in self._started and entry.outcome in _NEVER_STARTED:
            visit = self._refused(entry, data)
        elif origin := result_not_from_tool(data):
            visit = self._taken_over(entry, data, *origin)
        else:
            visit = self._ran(entry) if entry.leg in self._started else self._refused(entry, data)
        visit.show("Result", data.get("result")).show("Traceback", data.get("traceback"))
        visit.show("Files", words.files(data.get("outputs", ())))
        visit.know({"Hook": "refused it" if entry.refused else entry.rewritten and "replaced its result"})
        self._trail.distrust(visit, entry.untrusted, "The sub-agent" if entry.child else "A result")
        self._back[visit.node] = None
        self._outcomes[entry.outcome] += 1

    def go_back(self) -> bool:
        """Results return only if the run goes on. False if there are none."""
        if total := self._outcomes.total():
            note = counted(total, "result")
            say = f"{note} {'goes' if total == 1 else 'go'} back as data."
            back = self._trail.go("return", say, *self._back).mark(note)
            back.know({name.capitalize(): number for name, number in self._outcomes.items()})
            self.begin([])
        return bool(total)

    def _ran(self, entry: LegFinished) -> Visit:
        visit = self._started[entry.leg]
        said, tone = outcome_of(entry.outcome)
        took, flags = words.duration(self._trail.now - visit.at), entry.flags
        if tone == "ok" and "injection" in flags:
            said, tone = "flagged", "warn"
        elif tone == "ok" and "Hands off to" in visit.facts:
            said = "hand-off"
        elif tone == "ok" and entry.child:
            said = "sub-agent"
        elif tone == "ok" and "Standing approval" in visit.facts:
            said = "standing"
        visit.mark(said if entry.outcome == "unknown" else f"{said} · {took}", tone)
        visit.know({"Outcome": entry.outcome, "Time": took, "Flags": ", ".join(flags)})
        if entry.shown:
            visit.know({"Shown to the model": counted(entry.shown, "character")})
        return visit.know(bills.of_sub_agent(entry))

    def _taken_over(self, entry: LegFinished, data: Json, how: str, sentence: str) -> Visit:
        """A reused call has no start in the journal, and neither has a refused one that a fork edited."""
        tool = words.line(data["tool"]) or "tool"
        if not (visit := self._started.get(entry.leg)):
            self._judged(entry.leg, tool, "kept" if entry.copied else "reused")
            visit = self._trail.go(self._node(tool), "", "gate").know({"Tool": tool, "Leg": entry.leg})
            visit.show("Arguments", data["arguments"])
        self._trail.resay(visit, f"{tool} is not called. {sentence}")
        visit.know({"Outcome": entry.outcome, "Origin": sentence, "Flags": ", ".join(entry.flags)})
        said, tone = outcome_of(entry.outcome)
        if tone != "ok":
            return visit.mark(f"{said} · {how}", tone)
        return visit.mark(how, "warn" if entry.replaced else "skipped")

    def _refused(self, entry: LegFinished, data: Json) -> Visit:
        leg, tool = entry.leg, words.line(data["tool"]) or "A call"
        self._judged(leg, tool, "refused")
        source = "blocked" if self._verdicts[leg] == "held" else "gate"
        visit = self._trail.go("revise", f"{tool} does not run ({entry.outcome}).", source)
        return (
            visit.mark(entry.outcome, "warn")
            .know({"Tool": tool, "Leg": leg})
            .show("Arguments", data["arguments"])
        )

    def close(self) -> None:
        for visit, _, sentence in self._paused.values():
            visit.mark("never answered", "warn")
            self._trail.resay(visit, f"{sentence}, until the run ends.")
        for visit in self._asked.values():
            visit.mark("never decided", "warn")
            self._say_held(visit, ", until the run ends")
