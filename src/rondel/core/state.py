"""A run's state: a fold over its journal. `RunState.apply` is the only place where it changes."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core.approval import Decision
from rondel.core.budget import Budget, Cap
from rondel.core.files import note_change
from rondel.core.journal import Entry, EntryType, Identity
from rondel.core.messages import Call, Reply, parts_from_json
from rondel.core.money import Tokens, usd_from_json
from rondel.core.risky_calls import RiskyCalls
from rondel.core.run import Status, Usage
from rondel.settings.tools.tool import Effect

Outcome = Literal[
    "ok",
    "error",  # The tool raised. It may have had its effect first.
    "declined",  # The tool raised ToolError, so nothing happened.
    "invalid",  # No such tool, or wrong arguments. Never started.
    "denied",  # By the gate. Never started.
    "skipped",  # The run ended first, or the reply held this write twice. Never started.
    "interrupted",  # A read or idempotent leg that timed out, or whose run ended.
    "unknown",  # A write leg that was interrupted.
]

# What a failed model call says about the next attempt.
Fault = Literal["transient", "rejected", "overflow", "reasoning", "schema", "images", "abandoned"]

_UNTIL_PINNED = Budget()
_NOTHING = Usage()
# Timers fire a little off the clock, and nothing useful fits in less.
_MOMENT = 0.02


@dataclass
class Leg:
    id: str
    call: Call
    cut_off: bool
    effect: Effect | None = None  # Set when it starts.
    outcome: Outcome | None = None
    text: str = ""
    shown: int | None = None  # How many characters of an oversized result the model sees.
    flagged: bool = False  # Its result seems to hold orders for the model.
    images: Sequence[str] = ()
    validated: str | None = None  # The fingerprint of the arguments as the tool gets them.
    decision: Decision | None = None
    approver: str | None = None  # Whose decision that is.
    requests: Sequence[Entry] = ()  # Its requests for approval that have been decided.
    child: str | None = None  # The id of the sub-agent's run.
    child_usage: Usage = _NOTHING  # As far as it has been charged to this run.
    child_effects: Sequence[dict[str, Any]] = ()

    @property
    def edited(self) -> dict[str, Any] | None:
        return self.decision.arguments if self.decision else None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that it runs with."""
        return self.call.parsed_or_empty() if self.edited is None else self.edited

    @property
    def took_effect(self) -> bool:
        """Or may have."""
        return self.effect not in (None, "read") and self.outcome not in (None, "declined")

    @property
    def fingerprint(self) -> str:
        """Equal for the very same call. Calls of one tool that were cut off or unreadable count as one."""
        return self.validated or self._as_written

    @cached_property
    def _as_written(self) -> str:
        try:
            return digest(self.call.name, None if self.cut_off else jsontext.canonical(self.call.parse()))
        except ValueError:
            return digest(self.call.name, None)


@dataclass(slots=True)
class Pass:
    reply: Reply
    legs: list[Leg]
    last: Cap | None  # The cap that made this the last pass.
    lowered: Cap | None  # The cap that lowered its output limit.
    model_seconds: float
    replied_after: float  # Seconds of work into the run.
    leg_seconds: float = 0
    problem: str | None = None  # Why its answer was sent back.
    uncited: bool = False  # That was for want of a citation.


class Failure(NamedTuple):
    place: int  # In the agent's fallback order.
    model: str
    fault: Fault
    message: str
    retry_at: float


class Anchor(NamedTuple):
    """The last request whose input a model counted, from which the next one is bounded."""

    model: str
    size: int
    tokens: int
    hidden: int  # The run's hidden_tokens at that time.


class Fork(NamedTuple):
    """Where a fork came from, and what it changes. A fork's sub-agents have only `of` and `at`."""

    of: str
    at: int  # The first pass that is its own.
    history_of: str | None = None  # The run on whose thread its earlier turns are.
    model: str | None = None
    instructions: str | None = None
    results: Mapping[str, str] = {}  # By leg.


class Retry(NamedTuple):
    """What a retry goes on from. A run may be tried again many times over, which makes a chain."""

    of: str
    first: str  # The run that began the chain.
    source: str  # The latest run of the chain that got as far as a reply.
    turns: Sequence[int]  # The places of the chain's runs in the thread's history.


@dataclass(slots=True)
class RunState:
    identity: Identity
    seq: int = 0
    status: Status = "queued"
    created_at: float = 0
    input: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    files: Sequence[dict[str, Any]] = ()  # A document has its `text`.
    given_history: Sequence[dict[str, str]] = ()  # Earlier messages that came with the input.
    trigger: str | None = None
    parent: str | None = None
    depth: int = 0
    fork: Fork | None = None
    retry: Retry | None = None
    origin: str | None = None  # The run whose idempotency keys it uses, where that is not its root.
    done_before: Sequence[dict[str, Any]] = ()  # The side effects of earlier turns that gave no answer.

    # Pinned at the first claim.
    pin: str | None = None
    budget: Budget = _UNTIL_PINNED
    output_retries: int = 0
    turns: range = range(0)  # The thread's earlier turns that this run is shown.
    summary: tuple[int, int] | None = None  # Where the summary of the turns before those is.
    input_flagged: bool = False
    cites: bool = False  # Whether the model is shown a marker on each result.
    follows: Sequence[str] = ()  # The kinds of job that its commit calls for.

    packed: Entry | None = None
    asides: dict[str, str] = field(default_factory=dict)  # The small model's answers, by question.
    open_asides: dict[str, Entry] = field(default_factory=dict)

    passes: list[Pass] = field(default_factory=list)
    kept_passes: int = 0  # Those that a retry took over, which its budget does not pay for.
    usage: Usage = field(default_factory=Usage)
    flags: list[str] = field(default_factory=list)
    rejections: int = 0

    request: Entry | None = None  # A model call that is reserved and not yet settled.
    failures: list[Failure] = field(default_factory=list)  # Since the last reply.
    place: int = 0  # Of the model that replied last.
    anchor: Anchor | None = None
    hidden_tokens: int = 0  # Reasoning that is sent back, which may be more tokens than it has bytes.
    refuse_schema: set[int] = field(default_factory=set)  # The places of models that cannot enforce it.
    refuse_images: set[int] = field(default_factory=set)
    input_cut: bool = False
    shed_passes: int = 0  # The passes before this one are sent without their results,
    bare_passes: int = 0  # and those before this one without their reasoning.

    failed_calls: Counter[str] = field(default_factory=Counter)
    repeated_failure: bool = False
    caution: RiskyCalls = field(default_factory=RiskyCalls)
    asked: dict[str, Entry] = field(default_factory=dict)  # By id, the approvals with no decision journaled.
    changes: dict[str, Any] = field(default_factory=dict)  # The kind of change, by path.

    worked: float = 0
    working_since: float | None = None
    crashes: int = 0  # Since the last reply or result.

    reason: str | None = None
    output: Any = None
    source: Any = None
    error: str | None = None
    citations: Sequence[dict[str, Any]] = ()

    @classmethod
    def fold(cls, identity: Identity, entries: Iterable[Entry]) -> "RunState":
        state = cls(identity)
        for entry in entries:
            state.apply(entry)
        return state

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running", "waiting")

    def seconds_used(self, now: float) -> float:
        """Only the time in a worker's hands counts."""
        return self.worked + (0 if self.working_since is None else max(0, now - self.working_since))

    def seconds_left(self, now: float) -> float:
        left = self.budget.seconds - self.seconds_used(now)
        return left if left > _MOMENT else 0

    @property
    def passes_left(self) -> int:
        return self.budget.passes + self.kept_passes - len(self.passes)

    def effects(self) -> list[dict[str, Any]]:
        """The calls that changed something, or may have, with those of its sub-agents."""
        found: list[dict[str, Any]] = []
        for leg in (leg for one in self.passes for leg in one.legs):
            found += leg.child_effects
            if leg.took_effect:
                made = {"tool": leg.call.name, "arguments": leg.arguments, "outcome": leg.outcome}
                found.append(made | {"run_id": self.identity.id})
        return found

    @property
    def answer(self) -> str:
        """The output as text."""
        if self.status != "done" or self.input is None:
            return ""
        return self.output if isinstance(self.output, str) else jsontext.dumps(self.output)

    @property
    def open_legs(self) -> list[Leg]:
        return [leg for leg in self.passes[-1].legs if leg.outcome is None] if self.passes else []

    def images_shown(self, earlier: Iterable["RunState"]) -> list[str]:
        """Those attached to it or to the earlier turns, and those in its own results."""
        attached = [file["id"] for turn in (*earlier, self) for file in turn.files if "text" not in file]
        return attached + [id for one in self.passes for leg in one.legs for id in leg.images]

    @property
    def pack_text(self) -> str:
        return str(self.packed.body["text"]) if self.packed and self.packed.body else ""

    def marked_legs(self) -> dict[str, Leg]:
        """The results that an answer may cite, by marker."""
        legs = (leg for one in self.passes for leg in one.legs if leg.outcome == "ok")
        return {f"T{number}": leg for number, leg in enumerate(legs, 1)}

    def leg(self, leg_id: str) -> Leg:
        number, place = leg_id.split(".")
        return self.passes[int(number) - 1].legs[int(place) - 1]

    def add(self, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None) -> Entry:
        """Makes the next entry and applies it. The caller stores it."""
        entry = Entry(self.seq + 1, type, time.time(), data, body)
        self.apply(entry)
        return entry

    def apply(self, entry: Entry) -> None:
        self.seq = entry.seq
        data, body = entry.data, entry.body or {}
        for flag in data.get("flags", ()):
            self._flag(flag)
        match entry.type:
            case "run.queued":
                self._queued(entry, body)
            case "run.started":
                self._started(entry)
            case "aside.requested":
                self.open_asides[data["key"]] = entry
            case "aside.replied" | "aside.failed":
                self._aside(entry, body)
            case "turn.packed":
                self.packed = entry
            case "run.released":
                self.worked = self.seconds_used(data.get("last_seen", entry.at))
                self.status, self.working_since = "queued", None
                self.crashes += "last_seen" in data
            case "run.resumed":
                self.status, self.working_since = "running", entry.at
            case "context.shed":
                self.turns = range(data["first_turn"], self.turns.stop)
                self.shed_passes, self.bare_passes = data["passes"], len(self.passes)
                self.failures = [one for one in self.failures if one.fault not in ("overflow", "reasoning")]
                self.anchor, self.hidden_tokens = None, 0
            case "model.requested":
                self.request = entry
            case "model.replied":
                self._replied(entry, body)
            case "model.failed":
                self._failed(entry, body)
            case "approval.requested":
                self.asked[data["approval"]] = entry
                self._note_leg(data, body)
            case "run.waiting":
                self.worked = self.seconds_used(entry.at)
                self.status, self.working_since, self.crashes = "waiting", None, 0
            case "approval.decided":
                self._decided(data, body)
            case "leg.started":
                leg = self._note_leg(data, body)
                leg.effect, leg.child = data["effect"], data.get("child")
            case "leg.finished":
                self._finished(entry, body)
            case "answer.rejected":
                self.passes[-1].problem = body.get("problem", "")
                self.passes[-1].uncited = data.get("uncited", False)
                self.rejections += not self.passes[-1].uncited
            case "run.ended":
                # It repeats the totals, so a run's first and last entries are enough to describe it.
                self.worked, self.working_since = data["seconds"], None
                self.status, self.reason = data["status"], data["reason"]
                self.changes, self.citations = dict(body.get("changes", ())), body.get("citations", ())
                self.usage = Usage.from_json(data["usage"])
                self.output, self.source, self.error = map(body.get, ("output", "source", "error"))

    def _queued(self, entry: Entry, body: dict[str, Any]) -> None:
        data = entry.data
        self.created_at, self.trigger = entry.at, data.get("trigger")
        self.input, self.context = body.get("input"), body.get("context", {})
        self.files, self.given_history = body.get("files", ()), body.get("history", ())
        if "parent" in data:
            self.parent, self.depth, self.budget = data["parent"], data["depth"], Budget(**data["budget"])
        if "fork" in data:
            self.fork = Fork(**data["fork"], **body.get("fork", {}))
        if "retry" in data:
            self.retry = Retry(**data["retry"])
        self.origin = self.retry.first if self.retry else data.get("origin")
        self.done_before = body.get("done_before", ())
        self.caution.learn(body.get("caution", {}))

    def _started(self, entry: Entry) -> None:
        data = entry.data
        self.status, self.working_since = "running", entry.at
        self.pin, self.turns = data["pin"], range(*data["turns"])
        self.budget, self.output_retries = Budget(**data["budget"]), data["output_retries"]
        self.summary = tuple(data["summary"]) if "summary" in data else None
        self.cites, self.follows = data.get("cites", False), data.get("follows", ())
        self.input_flagged = "injection" in data.get("flags", ())
        body = entry.body or {}
        self.done_before = body.get("done_before", self.done_before)
        self.caution.calls_in_doubt.update(body.get("calls_in_doubt", ()))

    def _aside(self, entry: Entry, body: dict[str, Any]) -> None:
        self.open_asides.pop(entry.data["key"], None)
        if entry.type == "aside.replied" and "text" in body:
            self.asides[entry.data["key"]] = body["text"]
        # A job's calls count against the spend caps only.
        if "job" not in entry.data:
            self._charge(entry.data, passes=0)

    def _charge(self, data: dict[str, Any], *, passes: int) -> None:
        self.usage = self.usage.plus(
            passes, Tokens(*data["tokens"]), usd_from_json(data["usd"]), data.get("estimated", False)
        )

    def _note_leg(self, data: dict[str, Any], body: dict[str, Any]) -> Leg:
        leg = self.leg(data["leg"])
        if "via" not in data:
            leg.validated = body.get("call", leg.validated)
        if "usage" in data:  # A sub-agent's, so far.
            before, leg.child_usage = leg.child_usage, Usage.from_json(data["usage"])
            self.usage = self.usage.including(leg.child_usage, before)
        return leg

    def _flag(self, flag: str) -> None:
        if flag not in self.flags:
            self.flags.append(flag)

    def _decided(self, data: dict[str, Any], body: dict[str, Any]) -> None:
        asked = self.asked.pop(data["approval"])
        if "via" not in data:
            leg = self.leg(data["leg"])
            earlier, leg.decision = leg.edited, Decision(data["decision"], **body)
            leg.approver, leg.requests = asked.data["approver"], (*leg.requests, asked)
            if leg.edited is None:  # A second approver was shown the first one's edit.
                leg.decision = leg.decision._replace(arguments=earlier)
            if leg.decision.status != "approved":
                self.caution.denied_calls.add(leg.fingerprint)

    def _settle(self, data: dict[str, Any], *, passes: int) -> Entry:
        request, self.request = self.request, None
        assert request is not None
        self._charge(data, passes=passes)
        return request

    def _replied(self, entry: Entry, body: dict[str, Any]) -> None:
        data = entry.data
        request = self._settle(data, passes=0 if "copied" in data else 1)
        asked = request.data
        reply = Reply(
            asked["model"], parts_from_json(body.get("parts", [])), data["stop"], asked.get("place", 0)
        )
        calls = reply.calls if entry.body else [Call("", "", "")] * data["legs"]
        legs = [
            Leg(f"{len(self.passes) + 1}.{place}", call, cut_off=reply.stop == "cut_off")
            for place, call in enumerate(calls, 1)
        ]
        timing = entry.at - request.at, self.seconds_used(entry.at)
        self.passes.append(Pass(reply, legs, asked.get("last"), asked.get("lowered"), *timing))
        self.failures, self.crashes, self.place = [], 0, reply.place
        self.kept_passes += bool(self.retry) and "copied" in data

        tokens = Tokens(*data["tokens"])
        self.input_cut |= data.get("input_cut", False)
        if self.input_cut or "copied" in data:
            self.anchor = None
        elif not data.get("estimated") and not asked.get("tools_off"):
            self.anchor = Anchor(reply.model, asked["size"], tokens.input, self.hidden_tokens)
        if reply.has_reasoning:
            self.hidden_tokens += tokens.output

    def _failed(self, entry: Entry, body: dict[str, Any]) -> None:
        asked = self._settle(entry.data, passes=0).data
        fault = entry.data["fault"]
        if fault == "schema":
            self.refuse_schema.add(asked.get("place", 0))
        elif fault == "images":
            self.refuse_images.add(asked.get("place", 0))
            self.anchor = None
        elif fault != "abandoned":
            retry_at = entry.at + entry.data.get("wait", 0)
            self.failures.append(
                Failure(asked.get("place", 0), asked["model"], fault, body.get("message", ""), retry_at)
            )

    def _finished(self, entry: Entry, body: dict[str, Any]) -> None:
        data, latest = entry.data, self.passes[-1]
        latest.leg_seconds = self.seconds_used(entry.at) - latest.replied_after
        leg = self._note_leg(data, body)
        leg.outcome, leg.text, leg.shown = data["outcome"], body.get("text", ""), data.get("shown")
        leg.images, leg.flagged = data.get("images", ()), "injection" in data.get("flags", ())
        if "edited" in body:  # A fork copies a person's edit without its approval.
            leg.decision = Decision("approved", arguments=body["edited"])
        self.crashes = 0
        for path, kind in body.get("changes", ()):
            note_change(self.changes, path, kind)
        leg.child_effects = body.get("effects", ())
        self.caution.learn(body.get("caution", {}))
        if leg.outcome in ("ok", "skipped"):
            return
        # A retry gives the calls that failed before a fresh chance.
        if len(self.passes) > self.kept_passes:
            self.failed_calls[leg.fingerprint] += 1
            self.repeated_failure |= self.failed_calls[leg.fingerprint] >= 2
        if leg.outcome == "error" and leg.effect == "write":
            self.caution.calls_in_doubt.add(leg.fingerprint)
        if leg.outcome == "unknown":
            self.caution.tools_in_doubt.add(leg.call.name)
            self._flag("outcome_unknown")


def replaced_turns(runs: Iterable[RunState]) -> set[int]:
    """The turns whose calls these runs have taken over, and which must not be shown a second time."""
    return {turn for run in runs if run.retry and run.passes for turn in run.retry.turns}
