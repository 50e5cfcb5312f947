"""A run's journal as spans. Their ids come from the run's, so any worker makes the same ones at any time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core.journal import Entry, Identity
from rondel.core.money import Tokens, usd_to_json
from rondel.core.state import RunState
from rondel.settings.otel import Otel
from rondel.trace.views import Viewer
from rondel.tracing import genai as genai

_CONTENT_CHARS = 20_000
_MOMENTS = ("run.started", "run.waiting", "run.released", "run.resumed", "context.shed", "answer.rejected")
_SEARCHES = {"personal": "memory", "general": "knowledge"}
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
    if traceparent := run.entries[0].data.get("traceparent"):
        _, trace, parent, flags = (int(part, 16) for part in traceparent.split("-"))
        return (trace, parent) if flags & 1 else None
    trace = int(digest("trace", run.identity.id), 16)
    return (trace, None) if trace % 2**64 < otel.sample * 2**64 else None


def spans_of(run: Recorded, parent: int | None, otel: Otel, after: int = 0) -> list[Span]:
    """Those that end with an entry past `after`."""
    reader = _Reader(run, parent, otel)
    return [span for entry in run.entries for span in reader.read(entry) if entry.seq > after]


class _Reader:
    def __init__(self, run: Recorded, parent: int | None, otel: Otel) -> None:
        self._run, self._parent, self._otel = run, parent, otel
        self._state = RunState(run.identity)
        self._begun: dict[str, Entry] = {}  # By key, the entry that began a span.
        self._starts: Counter[str] = Counter()
        self._approvals: dict[str, Entry] = {}
        self._moments: list[tuple[str, float]] = []

    def read(self, entry: Entry) -> Iterator[Span]:
        self._state.apply(entry)
        data = entry.data
        if entry.type in _MOMENTS:
            self._moments.append((entry.type, entry.at))
        match entry.type:
            case "model.requested" | "aside.requested":
                self._begun[data.get("key", "ring")] = entry
            case "model.replied" | "model.failed" | "aside.replied" | "aside.failed":
                if request := self._begun.pop(data.get("key", "ring"), None):
                    yield self._call(request, entry)
            case "turn.packed":
                yield from (self._search(entry, stage) for stage in _SEARCHES if stage in data["seconds"])
            case "approval.requested" if "via" not in data:
                self._approvals[data["approval"]] = entry
            case "approval.decided" if "via" not in data:
                yield self._wait(self._approvals.pop(data["approval"]), data["decided_at"], data["decision"])
            case "leg.started":
                self._begun.setdefault(data["leg"], entry)
                self._starts[data["leg"]] += 1
            case "leg.finished":
                yield from self._leg(self._begun.pop(data["leg"], entry), entry)
            case "run.ended":
                yield from (self._wait(asked, entry.at, "closed") for asked in self._approvals.values())
                yield self._whole(entry)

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
        # Cut with room to spare before the guard, so that no secret is halved and then missed.
        guarded = self._run.viewer.guarded(text[: 2 * _CONTENT_CHARS])
        return guarded if len(text) <= _CONTENT_CHARS else f"{guarded[:_CONTENT_CHARS]}…"

    def _parts(self, text: str | None) -> list[genai.Part]:
        return [genai.text(shown)] if (shown := self._shown(text)) else []

    def _arguments(self, arguments: dict[str, Any]) -> Any:
        whole = jsontext.dumps(guarded := self._run.viewer.guarded(arguments))
        return guarded if len(whole) <= _CONTENT_CHARS else f"{whole[:_CONTENT_CHARS]}…"

    def _has_content(self, entry: Entry) -> bool:
        return self._otel.content and entry.body is not None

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

    def _call(self, request: Entry, ending: Entry) -> Span:
        asked, data, body = request.data, ending.data, ending.body or {}
        failed, is_aside = ending.type.endswith("failed"), "key" in asked
        reason = genai.finish_reason(data.get("stop", "end"), data.get("legs", 0))
        attributes = {
            genai.OPERATION: genai.CHAT,
            **genai.model(asked["model"]),
            # What was only reserved is no count of tokens.
            **({} if data.get("estimated") else genai.usage(Tokens(*data["tokens"]))),
            genai.MAX_TOKENS: asked["tokens"][1],
            genai.FINISH_REASONS: None if failed else [reason],
            genai.ERROR: str(data.get("status") or data.get("fault", "failed")) if failed else None,
            "rondel.purpose": asked.get("purpose", "ring"),
            "rondel.pass": None if is_aside else len(self._state.passes) + failed,
            "rondel.first_token_seconds": data.get("first_token"),
            "rondel.usd": data["usd"],
            "rondel.estimated": data.get("estimated"),
        }
        if self._has_content(ending) and not failed:
            if is_aside:
                attributes[genai.INPUT] = genai.said("user", self._parts((request.body or {}).get("text")))
                attributes[genai.OUTPUT] = genai.answered(self._parts(body.get("text")), reason)
            else:
                attributes |= {genai.INPUT: self._tail(), genai.OUTPUT: genai.answered(self._reply(), reason)}
        name = f"{genai.CHAT} {attributes[genai.MODEL]}"
        error = self._shown(body.get("message", body.get("text"))) if failed else None
        span = self._span(request.seq, name, request.at, ending.at, attributes)
        return span._replace(is_client=True, error=error)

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

    def _search(self, packed: Entry, stage: str) -> Span:
        data, body, source = packed.data, packed.body or {}, _SEARCHES[stage]
        seconds = data["seconds"]
        # The two searches start together, and the pack is made when both are back.
        start = packed.at - seconds.get("pack", 0) - max(seconds.get(one, 0) for one in _SEARCHES)
        found = {marker: item for marker, item in data["items"].items() if item["kind"] == source}
        attributes = {
            genai.OPERATION: genai.RETRIEVAL,
            genai.DATA_SOURCE: source,
            genai.ERROR: "failed" if stage in data["failed"] else None,
            "rondel.retrieval.packed": len(found),
        }
        if self._has_content(packed):
            documents = [
                {"id": item["id"], "score": item["score"], "content": self._shown(body["items"][at]["text"])}
                for at, item in found.items()
            ]
            attributes[genai.QUERY] = self._shown(body["query"] or self._state.input)
            attributes[genai.DOCUMENTS] = jsontext.dumps(documents)
        span = self._span(stage, f"{genai.RETRIEVAL} {source}", start, start + seconds[stage], attributes)
        return span._replace(error=self._shown(body.get("errors", {}).get(stage)))

    def _wait(self, asked: Entry, until: float, decision: str) -> Span:
        data = asked.data
        attributes = {
            genai.TOOL: data["tool"],
            genai.TOOL_CALL: data["leg"],
            "rondel.approval.id": data["approval"],
            "rondel.approval.decision": decision,
        }
        return self._span(asked.seq, f"approval {data['tool']}", asked.at, until, attributes)

    def _leg(self, started: Entry, finished: Entry) -> Iterator[Span]:
        leg = self._state.leg(finished.data["leg"])
        tool, failed = started.data.get("tool") or self._tool(leg.call.name), leg.outcome not in _NO_ERROR
        attributes = {
            genai.OPERATION: genai.EXECUTE_TOOL,
            genai.TOOL: tool,
            genai.TOOL_CALL: leg.id,
            genai.ERROR: leg.outcome if failed else None,
            "rondel.leg.outcome": leg.outcome,
            "rondel.leg.effect": leg.effect,
            "rondel.leg.starts": self._starts[leg.id],
        }
        if self._has_content(finished):
            attributes[genai.ARGUMENTS] = jsontext.dumps(self._arguments(leg.arguments))
            attributes[genai.RESULT] = self._shown(leg.text)
        span = self._span(leg.id, f"{genai.EXECUTE_TOOL} {tool}", started.at, finished.at, attributes)
        yield span._replace(error=self._shown(leg.text) if failed else None)
        if child := self._run.children.get(leg.child or ""):
            yield from spans_of(child, span.id, self._otel)
