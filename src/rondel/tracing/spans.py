"""A run's journal as spans. Their ids come from the run's, so any worker makes the same ones at any time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, assert_never

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core import entries as e
from rondel.core.costs.money import Tokens, usd_to_json
from rondel.core.entries import Entry, Identity
from rondel.core.state import RunState
from rondel.settings.otel import Otel
from rondel.trace.events import SEARCHES
from rondel.trace.views import Viewer
from rondel.tracing import genai

_CONTENT_CHARS = 20_000
_NO_ERROR = ("ok", "denied", "skipped")


class Recorded(NamedTuple):
    identity: Identity
    entries: Sequence[Entry]
    tools: Collection[str]  # Any other name is the model's own words.
    viewer: Viewer
    children: Mapping[str, "Recorded"]


class Span(NamedTuple):
    id: int
    parent: int | None
    name: str
    start: float
    end: float
    attributes: dict[str, Any]  # None is left out.
    error: str | None = None  # In words, which are content.
    is_client: bool = False
    events: Sequence[tuple[str, float]] = ()


def trace_of(run: Recorded, otel: Otel) -> tuple[int, int | None] | None:
    """The trace's id and the caller's span. None if the run is not sampled."""
    if isinstance(queued := run.entries[0], e.RunQueued) and (traceparent := queued.traceparent):
        _, trace, parent, flags = (int(part, 16) for part in traceparent.split("-"))
        return (trace, parent) if flags & 1 else None
    trace = int(digest("trace", run.identity.id), 16)
    return (trace, None) if trace % 2**64 < otel.sample * 2**64 else None


def spans_of(run: Recorded, parent: int | None, otel: Otel, after: int = 0) -> list[Span]:
    """The run's spans that end with an entry past `after`."""
    maker = _SpanMaker(run, parent, otel)
    return [span for entry in run.entries for span in maker.read(entry) if entry.seq > after]


class _SpanMaker:
    def __init__(self, run: Recorded, parent: int | None, otel: Otel) -> None:
        self._run, self._parent, self._otel = run, parent, otel
        self._state = RunState(run.identity)
        self._requests: dict[str, e.Reserved] = {}  # The ring's, and the small model's by key.
        self._legs: dict[str, e.LegStarted] = {}  # The first start of each.
        self._starts: Counter[str] = Counter()
        self._approvals: dict[str, e.ApprovalRequested] = {}
        self._pauses: dict[str, e.LegPaused] = {}
        self._moments: list[tuple[str, float]] = []

    def read(self, entry: Entry) -> Iterator[Span]:
        self._state.apply(entry)
        if entry.copied:  # The earlier run did this work, and has its span.
            return
        match entry:
            case e.ModelRequested() | e.SmallModelRequested():
                self._requests[getattr(entry, "key", "ring")] = entry
            case e.ModelReplied() | e.ModelFailed() | e.SmallModelReplied() | e.SmallModelFailed():
                if request := self._requests.pop(getattr(entry, "key", "ring"), None):
                    yield self._call(request, entry)
            case e.TurnPacked():
                yield from (self._search(entry, stage) for stage in SEARCHES if stage in entry.seconds)
            case e.ApprovalRequested():
                if not entry.via:
                    self._approvals[entry.approval] = entry
            case e.ApprovalDecided():
                if not entry.via:
                    yield self._wait(self._approvals.pop(entry.approval), entry.decided_at, entry.decision)
            case e.LegStarted():
                self._legs.setdefault(entry.leg, entry)
                self._starts[entry.leg] += 1
            case e.LegPaused():
                if not entry.via:
                    self._pauses[entry.wait] = entry
            case e.LegResumed():
                if not entry.via:
                    yield self._pause(self._pauses.pop(entry.wait), entry.resolved_at, entry.status)
            case e.LegFinished():
                yield from self._leg(self._legs.pop(entry.leg, None), entry)
            case e.RunEnded():
                yield from (self._wait(asked, entry.at, "closed") for asked in self._approvals.values())
                yield from (self._pause(one, entry.at, "closed") for one in self._pauses.values())
                yield self._whole(entry)
            case (
                e.RunStarted()
                | e.RunHandedOff()
                | e.RunSteered()
                | e.StepAsked()
                | e.FlowNoted()
                | e.RunWaiting()
                | e.RunReleased()
                | e.RunPaused()
                | e.RunResumed()
                | e.ContextShed()
                | e.ContextCompacted()
                | e.ToolsLoaded()
                | e.AnswerRejected()
            ):
                self._moments.append((entry.type, entry.at))
            case (
                e.RunQueued()
                | e.GuardFlagged()
                | e.WriteBackApplied()
                | e.WriteBackFailed()
                | e.ThreadSummarised()
                | e.Unknown()
            ):
                pass
            case _:
                assert_never(entry)

    def _id(self, *place: object) -> int:
        return int(digest("span", self._run.identity.id, *place)[:16], 16) or 1

    def _span(self, place: object, name: str, start: float, end: float, attributes: dict[str, Any]) -> Span:
        who = self._run.identity
        # An application may name a thread after its person.
        telling = who.user and who.user in who.thread and not who.thread.startswith("thr_")
        thread = digest(who.tenant, who.thread) if telling and not self._otel.user_id else who.thread
        shared = {
            genai.AGENT: who.agent,
            genai.CONVERSATION: thread,
            genai.USER: who.user if self._otel.user_id else None,
            "rondel.run.id": who.id,
            "rondel.tenant": who.tenant,
        }
        # Two workers' clocks may differ.
        return Span(self._id(place), self._id("run"), name, start, max(start, end), shared | attributes)

    def _shown(self, text: str | None) -> str | None:
        if not (self._otel.content and text):
            return None
        # It is cut well past the limit before the guard sees it, so that no secret is halved and then missed.
        guarded = self._run.viewer.guarded(text[: 2 * _CONTENT_CHARS])
        return guarded if len(text) <= _CONTENT_CHARS else f"{guarded[:_CONTENT_CHARS]}…"

    def _parts(self, text: str | None) -> list[genai.Part]:
        return [genai.text(shown)] if (shown := self._shown(text)) else []

    def _arguments(self, arguments: dict[str, Any]) -> Any:
        whole = jsontext.dumps(guarded := self._run.viewer.guarded(arguments))
        return guarded if len(whole) <= _CONTENT_CHARS else f"{whole[:_CONTENT_CHARS]}…"

    def _has_content(self, entry: Entry) -> bool:
        return self._otel.content and not entry.erased

    def _tool(self, name: str) -> str:
        return name if name in self._run.tools else "unknown"

    def _whole(self, ended: Entry) -> Span:
        state, usage = self._state, self._state.usage
        attributes = {
            genai.OPERATION: genai.INVOKE_AGENT,
            **(genai.model(state.passes[-1].reply.model) if state.passes else {}),
            **genai.usage(Tokens(usage.input_tokens, usage.output_tokens, usage.cached_tokens)),
            genai.ERROR: {"failed": "failed", "stopped": state.reason}.get(state.status),
            "rondel.run.status": state.status,
            "rondel.run.reason": state.reason,
            "rondel.run.flags": state.flags or None,
            "rondel.run.untrusted": list(state.untrusted) or None,
            "rondel.run.trigger": state.trigger,
            "rondel.run.passes": usage.passes,
            "rondel.usd": usd_to_json(usage.usd),
            "rondel.estimated": usage.estimated or None,
        }
        if parts := self._parts(state.input):
            attributes[genai.INPUT] = genai.said("user", parts)
        if parts := self._parts(state.answer):
            attributes[genai.OUTPUT] = genai.answered(parts, genai.finish_reason())
        name = f"{genai.INVOKE_AGENT} {state.identity.agent}"
        span = self._span("run", name, state.created_at, ended.at, attributes)
        return span._replace(parent=self._parent, error=self._shown(state.error), events=self._moments)

    def _call(self, request: e.Reserved, ending: e.Settled) -> Span:
        small = request if isinstance(request, e.SmallModelRequested) else None
        failed = isinstance(ending, e.ModelFailed | e.SmallModelFailed)
        attributes: dict[str, Any] = {
            genai.OPERATION: genai.CHAT,
            **genai.model(request.model),
            # What was only reserved is no count of tokens.
            **({} if ending.estimated else genai.usage(ending.tokens)),
            genai.MAX_TOKENS: request.tokens.output,
            "rondel.purpose": small.purpose if small else "ring",
            "rondel.pass": None if small else len(self._state.passes) + failed,
            "rondel.usd": usd_to_json(ending.usd),
            "rondel.estimated": ending.estimated or None,
        }
        error = None
        match ending:
            case e.ModelReplied():
                reason = genai.finish_reason(ending.stop, ending.legs)
                attributes |= {
                    genai.FINISH_REASONS: [reason],
                    "rondel.first_token_seconds": ending.first_token,
                }
                if self._has_content(ending):
                    attributes |= {
                        genai.INPUT: self._tail(),
                        genai.OUTPUT: genai.answered(self._reply(), reason),
                    }
            case e.SmallModelReplied() if small:
                attributes[genai.FINISH_REASONS] = [reason := genai.finish_reason()]
                if self._has_content(ending):
                    attributes[genai.INPUT] = genai.said("user", self._parts(small.text))
                    attributes[genai.OUTPUT] = genai.answered(self._parts(ending.text), reason)
            case e.ModelFailed():
                attributes[genai.ERROR], error = str(ending.status or ending.fault), ending.message
            case e.SmallModelFailed():
                attributes[genai.ERROR], error = "failed", ending.text
        span = self._span(
            request.seq, f"{genai.CHAT} {attributes[genai.MODEL]}", request.at, ending.at, attributes
        )
        return span._replace(is_client=True, error=self._shown(error))

    def _tail(self) -> str:
        """What the latest request added to the one before, so that a trace grows as its journal does."""
        if len(passes := self._state.passes) == 1:
            return genai.said("user", self._parts(self._state.input))
        if legs := passes[-2].legs:
            return genai.said(
                "tool", [genai.tool_result(leg.id, self._shown(leg.text) or "") for leg in legs]
            )
        return genai.said("user", self._parts(passes[-2].problem))

    def _reply(self) -> list[genai.Part]:
        latest = self._state.passes[-1]
        return self._parts(latest.reply.text) + [
            genai.tool_call(leg.id, self._tool(leg.call.name), self._arguments(leg.arguments))
            for leg in latest.legs
        ]

    def _search(self, packed: e.TurnPacked, stage: str) -> Span:
        source, seconds = SEARCHES[stage], packed.seconds
        # The two searches start together, and the pack is made when both are back.
        start = packed.at - seconds.get("pack", 0) - max(seconds.get(one, 0) for one in SEARCHES)
        found = {marker: item for marker, item in packed.items.items() if item["kind"] == source}
        untrusted = dict.fromkeys(filter(None, (packed.sources.get(at, {}).get("untrusted") for at in found)))
        attributes = {
            genai.OPERATION: genai.RETRIEVAL,
            genai.DATA_SOURCE: source,
            genai.ERROR: "failed" if stage in packed.failed else None,
            "rondel.retrieval.packed": len(found),
            "rondel.retrieval.untrusted": list(untrusted) or None,
        }
        if self._has_content(packed):
            documents = [
                {"id": item["id"], "score": item["score"], "content": self._shown(packed.sources[at]["text"])}
                for at, item in found.items()
            ]
            attributes[genai.QUERY] = self._shown(packed.query or self._state.input)
            attributes[genai.DOCUMENTS] = jsontext.dumps(documents)
        span = self._span(stage, f"{genai.RETRIEVAL} {source}", start, start + seconds[stage], attributes)
        return span._replace(error=self._shown(packed.errors.get(stage)))

    def _wait(self, asked: e.ApprovalRequested, until: float, decision: str) -> Span:
        attributes = {
            genai.TOOL: asked.tool,
            genai.TOOL_CALL: asked.leg,
            "rondel.approval.id": asked.approval,
            "rondel.approval.decision": decision,
            "rondel.approval.sources": list(asked.sources) or None,
        }
        return self._span(asked.seq, f"approval {asked.tool}", asked.at, until, attributes)

    def _pause(self, pause: e.LegPaused, until: float, status: str) -> Span:
        attributes = {genai.TOOL: pause.tool, "rondel.wait.id": pause.wait, "rondel.wait.status": status}
        return self._span(pause.seq, f"{pause.kind} {pause.tool}", pause.at, until, attributes)

    def _leg(self, started: e.LegStarted | None, finished: e.LegFinished) -> Iterator[Span]:
        leg = self._state.legs[finished.leg]
        tool, failed = started.tool if started else self._tool(leg.call.name), leg.outcome not in _NO_ERROR
        attributes = {
            genai.OPERATION: genai.EXECUTE_TOOL,
            genai.TOOL: tool,
            genai.TOOL_CALL: leg.id,
            genai.ERROR: leg.outcome if failed else None,
            "rondel.leg.outcome": leg.outcome,
            "rondel.leg.effect": leg.effect,
            "rondel.leg.starts": self._starts[leg.id],
            "rondel.leg.untrusted": list(finished.untrusted) or None,
            "rondel.leg.standing": started.standing if started else None,
        }
        if self._has_content(finished):
            attributes[genai.ARGUMENTS] = jsontext.dumps(self._arguments(leg.arguments))
            attributes[genai.RESULT] = self._shown(leg.text)
        span = self._span(
            leg.id, f"{genai.EXECUTE_TOOL} {tool}", (started or finished).at, finished.at, attributes
        )
        yield span._replace(error=self._shown(leg.text) if failed else None)
        if child := self._run.children.get(leg.child or ""):
            yield from spans_of(child, span.id, self._otel)
