"""A run's legs and passes, as its journal has left them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core.calls.messages import Call, Reply
from rondel.core.costs.bill import Bill
from rondel.core.costs.budget import Cap
from rondel.core.costs.usage import Usage
from rondel.core.entries import ApprovalRequested, Effect, Json, LegPaused, LegResumed, Outcome, StepAsked
from rondel.core.waits.approval import Decision
from rondel.core.waits.pauses import Resumed

UNUSED = Usage()


@dataclass
class Leg:
    """One call of a tool. It belongs to the run, and a model's reply or a workflow's step asks for it."""

    id: str
    call: Call
    group: Sequence[str]  # The legs that were asked for together with it, in order, itself too.
    cut_off: bool = False
    # The sources of the untrusted text that had been read when it was asked for.
    marked_by: Sequence[str] = ()
    agent: str = ""  # The agent whose model asked for it.
    step: StepAsked | None = None
    value: Json | None = None  # What a workflow's step gave, whole and typed.
    hands_to: str | None = None
    reads_untrusted: bool = False
    sources: Sequence[str] = ()  # Of the untrusted text in its result.
    effect: Effect | None = None  # Set when it starts.
    outcome: Outcome | None = None
    text: str = ""
    shown: int | None = None  # How many characters of an oversized result the model sees.
    flagged: bool = False  # Its result seems to hold orders for the model.
    answers: Sequence[Json] = ()  # This and the next two are as in `LegFinished`.
    rereads: bool = False
    found: Sequence[str] = ()
    images: Sequence[str] = ()
    gave_files: bool = False  # It handed files to the person.
    validated: str | None = None  # The fingerprint of the arguments as the tool gets them.
    decision: Decision | None = None
    approver: str | None = None  # Whose decision that is.
    requests: Sequence[ApprovalRequested] = ()  # Its requests for approval that have been decided.
    child: str | None = None  # The id of the sub-agent's run.
    child_usage: Usage = UNUSED  # As far as it has been charged to this run.
    child_bill: Bill | None = None  # The sub-agent's bill, once that has ended.
    finished_after: float = 0  # Seconds of work into the run.
    finished_seq: int = 0
    is_woken: bool = False  # A wait of its sub-agent's is over, and the sub-agent has not gone on yet.
    child_effects: Sequence[Json] = ()
    handle: str | None = field(default=None, repr=False)
    pause: LegPaused | None = None  # Its latest wait.
    resolution: LegResumed | None = None  # How that wait ended.
    is_paused: bool = False  # Its tool has not been called since, so no call of it can be under way.

    @property
    def edited(self) -> Json | None:
        return self.decision.arguments if self.decision else None

    @property
    def arguments(self) -> Json:
        """The arguments that it runs with: the model's, unless a person has edited them."""
        return self.call.parsed_or_empty() if self.edited is None else self.edited

    @property
    def resumed(self) -> Resumed | None:
        if not (self.pause and self.resolution):
            return None
        return Resumed(self.pause.state, self.resolution.status, self.resolution.answer)

    @property
    def took_effect(self) -> bool:
        """Whether it changed something, or may have."""
        return self.effect not in (None, "read") and self.outcome not in (None, "declined")

    @property
    def fingerprint(self) -> str:
        """Equal for the very same call. Calls of one tool that were cut off or unreadable count as one."""
        return self.validated or self._as_written

    @cached_property
    def result_id(self) -> str:
        """What a model reads its result again by. It holds in later turns, in a fork and in a retry."""
        assert self.outcome
        return "r" + digest(self.call.name, self.call.arguments, self.text)[:8]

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
    problem: str | None = None  # Why its answer was sent back.
    uncited: bool = False  # That was for want of a citation.

    @property
    def leg_seconds(self) -> float:
        return max(0, max((leg.finished_after for leg in self.legs), default=0) - self.replied_after)
