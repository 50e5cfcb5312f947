"""The entries of a run's journal, a class for each. encoding.py stores them.

A field that holds anything which a person, a model or a tool said is a `Body`, so that erasure reaches it.
Every other field is structure: ids, counts and money.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypedDict, TypeVar, dataclass_transform

from rondel.core.calls.messages import Part, Stop
from rondel.core.calls.question import Purpose
from rondel.core.calls.terms import Terms
from rondel.core.costs.bill import Bill
from rondel.core.costs.budget import Budget, Cap
from rondel.core.costs.money import Tokens
from rondel.core.costs.usage import Usage

T = TypeVar("T")

IN_BODY = "body"
Body = Annotated[T, IN_BODY]
Json = dict[str, Any]

Status = Literal["queued", "running", "waiting", "done", "stopped", "refused", "cancelled", "failed"]
UNFINISHED: tuple[Status, ...] = ("queued", "running", "waiting")
Effect = Literal["read", "idempotent", "write"]
Approver = Literal["staff", "user"]
# `closed` says that the run ended before anyone decided.
ApprovalStatus = Literal["open", "approved", "denied", "expired", "closed"]
PauseKind = Literal["question", "sign_in", "result", "timer"]
StepKind = Literal["tool", "run", "sleep", "ask"]
PauseStatus = Literal["answered", "declined", "expired"]
AfterPause = Literal[
    "result",  # The resolution is the leg's result, and the tool is not called again.
    "continue",  # The tool is given the resolution, and goes on from where it stopped.
    "start",  # The tool has done nothing yet. It is called only if the wait is answered.
]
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
# "too_large" is a guess, where "overflow" is known. "output" is a refusal of the output limit.
Fault = Literal[
    "transient", "rejected", "overflow", "too_large", "output", "reasoning", "schema", "images", "abandoned"
]


class StoredAs(NamedTuple):
    """The key of a field whose name in stored journals is another."""

    key: str


class Identity(NamedTuple):
    """Which run this is, and whose."""

    id: str
    agent: str
    tenant: str
    user: str | None
    thread: str

    @property
    def person(self) -> tuple[str, str | None]:
        return self.tenant, self.user


class Fork(NamedTuple):
    """Where a fork came from. A fork's sub-agents have only `of` and `at`."""

    of: str
    at: int  # The first pass that is its own.
    history_of: str | None = None  # The run on whose thread its earlier turns are.
    model: str | None = None


class RetryOf(NamedTuple):
    """What a retry goes on from. A run may be tried again many times over, which makes a chain."""

    of: str
    first: str  # The run that began the chain.
    source: str  # The latest run of the chain that got as far as a reply.
    turns: Sequence[int]  # The places of the chain's runs in the thread's history.


class Charge(TypedDict):
    """The fields that every settled model call has."""

    tokens: Tokens
    usd: Decimal | None
    estimated: bool


@dataclass(kw_only=True, eq=False, repr=False)
class BaseEntry:
    type: ClassVar[str]
    has_text: ClassVar[bool]  # Whether every entry of this kind has a body, until it is erased.

    seq: int = 0  # This and the time are set as the entry is added to its journal.
    at: float = 0
    erased: bool = False
    flags: Sequence[str] = ()  # They stay on the run.
    # Where the stranger's text came from that this entry puts before the model: `tool:NAME`, `webhook:NAME`,
    # `knowledge:NAME`, `file` or `history`. From then on the run is marked.
    untrusted: Sequence[str] = ()
    copied: bool = False  # A fork or a retry took it over from another run, free of charge.
    stepped: float = 0  # Seconds by which its worker's clock was set since the entry before.

    def __repr__(self) -> str:
        return f"<{self.type} {self.seq}>"


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def _kind(name: str, *, has_text: bool = False) -> Callable[[type[T]], type[T]]:
    def define(kind: Any) -> Any:
        kind.type, kind.has_text = name, has_text
        # Each method or docstring that `dataclass` writes is paid for at every start, times all the kinds.
        kind.__doc__ = kind.__doc__ or name
        return dataclass(kw_only=True, eq=False, repr=False)(kind)

    return define


@_kind("run.queued", has_text=True)
class RunQueued(BaseEntry):
    trigger: str | None = None  # cron:NAME, webhook:NAME or inbox, where it was no person or program.
    traceparent: str | None = None
    due: float | None = None
    parent: str | None = None  # This and the next two are a sub-agent's.
    depth: int = 0
    budget: Budget | None = None
    fork: Fork | None = None
    retried_turns: Sequence[int] = ()  # For a fork of a retry: that retry's `turns`.
    retry: RetryOf | None = None
    origin: str | None = None  # The run whose idempotency keys a retry's sub-agent uses.
    sent_chars: int = 0  # Of a message that was too long to be answered, of which only the start is kept.
    caps: Json = field(default_factory=dict)  # Those that its sender set, to lower the agent's budget.
    model: str | None = None  # The name that its sender chose, among the runtime's `models`.
    by_user: bool = False  # Its sender has the role `user`.
    in_group: bool = False  # It works for, or is a fork of, a run in a group chat.
    batch: str | None = None  # The one whose budget it shares.
    steers: bool = False  # Its agent has `busy="steer"`.
    was_steering: bool = False  # It was sent to steer another run, and came too late.
    is_record: bool = False  # A workflow's input that has fields or items, and so answers no question.
    is_check: bool = False  # A reminder whose model is told that it may stay silent.
    input: Body[str | None]
    note: Body[str] = ""  # What the model is told of an input that is no message from the person.
    files: Body[Sequence[Json]] = ()  # A document has its `text`.
    attachments: Body[Sequence[Json]] = ()  # A sub-agent has its parent's. See `RunStarted`.
    history: Body[Sequence[dict[str, str]]] = ()
    context: Body[Json] = field(default_factory=dict)
    terms: Body[Terms | None] = None
    risky_calls: Annotated[Body[Json], StoredAs("caution")] = field(default_factory=dict)
    done_before: Body[Sequence[Json]] = ()
    # What a marked parent knows of its task: the `links` in it that were given, and the `words` by source.
    handed_down: Body[Json] = field(default_factory=dict)
    fork_changes: Annotated[Body[Json], StoredAs("fork")] = field(default_factory=dict)


@_kind("run.started")
class RunStarted(BaseEntry):
    """What the first claim fixes, so that a deploy cannot change a run under its model."""

    preamble: Annotated[str, StoredAs("pin")]  # By its hash.
    turns: range  # The thread's earlier turns that the run is shown.
    blank: int = 0  # How many of those turns were erased already.
    summary: Sequence[int] = ()  # The run and the seq of the summary of the turns before those.
    withheld: Sequence[Sequence[int]] = ()  # Each turn that is not shown whole, and the extent of that.
    budget: Budget
    output_retries: int
    cites: bool = False  # Whether the model is shown a marker on each result.
    follows: Sequence[str] = ()  # The kinds of job that its commit calls for.
    agent: str | None = None  # The one that holds the thread, where that is not the one that was asked.
    workflow: bool = False  # A function takes the model's place.
    varies: bool = False  # The agent has code that reads the run's context.
    steers: bool = False  # As in `RunQueued`, for senders that lack the agent's settings.
    personal: Body[str] = ""  # What the agent's functions added to its instructions.
    personal_tools: Body[Sequence[Json]] = ()  # Those that a server listed for this person alone.
    code: Body[Sequence[str]] = ()  # A digest of each of the agent's hooks, validators and so on.
    declares_secrets: bool = False  # The code that ran before this entry called `ctx.secret`.
    notes: Body[str] = ""  # The workspace's AGENTS.md.
    # The `id` and the `folder` of each of the thread's files that is in the workspace.
    attachments: Body[Sequence[Json]] = ()
    calls_in_doubt: Body[Sequence[str]] = ()
    done_before: Body[Sequence[Json]] = ()  # The side effects of earlier turns that gave no answer.


@_kind("run.handed_off")
class RunHandedOff(BaseEntry):
    """From here on another agent works on the run. This fixes for it what `RunStarted` did for the first."""

    agent: str
    preamble: Annotated[str, StoredAs("pin")]
    output_retries: int
    cites: bool = False
    follows: Sequence[str] = ()  # Kinds of job to add to those of `RunStarted`.
    varies: bool = False
    personal: Body[str] = ""
    personal_tools: Body[Sequence[Json]] = ()
    code: Body[Sequence[str]] = ()
    declares_secrets: bool = False
    notes: Body[str] = ""


@_kind("run.steered", has_text=True)
class RunSteered(BaseEntry):
    """A message that the person sent in mid-run, as it is taken from the mailbox between two passes."""

    message: str  # Its id in the mailbox.
    sent_at: float
    by_user: bool = False
    text: Body[str]
    files: Body[Sequence[Json]] = ()
    attachments: Body[Sequence[Json]] = ()  # As in `RunStarted`, if it adds to them.


@_kind("run.released")
class RunReleased(BaseEntry):
    last_seen: float | None = None  # When its worker was last heard from, if that worker died.
    held: float | None = None  # For how many seconds its worker is known to have had it.
    for_a_pause: bool = False  # It met a paused agent, so `RunPaused` follows.


@_kind("run.paused")
class RunPaused(BaseEntry):
    """The run stays queued until an operator resumes this agent: its own, or one that works for it."""

    agent: str


@_kind("run.resumed")
class RunResumed(BaseEntry):
    pass


@_kind("run.waiting")
class RunWaiting(BaseEntry):
    waits: Annotated[Sequence[str], StoredAs("approvals")]


@_kind("run.ended", has_text=True)
class RunEnded(BaseEntry):
    """It repeats the totals, so a run's first and last entries are enough to describe it."""

    status: Status
    reason: str | None
    flags: Sequence[str]
    usage: Usage
    bill: Bill | None = None  # Only where `usage` does not imply it.
    seconds: float
    budget: Budget | None = None  # Only where a cap stopped it.
    only_choices: bool = False  # A marked sub-agent's output has no free text, so it passes no mark up.
    answered_by: str | None = None  # The agent that ended it, if that is not the one that was asked.
    rebuilds: Sequence[str] = ()  # A digest of the output's type, and the field that gives it unvalidated.
    traceback: Body[str | None] = None
    output: Body[Any] = None
    source: Body[Any] = None  # The model's own JSON, where validating `output` again would not do.
    partial_output: Body[str | None] = None  # What had been streamed of a reply that was broken off.
    error: Body[str | None] = None
    citations: Body[Sequence[Json]] = ()
    mid_run: Body[Sequence[Json]] = ()  # As in `RunState`.
    changes: Body[Sequence[Any]] = ()
    outputs: Body[Sequence[Json]] = ()


@_kind("turn.packed", has_text=True)
class TurnPacked(BaseEntry):
    items: dict[str, Json]  # By marker: the kind, id and scores of each.
    left_out: list[Json]  # Each also has its `reason`: "slots" or "tokens".
    seconds: dict[str, float]
    failed: list[str]
    tier: str | None
    flags: Sequence[str]
    text: Body[str]
    query: Body[str | None]
    sources: Annotated[Body[dict[str, Json]], StoredAs("items")]  # By marker: the text and source of each.
    errors: Body[dict[str, str]]
    # The start of the text, and the source, of each item that was left out. No model was shown these.
    left_out_sources: Body[Sequence[Json]] = ()


@_kind("context.shed")
class ContextShed(BaseEntry):
    why: Literal["window", "reasoning", "forgotten"]
    first_turn: int
    passes: int  # The passes before this one are sent without their results.
    # After a forget, these turns are no longer shown whole.
    withheld: Sequence[Sequence[int]] = ()
    summary: bool = False  # The thread's summary is no longer shown.
    memories: bool = False  # The pack, and what `recall` has given so far, are no longer shown.


@_kind("context.compacted", has_text=True)
class ContextCompacted(BaseEntry):
    """All that has left the window so far, and what the model is shown in its place."""

    first_turn: int = 0  # The thread's turns before this one have left.
    given: int = 0  # So have this many messages of the history that came with the input.
    passes: int = 0  # So have this many of the run's own passes.
    steering: int | None = None  # So have this many steering messages. Only a retry needs to be told.
    partial: bool = False  # Some of those passes are in no summary.
    failures: int = 0  # How many compactions in a row have lacked a summary.
    earlier: Body[str] = ""  # A model's summary of those turns and messages.
    summary: Body[str] = ""  # A model's summary of those passes.
    earlier_calls: Body[str] = ""  # A list of those turns' calls. No model writes this or the next three.
    calls: Body[str] = ""  # A list of those passes' calls.
    skills: Body[str] = ""  # The instructions of the skills that were read.
    said: Body[str] = ""  # The person's own words.
    error: Body[str | None] = None  # Why this one lacks a summary.


@_kind("tools.loaded")
class ToolsLoaded(BaseEntry):
    """The tools that the model is shown from here on. `finder` and `reader` name the ring's own two."""

    reader: str | None = None
    finder: str | None = None  # With one, the model is shown only `names` of its agent's tools.
    always_shown: int = 0  # The first this many of `names` never make way for others.
    for_room: bool = False  # The search was not asked for, but the tools did not fit.
    names: Body[Sequence[str]] = ()


@dataclass(kw_only=True, eq=False, repr=False)
class Reserved(BaseEntry):
    """A model call that is about to be sent, with its worst case."""

    model: str
    tokens: Tokens
    usd: Decimal | None


@dataclass(kw_only=True, eq=False, repr=False)
class Settled(BaseEntry):
    """The end of a model call, with what it cost."""

    tokens: Tokens
    usd: Decimal | None
    estimated: bool = False  # It is charged its worst case.
    job: str = ""  # The kind of job that made it, after the run's end.

    @property
    def is_billed(self) -> bool:
        """A request that the provider turned away is not, and nor is the copy of a reply."""
        has_replied = isinstance(self, ModelReplied | SmallModelReplied)
        return not self.copied and (has_replied or self.estimated or any(self.tokens))


@_kind("model.requested")
class ModelRequested(Reserved):
    size: int
    place: int = 0  # In the agent's fallback order.
    last: Cap | None = None  # The cap that makes this the last pass.
    lowered: Cap | None = None  # The cap that lowered the output limit.
    tools_off: bool = False


@_kind("model.replied", has_text=True)
class ModelReplied(Settled):
    stop: Stop
    legs: int
    first_token: float | None = None
    input_cut: bool = False
    parts: Body[tuple[Part, ...]]
    raw_usage: Annotated[Body[Any], StoredAs("usage")] = None


@_kind("model.failed", has_text=True)
class ModelFailed(Settled):
    fault: Fault
    status: int | None = None
    wait: float | None = None
    message: Body[str | None]


@_kind("aside.requested", has_text=True)
class SmallModelRequested(Reserved):
    purpose: Purpose
    key: str  # A digest of the question.
    job: str = ""
    text: Body[str | None]


@_kind("aside.replied", has_text=True)
class SmallModelReplied(Settled):
    purpose: Purpose
    key: str
    text: Body[str | None]


@_kind("aside.failed", has_text=True)
class SmallModelFailed(Settled):
    purpose: Purpose
    key: str
    text: Body[str | None]


@_kind("step.asked", has_text=True)
class StepAsked(BaseEntry):
    """A workflow's function asks for a leg, as a model does in a reply."""

    leg: str  # Its place: see places.py.
    kind: StepKind
    name: str  # The tool's or the agent's.
    budget: Budget | None = None  # What its sub-agent is lent.
    arguments: Body[str]  # As JSON, for people to read.
    call: Body[str]  # The fingerprint of the very values.


@_kind("flow.noted", has_text=True)
class FlowNoted(BaseEntry):
    """Something that a workflow's function must find the same each time that it runs, such as the time."""

    place: str
    value: Body[Any]


@_kind("approval.requested", has_text=True)
class ApprovalRequested(BaseEntry):
    leg: str
    approval: str
    agent: str
    tool: str
    why: str
    approver: Approver
    expires_at: float
    fork: str | None = None
    again: bool = False  # Its preview has changed since it was approved.
    restless: Sequence[int] = ()  # The places of the preview's words that may change, as `why` has said.
    once: bool = False  # No standing approval may follow from it.
    sources: Sequence[str] = ()  # Of the untrusted text that the model had read when it asked.
    via: str | None = None  # The sub-agent's run that passed it up.
    usage: Usage | None = None  # What that sub-agent's run has used so far.
    arguments: Body[Json]
    schema: Body[Json]
    call: Body[str | None]  # The leg's fingerprint.
    done_before: Body[Sequence[Json]] = ()
    from_sources: Body[Sequence[Json]] = ()  # The values in its arguments that came from that text.
    preview: Body[str | None] = None
    left_out: Body[str | None] = None  # A digest of a preview that is not shown whole.


@_kind("approval.decided", has_text=True)
class ApprovalDecided(BaseEntry):
    leg: str
    approval: str
    tool: str
    via: str | None = None
    decision: ApprovalStatus
    decided_at: float
    by: Body[str | None] = None
    reason: Body[str | None] = None
    arguments: Body[Json | None] = None


@_kind("leg.started")
class LegStarted(BaseEntry):
    leg: str
    tool: str
    effect: Effect
    child: str | None = None  # The id of the sub-agent's run.
    reads_untrusted: bool = False  # Whatever the tool answers is a stranger's text.
    hands_to: str | None = None  # The agent that takes the run over, if this leg ends well.
    standing: str | None = None  # The standing approval that let it through the gate.
    wait: str | None = None  # The id of the wait for its result, should its tool defer that.
    handle: Body[str | None] = None  # The secret that resolves that wait.
    call: Body[str | None] = None  # The leg's fingerprint, where validation has changed it.


@_kind("leg.paused", has_text=True)
class LegPaused(BaseEntry):
    leg: str  # Empty for a sign-in that comes before the run's start, without which its tools are not known.
    wait: str
    kind: PauseKind
    then: AfterPause
    for_staff: bool = False  # The run's own person may not answer it.
    tool: str
    expires_at: float
    via: str | None = None  # The sub-agent's run that passed it up.
    usage: Usage | None = None  # What that sub-agent's run has used so far.
    text: Body[str]
    choices: Body[Sequence[str]] = ()
    schema: Body[Json | None] = None
    url: Body[str | None] = None
    state: Body[Any] = None
    fingerprints: Body[Sequence[str]] = ()  # Of the run's `ctx.secret`s, which a deferred result may quote.
    outputs: Body[Sequence[Json]] = ()  # This and the next are held for the leg's `LegFinished`.
    about_outputs: Body[str] = ""

    @property
    def takes_any_text(self) -> bool:
        """Whether it is a question that the person's next message answers."""
        return (self.kind, self.then, self.schema) == ("question", "result", None)


@_kind("leg.resumed", has_text=True)
class LegResumed(BaseEntry):
    leg: str
    wait: str
    via: str | None = None
    status: PauseStatus
    resolved_at: float
    answer: Body[Any] = None
    by: Body[str | None] = None


@_kind("leg.finished", has_text=True)
class LegFinished(BaseEntry):
    leg: str
    outcome: Outcome
    images: Sequence[str] = ()
    shown: int | None = None  # How many characters of an oversized result the model sees.
    window: int | None = None  # The window that `shown` was worked out for.
    child: str | None = None
    usage: Usage | None = None  # What the sub-agent used.
    bill: Bill | None = None  # The sub-agent's bill, where `usage` does not imply it.
    reused: bool = False  # A fork took the original's result, and made no call.
    replaced: Annotated[bool, StoredAs("edited")] = False  # A fork was given this text in its place.
    refused: bool = False  # A hook, or the tool's `when`, refused the call.
    answered: bool = False  # It has `answers`.
    # The `question` and the `text` of what the person answered, to this leg or within its sub-agent.
    answers: Body[Sequence[Json]] = ()
    rereads: bool = False  # Its text is a page of what the run already had.
    found: Body[Sequence[str]] = ()  # The tools that a search found.
    rewritten: bool = False  # A hook gave this text in the result's place.
    rewritten_by: Body[str | None] = None  # A digest of the code of the hooks that did so.
    traceback: Body[str | None] = None
    text: Body[str]
    value: Body[Json | None] = None  # A step's, whole and typed. It may hold secrets, so no view shows it.
    call: Body[str | None] = None
    edited: Body[Json | None] = None  # A person's edit, which a copy has without its approval.
    changes: Body[Sequence[Any]] = ()
    outputs: Body[Sequence[Json]] = ()  # The files that it hands to the person, each an `OutputFile`.
    about_outputs: Body[str] = ""  # What the model is told of those files.
    effects: Body[Sequence[Json]] = ()  # This and the next come up from a sub-agent.
    risky_calls: Annotated[Body[Json], StoredAs("caution")] = field(default_factory=dict)


@_kind("answer.rejected", has_text=True)
class AnswerRejected(BaseEntry):
    uncited: bool = False
    problem: Body[str]


@_kind("guard.flagged")
class GuardFlagged(BaseEntry):
    pass


@_kind("write_back.applied")
class WriteBackApplied(BaseEntry):
    """This and the next two are written after the run's end, by its jobs."""

    added: list[str]
    dropped: list[str]
    replaced: list[str]
    profile: list[str]
    episode: str | None
    skipped: str | None
    error: Body[str | None] = None


@_kind("write_back.failed")
class WriteBackFailed(BaseEntry):
    error: Body[str | None] = None


@_kind("thread.summarised")
class ThreadSummarised(BaseEntry):
    first_turn: int  # The first that it does not cover.
    since: float
    sources: Sequence[str] = ()  # Of the untrusted text in the turns that it covers.
    withheld: int = 0  # The sum of the extents to which those turns were withheld from it.
    partial: bool = False  # Some of them were dropped without being summarised.
    text: Body[str | None] = None


@_kind("unknown")
class Unknown(BaseEntry):
    """Written by a newer release, during a rolling deploy."""


# A reader that matches on this and ends in `assert_never` cannot miss a kind.
Entry = (
    RunQueued | RunStarted | RunHandedOff | RunReleased | RunPaused | RunResumed | RunWaiting | RunEnded
    | TurnPacked | ContextShed | ModelRequested | ModelReplied | ModelFailed
    | SmallModelRequested | SmallModelReplied | SmallModelFailed
    | ApprovalRequested | ApprovalDecided | LegStarted | LegFinished | AnswerRejected | GuardFlagged
    | ContextCompacted | ToolsLoaded
    | StepAsked | FlowNoted | LegPaused | LegResumed | RunSteered
    | WriteBackApplied | WriteBackFailed | ThreadSummarised | Unknown
)  # fmt: skip
