"""A run's state: a fold over its journal. `RunState.apply` is the only place where it changes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, assert_never

from rondel.common import jsontext
from rondel.common.clock import Steps
from rondel.core import entries as e
from rondel.core.attachments import as_placed
from rondel.core.calls.messages import Call, Reply, Said
from rondel.core.calls.terms import NO_TERMS, Terms
from rondel.core.chats import is_in_a_group
from rondel.core.costs.bill import Bill
from rondel.core.costs.budget import Budget
from rondel.core.costs.usage import Usage
from rondel.core.entries import Entry, Fault, Fork, Identity, Json, RetryOf, Status
from rondel.core.feedback import Feedback
from rondel.core.files import note_change
from rondel.core.legs import Leg, Pass
from rondel.core.risky_calls import RiskyCalls
from rondel.core.shown import NOTHING_LOADED, GivenAnswer, Input, Shown, Steering
from rondel.core.waits.approval import Decision

_UNTIL_STARTED = Budget()
_NO_CALLS = Bill()
# Timers fire a little off the clock, and nothing useful fits in less.
_MOMENT = 0.02
_TIMED_BY_THE_DATABASE = (e.RunWaiting, e.RunReleased, e.RunPaused)


class Failure(NamedTuple):
    place: int  # In the agent's fallback order.
    model: str
    fault: Fault
    message: str
    retry_at: float
    seconds: float  # How long it took to fail.


class Anchor(NamedTuple):
    """The last request whose input a model counted, from which the next one is bounded."""

    model: str
    size: int
    tokens: int
    hidden: int  # The run's hidden_tokens at that time.


@dataclass(slots=True)
class RunState:
    identity: Identity
    seq: int = 0
    status: Status = "queued"
    created_at: float = 0
    delayed: bool = False
    paused_by: str | None = None  # The paused agent that it waits for. Only while it is queued.
    input: str | None = None
    sent_chars: int = 0  # Where `input` is only the start of a message that is too long.
    context: Json = field(default_factory=dict)
    files: Sequence[Json] = ()
    attachments: Sequence[Json] = ()  # As in `RunStarted`.
    given_history: Sequence[dict[str, str]] = ()  # Earlier messages that came with the input.
    terms: Terms = NO_TERMS
    trigger: str | None = None
    note: str = ""  # This and the next two are as in `RunQueued`.
    is_check: bool = False
    was_steering: bool = False
    parent: str | None = None
    depth: int = 0
    fork: Fork | None = None
    fork_changes: Json = field(default_factory=dict)  # Its `instructions`, and its `results` by leg.
    retry: RetryOf | None = None
    retried_turns: Sequence[int] = ()  # It takes their place, so it is not shown them as earlier turns.
    origin: str | None = None  # The run whose idempotency keys it uses, where that is not its root.
    caps: Json = field(default_factory=dict)  # These four are as in `RunQueued`.
    model: str | None = None
    by_user: bool = False
    in_group: bool = False  # Others read its answer, so it is kept from its person's memory.
    batch: str | None = None
    done_before: Sequence[Json] = ()
    handed_down: Json = field(default_factory=dict)
    input_sources: Sequence[str] = ()  # Of the untrusted text that it came with.
    steering: Sequence[Steering] = ()  # The messages in mid-run that a model has been sent.
    # The messages in mid-run that no model has been sent yet. If the run ends first, they become later turns.
    unsent: Sequence[Steering] = ()
    unread: Sequence[Steering] = ()  # The messages still in its mailbox. `runs.get` fills this in.
    # `steering` and the person's answers, in order. Each has `text`, and may have `files` or a `question`.
    mid_run: Sequence[Json] = ()

    # Fixed at the first claim.
    budget: Budget = _UNTIL_STARTED
    output_retries: int = 0
    input_flagged: bool = False
    cites: bool = False
    follows: Sequence[str] = ()
    is_workflow: bool = False
    declares_secrets: bool = False  # A `before_run` or an instruction function called `ctx.secret`.

    shown: Shown = field(init=False)
    packed: e.TurnPacked | None = None
    small_answers: dict[str, str] = field(default_factory=dict)  # The small model's, by question.
    small_requests: dict[str, e.SmallModelRequested] = field(default_factory=dict)  # Not yet settled.

    passes: list[Pass] = field(default_factory=list)
    kept_passes: int = 0  # Those that a retry took over, which its budget does not pay for.
    legs: dict[str, Leg] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # A workflow's, by place.
    open_legs: list[Leg] = field(default_factory=list)
    waits: dict[str, e.ApprovalRequested] = field(default_factory=dict)  # The open approvals, by id.
    pauses: dict[str, e.LegPaused] = field(default_factory=dict)  # The other open waits, by id.
    inner_waits: set[str] = field(default_factory=set)  # Its sleeps and its questions to staff.
    sign_ins_asked: Sequence[str] = ()  # The toolsets whose sign-in it waited for before its start.
    usage: Usage = field(default_factory=Usage)
    bill: Bill = _NO_CALLS
    flags: list[str] = field(default_factory=list)
    untrusted: tuple[str, ...] = ()  # The sources of all the untrusted text that it has read: its mark.
    rejections: int = 0
    handing: Leg | None = None  # A hand-off whose leg has ended well, and whose agent has not taken over yet.
    hand_offs: int = 0

    request: e.ModelRequested | None = None  # A model call that is reserved and not yet settled.
    request_size: int = 0  # The latest request's size in bytes.
    failures: list[Failure] = field(default_factory=list)  # Since the last reply.
    place: int = 0  # The place, in the fallback order, of the model that replied last.
    anchor: Anchor | None = None
    hidden_tokens: int = 0  # Reasoning that is sent back, which may be more tokens than it has bytes.
    refuse_schema: frozenset[int] = frozenset()  # The places of models that cannot enforce it.
    refuse_images: frozenset[int] = frozenset()
    refused_output: dict[int, int] = field(default_factory=dict)  # The lowest limit refused, by place.
    cut_offs: int = 0  # Replies that reached an output limit which no cap had lowered.
    tried_smaller: bool = False  # Since the last reply, the request was cut on a guess that it was too large.
    input_cut: bool = False

    failed_calls: set[str] = field(default_factory=set)  # By fingerprint.
    repeated_failure: bool = False
    given_risks: RiskyCalls = field(default_factory=RiskyCalls)  # The risks known when it was queued.
    risky_calls: RiskyCalls = field(default_factory=RiskyCalls)
    changes: dict[str, Any] = field(default_factory=dict)  # The kind of change, by path.
    outputs: Sequence[Json] = ()

    worked: float = 0
    working_since: float | None = None
    worked_until: float = 0  # The time of the last entry that a worker made.
    requested_at: float = 0
    clock: Steps | None = field(default=None, compare=False)  # Notices when its driver's clock is set.
    crashes: int = 0  # How many of its workers have died since the last reply or result.

    reason: str | None = None
    output: Any = None
    source: Any = None
    partial_output: str | None = None
    rebuilds: Sequence[str] = ()
    stopped_under: Budget | None = None
    only_choices: bool = False
    error: str | None = None
    citations: Sequence[Json] = ()
    feedback: tuple[Feedback, ...] = ()  # It is in no entry, so `runs.get` fills it in.

    def __post_init__(self) -> None:
        self.shown = Shown(self.identity.agent)

    @classmethod
    def fold(cls, identity: Identity, entries: Iterable[Entry]) -> "RunState":
        state = cls(identity)
        for entry in entries:
            state.apply(entry)
        return state

    @property
    def ended(self) -> bool:
        return self.status not in e.UNFINISHED

    @property
    def agents(self) -> tuple[str, str]:
        """The one that was asked, and the one that has the run now."""
        return self.identity.agent, self.shown.agent

    def seconds_used(self, now: float) -> float:
        """Only the time in a worker's hands counts."""
        return self._worked_by(self.unstepped(now))

    def unstepped(self, now: float) -> float:
        """What the clock would read if it had not been set since the last entry."""
        return now - self.clock.pending(now) if self.clock else now

    def _worked_by(self, at: float) -> float:
        return self.worked + (0 if self.working_since is None else max(0, at - self.working_since))

    def seconds_left(self, now: float) -> float:
        left = self.budget.seconds - self.seconds_used(now)
        return left if left > _MOMENT else 0

    @property
    def passes_left(self) -> int:
        return self.budget.passes + self.kept_passes - len(self.passes)

    @property
    def tokens_left(self) -> int | None:
        """None if the budget has no cap on tokens."""
        cap, usage = self.budget.tokens, self.usage
        return None if cap is None else cap - usage.input_tokens - usage.output_tokens

    @property
    def shared_flags(self) -> list[str]:
        """Those that pass between a parent and its sub-agents. The mark has rules of its own."""
        return [flag for flag in self.flags if flag != "untrusted"]

    @property
    def started(self) -> bool:
        return self.shown.preamble is not None

    @property
    def lacks_pack(self) -> bool:
        """Whether the agent that has the run is yet to make its first request, and has no pack."""
        return not self.packed and len(self.passes) == self.shown.handed_at

    @property
    def joins_history(self) -> bool:
        """Whether later turns are shown this one. It is known only once the run has ended."""
        return self.would_join_history(self.status, self.flags)

    def would_join_history(self, status: Status, flags: Sequence[str]) -> bool:
        # An hourly check that found nothing and did nothing would crowd the conversation out.
        if "silent" in flags and not self.effects():
            return False
        # A message that no model could answer would fail every later turn too.
        return bool(self.passes) or (status == "cancelled" and self.started)

    @property
    def first_files(self) -> list[Json]:
        """Those that came with `input`. `files` has those of later messages too."""
        later = {file["id"] for one in (*self.steering, *self.unsent) for file in one.files}
        return [file for file in self.files if file["id"] not in later]

    @property
    def follow_ups(self) -> list[str]:
        return [one["text"] for one in self.mid_run if one["text"]]

    @property
    def said(self) -> str:
        """All that the person has said in this run."""
        return "\n\n".join(filter(None, [self.input, *self.follow_ups]))

    @property
    def kept_history(self) -> Sequence[dict[str, str]]:
        """The earlier messages that came with its input and now open its thread."""
        return self.given_history if self.terms.keeps_history else ()

    def is_held(self, leg: Leg) -> bool:
        return leg.id in self._held()

    def free_legs(self) -> list[Leg]:
        """The open ones that can go on. A sub-agent can as soon as any one of its waits is over."""
        held = self._held()
        return [leg for leg in self.open_legs if leg.id not in held or leg.is_woken]

    def _held(self) -> set[str]:
        return {one.leg for one in self.waits.values()} | {one.leg for one in self.pauses.values()}

    def effects(self) -> list[Json]:
        """The calls that changed something, or may have, with those of its sub-agents."""
        found: list[Json] = []
        for leg in self.legs.values():
            found += leg.child_effects
            if leg.took_effect:
                made = {"tool": leg.call.name, "arguments": leg.arguments, "outcome": leg.outcome}
                found.append(made | {"run_id": self.identity.id})
        return found

    def carried(self) -> Json:
        """What its sender chose, which holds for the later runs that it sets off too."""
        return {"context": self.context, "caps": self.caps, "model": self.model, "by_user": self.by_user}

    def queued_again(self, at: float, files: Sequence[Json]) -> e.RunQueued:
        """A first entry with this run's message and its sender's choices, for a retry or a fork."""
        return e.RunQueued(
            seq=1,
            at=at,
            input=self.input,
            note=self.note,
            files=files,
            history=self.given_history,
            terms=self.terms if any(self.terms) else None,
            **self.carried(),
        )

    @property
    def prompt(self) -> str | None:
        """The input as a model is shown it."""
        return f"[{self.note}]\n{self.input}" if self.note else self.input

    @property
    def answer(self) -> str:
        """The output as text."""
        if self.status != "done" or self.input is None:
            return ""
        return jsontext.as_text(self.output)

    def images_shown(self, earlier: Iterable["RunState"]) -> list[str]:
        """Those attached to it or to the earlier turns, and those in its own results."""
        attached = [file["id"] for turn in (*earlier, self) for file in turn.files if "text" not in file]
        if self.is_workflow:  # Its function is given the documents' bytes too.
            attached = [file["id"] for file in self.files]
        return attached + [id for leg in self.legs.values() for id in leg.images]

    def marked_legs(self) -> dict[str, Leg]:
        """The results that an answer may cite, by marker."""
        legs = (leg for leg in self.legs.values() if leg.outcome == "ok")
        return {f"T{number}": leg for number, leg in enumerate(legs, 1)}

    def apply(self, entry: Entry) -> None:
        self.seq = entry.seq
        if entry.stepped:
            self._shift(entry.stepped)
        for flag in entry.flags:
            self._flag(flag)
        if entry.untrusted:
            self.untrusted = tuple(dict.fromkeys([*self.untrusted, *entry.untrusted]))
            self._flag("untrusted")
        match entry:
            case e.ModelRequested():
                self.request, self.requested_at, self.request_size = entry, entry.at, entry.size
            case e.ModelReplied():
                self._replied(entry)
            case e.LegStarted():
                leg = self._note_leg(entry.leg, entry.call)
                leg.effect, leg.child, leg.reads_untrusted = entry.effect, entry.child, entry.reads_untrusted
                leg.hands_to = entry.hands_to
                leg.is_paused, leg.handle = False, entry.handle
            case e.RunSteered():
                self._steered(entry)
            case e.StepAsked():
                self._step_asked(entry)
            case e.FlowNoted():
                self.notes[entry.place] = entry.value
            case e.LegPaused():
                self._paused(entry)
            case e.LegResumed():
                del self.pauses[entry.wait]
                if entry.leg and not entry.via:
                    self.legs[entry.leg].resolution = entry
                elif entry.leg:
                    self.legs[entry.leg].is_woken = True
            case e.LegFinished():
                self._finished(entry)
            case e.RunQueued():
                self._queued(entry)
            case e.RunStarted():
                self._started(entry)
            case e.RunHandedOff():
                self._handed_off(entry)
            case e.RunEnded():
                self.shown.agent = entry.answered_by or self.shown.agent
                self.rebuilds, self.mid_run = entry.rebuilds, entry.mid_run
                self.stopped_under = entry.budget
                if not self.bill.calls:  # An ended run is mostly read without the entries in between.
                    self.bill = entry.bill or Bill.implied_by(entry.usage)
                self.worked, self.working_since, self.usage = entry.seconds, None, entry.usage
                self.status, self.reason, self.error = entry.status, entry.reason, entry.error
                self.output, self.source, self.citations = entry.output, entry.source, entry.citations
                self.changes, self.only_choices = dict(entry.changes), entry.only_choices
                self.outputs, self.partial_output = entry.outputs, entry.partial_output
                self._call_for_a_summary()
            case e.TurnPacked():
                self.packed = entry
                self.shown.input.pack = entry.text
                self.shown.version += 1
            case e.SmallModelRequested():
                self.small_requests[entry.key] = entry
            case e.SmallModelReplied() | e.SmallModelFailed():
                self._small_model_settled(entry)
            case e.ModelFailed():
                self._failed(entry)
            case e.ContextShed():
                self._shed(entry)
            case e.ContextCompacted():
                self.shown.compact(entry)
                self._sends_less()
            case e.ToolsLoaded():
                self._loaded(entry)
            case e.ApprovalRequested():
                self.waits[entry.approval] = entry
                self._note_leg(entry.leg, None if entry.via else entry.call, entry.usage)
            case e.ApprovalDecided():
                self._decided(entry)
            case e.AnswerRejected():
                self.passes[-1].problem, self.passes[-1].uncited = entry.problem, entry.uncited
                self.rejections += not entry.uncited
                self.shown.items.append(Said(f"{entry.problem} Answer again."))
            case e.RunWaiting():
                self.worked = self._worked_by(self.worked_until)
                self.status, self.working_since, self.crashes = "waiting", None, 0
            case e.RunReleased():
                if entry.held is None:
                    self.worked = self._worked_by(entry.last_seen or entry.at)
                elif self.working_since is not None:
                    self.worked = max(self._worked_by(self.worked_until), self.worked + entry.held)
                self.status, self.working_since = "queued", None
                self.crashes += entry.last_seen is not None
            case e.RunPaused():
                self.paused_by = entry.agent
            case e.RunResumed():
                self._shift(min(0, entry.at - self.worked_until))  # The last worker's clock was ahead.
                self.status, self.working_since = "running", entry.at
            case e.GuardFlagged() | e.WriteBackApplied() | e.WriteBackFailed() | e.ThreadSummarised():
                pass
            case e.Unknown():
                pass
            case _:
                assert_never(entry)
        if not isinstance(entry, _TIMED_BY_THE_DATABASE):
            self.worked_until = entry.at

    def _shift(self, seconds: float) -> None:
        """Moves the times that it measures from, along with the clock."""
        self.working_since = self.working_since and self.working_since + seconds
        self.requested_at += seconds
        self.failures = [one._replace(retry_at=one.retry_at + seconds) for one in self.failures]

    def _queued(self, entry: e.RunQueued) -> None:
        self.created_at, self.trigger, self.delayed = entry.at, entry.trigger, entry.due is not None
        self.input, self.context, self.sent_chars = entry.input, entry.context, entry.sent_chars
        self.files, self.given_history, self.attachments = entry.files, entry.history, entry.attachments
        self.note, self.is_check, self.batch = entry.note, entry.is_check, entry.batch
        self.was_steering = entry.was_steering
        self.parent, self.depth, self.budget = entry.parent, entry.depth, entry.budget or self.budget
        self.fork, self.fork_changes, self.retry = entry.fork, entry.fork_changes, entry.retry
        self.retried_turns = entry.retry.turns if entry.retry else entry.retried_turns
        self.caps, self.model, self.by_user = entry.caps, entry.model, entry.by_user
        self.in_group = entry.in_group or is_in_a_group(self.identity)
        self.origin = entry.retry.first if entry.retry else entry.origin
        self.done_before, self.handed_down = entry.done_before, entry.handed_down
        self.input_sources = entry.untrusted
        self.risky_calls.learn(entry.risky_calls)
        self.given_risks.learn(entry.risky_calls)
        if entry.terms:
            self.terms = entry.terms
            for known in (self.risky_calls, self.given_risks):
                known.pending_calls |= set(entry.terms.pending_calls)
                known.pending_tools |= set(entry.terms.pending_tools)
        for given in entry.history:
            self.shown.items.append((Said if given["role"] == "user" else GivenAnswer)(given["content"]))
        self.shown.items.append(Input(self.prompt, entry.files))

    def _started(self, entry: e.RunStarted) -> None:
        self.status, self.working_since = "running", entry.at
        shown = self.shown
        shown.preamble, shown.turns, shown.summary = entry.preamble, entry.turns, entry.summary
        shown.agent, shown.personal = entry.agent or shown.agent, entry.personal
        shown.personal_tools, self.declares_secrets = entry.personal_tools, entry.declares_secrets
        shown.notes = entry.notes
        if entry.attachments:
            self.attachments, self.files = entry.attachments, as_placed(self.files, entry.attachments)
            shown.input.files = self.files
        shown.withheld = {one[0]: one[1] for one in entry.withheld}
        shown.version += 1
        self.budget, self.output_retries = entry.budget, entry.output_retries
        self.cites, self.follows, self.is_workflow = entry.cites, entry.follows, entry.workflow
        self.input_flagged = "injection" in entry.flags
        self.done_before = entry.done_before or self.done_before
        self.risky_calls.calls_in_doubt |= set(entry.calls_in_doubt)

    def _handed_off(self, entry: e.RunHandedOff) -> None:
        """The new agent has models and sources of its own, so what was known of the old ones goes."""
        shown = self.shown
        shown.agent, shown.preamble, shown.personal = entry.agent, entry.preamble, entry.personal
        shown.personal_tools, shown.notes = entry.personal_tools, entry.notes
        self.declares_secrets |= entry.declares_secrets
        self.follows = list(dict.fromkeys([*self.follows, *entry.follows]))
        shown.loaded = NOTHING_LOADED
        shown.handed_at = shown.bare_passes = len(self.passes)
        shown.input.pack = ""
        shown.version += 1
        self.handing, self.packed, self.cites = None, None, entry.cites
        self.output_retries, self.rejections = entry.output_retries, 0
        self.failures, self.place, self.anchor, self.hidden_tokens = [], 0, None, 0
        self.refuse_schema = self.refuse_images = frozenset()
        self.refused_output, self.cut_offs, self.input_cut = {}, 0, False

    def _steered(self, entry: e.RunSteered) -> None:
        files = as_placed(entry.files, entry.attachments)
        self.attachments = entry.attachments or self.attachments
        steering = Steering(entry.text, files, after=len(self.passes), message=entry.message)
        self.shown.items.append(steering)
        self.unsent, self.files = (*self.unsent, steering), [*self.files, *files]
        self.by_user |= entry.by_user
        self.input_flagged |= "injection" in entry.flags
        if entry.copied:
            self._note_sent()

    def _note_sent(self) -> None:
        self.mid_run = (*self.mid_run, *(one.to_json() for one in self.unsent))
        self.steering, self.unsent = (*self.steering, *self.unsent), ()

    def _shed(self, entry: e.ContextShed) -> None:
        shown = self.shown
        shown.turns = range(entry.first_turn, shown.turns.stop)
        shown.shed_passes = entry.passes
        shown.withheld |= {one[0]: one[1] for one in entry.withheld}
        shown.summary_withheld |= entry.summary
        if entry.memories:
            shown.memories_from = len(self.passes)
        if entry.why == "forgotten" and shown.void_summaries([one[0] for one in entry.withheld]):
            self._flag("context_dropped")
        self._sends_less()

    def _call_for_a_summary(self) -> None:
        """The thread's summary takes in the turns that left the window, so that later turns need not."""
        gone = self.shown.compacted
        if gone.first_turn and self.status == "done" and not (gone.failures or self.fork):
            self.follows = list(dict.fromkeys([*self.follows, "summary"]))

    def _loaded(self, entry: e.ToolsLoaded) -> None:
        shown, before = self.shown, self.shown.loaded
        shown.loaded, shown.version = entry, shown.version + 1
        if has_reasoning := any(one.reply.has_reasoning for one in self.passes[shown.bare_passes :]):
            shown.bare_passes = len(self.passes)
        # A count of tokens still bounds a request that has only gained bytes.
        if has_reasoning or entry.finder != before.finder or not set(before.names) <= set(entry.names):
            self.anchor, self.hidden_tokens = None, 0

    def _sends_less(self) -> None:
        """Part of the request has gone. Reasoning is signed for one exact prefix, so it must go too."""
        self.shown.bare_passes = len(self.passes)
        self.shown.version += 1
        self.tried_smaller |= any(one.fault == "too_large" for one in self.failures)
        cured = ("overflow", "too_large", "reasoning")
        self.failures, self.refused_output = [one for one in self.failures if one.fault not in cured], {}
        self.anchor, self.hidden_tokens = None, 0

    def _small_model_settled(self, entry: e.SmallModelReplied | e.SmallModelFailed) -> None:
        self.small_requests.pop(entry.key, None)
        if isinstance(entry, e.SmallModelReplied) and entry.text is not None:
            self.small_answers[entry.key] = entry.text
        self._charge(entry)
        # A job's calls count against the spend caps, and not the run's budget.
        if not entry.job:
            self.usage = self.usage.plus(0, entry.tokens, entry.usd, entry.estimated)

    def _charge(self, entry: e.Settled) -> None:
        if entry.is_billed:
            self.bill = self.bill.with_call(entry.tokens, entry.usd, entry.estimated)

    def _note_leg(self, id: str, fingerprint: str | None, child_usage: Usage | None = None) -> Leg:
        leg = self.legs[id]
        leg.validated, leg.is_woken = fingerprint or leg.validated, False
        if child_usage:
            self.usage, leg.child_usage = self.usage.including(child_usage, leg.child_usage), child_usage
        return leg

    def _flag(self, flag: str) -> None:
        if flag not in self.flags:
            self.flags.append(flag)

    def _decided(self, entry: e.ApprovalDecided) -> None:
        asked = self.waits.pop(entry.approval)
        leg = self.legs[entry.leg]
        if entry.via:
            leg.is_woken = True
            return
        # A second approver was shown the first one's edit.
        arguments = leg.edited if entry.arguments is None else entry.arguments
        leg.decision = Decision(entry.decision, entry.by, entry.reason, arguments)
        leg.approver, leg.requests = asked.approver, (*leg.requests, asked)
        if entry.decision != "approved":
            self.risky_calls.denied_calls |= {leg.fingerprint}

    def _paused(self, entry: e.LegPaused) -> None:
        self.pauses[entry.wait] = entry
        if entry.kind == "timer" or entry.for_staff:
            self.inner_waits.add(entry.wait)
        if not entry.leg:
            self.sign_ins_asked = (*self.sign_ins_asked, entry.tool)
            return
        leg = self._note_leg(entry.leg, None, entry.usage)
        if not entry.via:
            leg.pause, leg.resolution, leg.is_paused = entry, None, True

    def _settle(self, entry: e.Settled, *, passes: int) -> e.ModelRequested:
        request, self.request = self.request, None
        assert request is not None
        if self.unsent:
            self._note_sent()
        self.usage = self.usage.plus(passes, entry.tokens, entry.usd, entry.estimated)
        self._charge(entry)
        return request

    def _add_legs(self, number: int, calls: Sequence[Call], *, cut_off: bool) -> list[Leg]:
        group = [f"{number}.{place}" for place in range(1, len(calls) + 1)]
        # A fork or a retry copies the passes of several agents before any of them takes over.
        agent = (self.handing and self.handing.hands_to) or self.shown.agent
        legs = [
            Leg(id, call, group, cut_off, self.untrusted, agent)
            for id, call in zip(group, calls, strict=True)
        ]
        self.legs.update(zip(group, legs, strict=True))
        self.open_legs = self.open_legs + legs
        return legs

    def _step_asked(self, entry: e.StepAsked) -> None:
        call = Call("", entry.name, entry.arguments)
        leg = Leg(entry.leg, call, [entry.leg], False, self.untrusted, self.shown.agent, entry)
        leg.validated, self.legs[leg.id], self.open_legs = entry.call, leg, [*self.open_legs, leg]

    def _replied(self, entry: e.ModelReplied) -> None:
        request = self._settle(entry, passes=0 if entry.copied else 1)
        reply = Reply(request.model, entry.parts, entry.stop, request.place)
        calls = [Call("", "", "")] * entry.legs if entry.erased else reply.calls
        legs = self._add_legs(len(self.passes) + 1, calls, cut_off=reply.stop == "cut_off")
        timing = entry.at - self.requested_at, self._worked_by(entry.at)
        self.passes.append(latest := Pass(reply, legs, request.last, request.lowered, *timing))
        self.shown.items.append(latest)
        self.failures, self.crashes, self.place = [], 0, reply.place
        self.kept_passes += bool(self.retry) and entry.copied
        self.cut_offs += reply.stop == "cut_off" and not request.lowered
        self.tried_smaller = False

        self.input_cut |= entry.input_cut
        if self.input_cut or entry.copied:
            self.anchor = None
        elif not entry.estimated and not request.tools_off:
            self.anchor = Anchor(reply.model, request.size, entry.tokens.input, self.hidden_tokens)
        if reply.has_reasoning:
            self.hidden_tokens += entry.tokens.output

    def _failed(self, entry: e.ModelFailed) -> None:
        request = self._settle(entry, passes=0)
        if entry.fault == "schema":
            self.refuse_schema |= {request.place}
        elif entry.fault == "output":
            self.refused_output[request.place] = request.tokens.output
        elif entry.fault == "images":
            self.refuse_images |= {request.place}
            self.anchor = None
        elif entry.fault != "abandoned":
            retry_at, seconds = entry.at + (entry.wait or 0), entry.at - request.at
            self.failures.append(
                Failure(request.place, request.model, entry.fault, entry.message or "", retry_at, seconds)
            )

    def _finished(self, entry: e.LegFinished) -> None:
        leg = self._note_leg(entry.leg, entry.call, entry.usage)
        if entry.usage:
            leg.child_bill = entry.bill or Bill.implied_by(entry.usage)
            self.bill = self.bill.plus(leg.child_bill)
        # A new list, because callers finish legs as they walk through the old one.
        self.open_legs = [one for one in self.open_legs if one is not leg]
        leg.outcome, leg.text, leg.shown = entry.outcome, entry.text, entry.shown
        leg.value, leg.finished_seq = entry.value, entry.seq
        leg.images, leg.flagged, leg.sources = entry.images, "injection" in entry.flags, entry.untrusted
        leg.answers, leg.rereads, leg.found = entry.answers, entry.rereads, entry.found
        leg.finished_after, leg.child_effects = self._worked_by(entry.at), entry.effects
        if entry.answers:
            self.mid_run = (*self.mid_run, *entry.answers)
            self.input_flagged |= leg.flagged
        if entry.outputs or entry.about_outputs:
            self.outputs, leg.gave_files = [*self.outputs, *entry.outputs], bool(entry.outputs)
            leg.text = "\n".join(filter(None, [entry.text, entry.about_outputs]))
        if entry.edited is not None:
            leg.decision = Decision("approved", arguments=entry.edited)
        self.crashes = 0
        for path, kind in entry.changes:
            note_change(self.changes, path, kind)
        self.risky_calls.learn(entry.risky_calls)
        if leg.hands_to and leg.outcome == "ok":
            self.handing, self.hand_offs = leg, self.hand_offs + (not entry.copied)
        if leg.outcome in ("ok", "skipped"):
            return
        # A retry gives the calls that failed before a fresh chance.
        if len(self.passes) > self.kept_passes:
            self.repeated_failure |= leg.fingerprint in self.failed_calls
            self.failed_calls.add(leg.fingerprint)
        if leg.outcome == "error" and leg.effect == "write":
            self.risky_calls.calls_in_doubt |= {leg.fingerprint}
        if leg.outcome == "unknown":
            self.risky_calls.tools_in_doubt |= {leg.call.name}
            self._flag("outcome_unknown")


def taken_back(runs: Iterable[RunState]) -> set[str]:
    """The ids of the runs that an edit or Regenerate has put one of these in the place of."""
    return {id for run in runs for id in run.terms.replaces}


def replaced_turns(runs: Iterable[RunState]) -> set[int]:
    """The turns whose calls these runs have taken over, and which must not be shown a second time."""
    return {turn for run in runs if run.retry and run.passes for turn in run.retry.turns}
