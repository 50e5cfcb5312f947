"""A run and its events, as users see them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, cast

from typing_extensions import TypeVar

from rondel.common.clock import iso
from rondel.common.errors import RunError
from rondel.core.costs.bill import Bill
from rondel.core.costs.usage import Usage
from rondel.core.entries import Status
from rondel.core.feedback import Feedback
from rondel.core.files import Change
from rondel.core.outputs import OutputFile
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question, Wait

OutputT = TypeVar("OutputT", default=Any)

# docs/runs.md says what each means.
FLAGS = (
    *("injection", "identifier", "leak", "ungrounded_citation", "outcome_unknown", "tool_changed"),
    *("stale_memory", "degraded", "cut_off", "images_dropped", "context_dropped", "untrusted", "silent"),
    "files_dropped",
)
# A run's JSON leaves these out where they are empty.
_WHERE_SET = ("files", "follow_ups", "trigger", "parent", "fork", "retry_of", "partial_output", "paused")


@dataclass(frozen=True, kw_only=True)
class Citation:
    """A source that the answer used. `id` is a memory's, a passage's or a leg's, and `text` is its start."""

    marker: str  # Such as K1, for [K1] in the answer.
    kind: Literal["memory", "knowledge", "tool"]
    id: str
    source: str | None  # The file and the place in it, or the tool.
    text: str


JoinedAs = Literal["answer", "steering"]


class Joined(NamedTuple):
    """What became of a message that started no run of its own."""

    kind: JoinedAs
    message: str  # Its id. If it comes too late for the run, the turn that it becomes has this id.
    after: int  # The run's events up to this id came before it.


@dataclass(frozen=True, kw_only=True)
class Run(Generic[OutputT]):
    """One trip from a trigger to a committed outcome, as it stood when it was read."""

    id: str
    agent: str  # The one that was asked.
    answered_by: str = ""  # The one that answered, or that has the run now. It differs after a hand-off.
    tenant: str
    user: str | None
    thread: str
    created_at: datetime
    input: str | None
    status: Status
    reason: str | None
    output: OutputT | None
    # What had been streamed of the reply, if it was cancelled or ran out of time in the middle of one.
    partial_output: str | None = None
    error: str | None
    flags: list[str]
    usage: Usage  # What its budget counts.
    bill: Bill = field(default_factory=Bill)  # What providers charge for it, its write-back too.
    feedback: list[Feedback] = field(default_factory=list)  # Its user's, and then staff's.
    citations: list[Citation] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    outputs: list[OutputFile] = field(default_factory=list)  # The files that it hands back.
    approvals: list[Approval] = field(default_factory=list)  # The open ones.
    questions: list[Question] = field(default_factory=list)  # The open ones.
    waiting_for: list[Wait] = field(default_factory=list)  # Approvals, questions, sign-ins and results.
    files: list[dict[str, Any]] = field(default_factory=list)  # The id, name and media_type of each.
    # What the person has said since `input`. Each has `text`, and may have `files`, the `question` that it
    # answers, or `unread` while it is in the mailbox.
    follow_ups: list[dict[str, Any]] = field(default_factory=list)
    trigger: str | None = None  # cron:NAME, webhook:NAME, inbox or reminder, where nobody sent it.
    parent: str | None = None  # For a sub-agent's run, the run that gave it its task.
    fork: dict[str, Any] | None = None  # For a fork, the run that it is `of` and the pass that it is `at`.
    retry_of: str | None = None  # For a retry, the run that it goes on from.
    paused: bool = False  # It stays queued until an agent is resumed.
    joined: Joined | None = None  # Only from `submit` and `steer`, where the message went to this run.
    _stored_output: Any = field(default=None, repr=False, compare=False)
    _misfit: str | None = field(default=None, repr=False)  # Why the agent's type now refuses that output.

    def result(self) -> OutputT:
        """The output. Raises RunError if the run is not done, or if the agent's type now refuses it."""
        if self.status != "done" or self._misfit:
            raise RunError(f"Run {self.id} has no output. {self.explain()}")
        return cast(OutputT, self.output)

    def explain(self) -> str:
        """The status in a sentence."""
        if self.status == "stopped" and self.reason == "repeated_failure":
            return "It was stopped because the same tool call kept failing."
        if self.status == "stopped" and self.reason == "batch":
            return "It was stopped because its batch's budget left no room. Raise that, and run it again."
        if self.status == "stopped":
            cap = "a spend cap" if self.reason == "spend_cap" else f"its budget of {self.reason}"
            return f"It was stopped because {cap} left no room for an answer. {self.error or ''}".rstrip()
        if self.status == "waiting" and not self.error and self.waiting_for and not self.approvals:
            wanted = {
                "question": "an answer to a question from",
                "sign_in": "a sign-in for",
                "timer": "the end of a",
            }
            waits = (f"{wanted.get(one.kind, 'the result of')} {one.tool}" for one in self.waiting_for)
            return f"It waits for {', and '.join(dict.fromkeys(waits))}."
        if self.status == "waiting" and not self.error:
            return f"It waits for approval of {', '.join(one.tool for one in self.approvals) or 'a call'}."
        if self.paused and not self.error:
            return "Its agent is paused. It goes on when that is resumed."
        return self.error or self._misfit or f"It is {self.status}."

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "agent": self.agent,
            "answered_by": self.answered_by,
            "tenant": self.tenant,
            "user": self.user,
            "thread": self.thread,
            "created_at": iso(self.created_at),
            "input": self.input,
            "status": self.status,
            "reason": self.reason,
            "output": self._stored_output,
            "error": self.error,
            "flags": self.flags,
            "citations": [dict(vars(citation)) for citation in self.citations],
            "changes": [change._asdict() for change in self.changes],
            "outputs": [one.to_json() for one in self.outputs],
            "approvals": [approval.to_json() for approval in self.approvals],
            **{
                name: [one.to_json() for one in value]
                for name in ("questions", "waiting_for")
                if (value := getattr(self, name))
            },
            "usage": self.usage.to_json(),
            "bill": self.bill.to_json(),
            "feedback": [one.to_json() for one in self.feedback],
            **({"joined": self.joined._asdict()} if self.joined else {}),
            **{name: value for name in _WHERE_SET if (value := getattr(self, name))},
        }


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run. Ignore types that you don't know.

    `id` is the event's place in the journal. Text events are not journaled, and carry the id of the event
    before them, so `events(after=event.id)` is right after any event.
    """

    type: str
    id: int
    run_id: str
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    run: Run | None = None

    @property
    def tool(self) -> str | None:
        return self.data.get("tool")

    def to_json(self) -> dict[str, Any]:
        event = {"type": self.type, "id": self.id, "run_id": self.run_id, **self.data}
        if self.text:
            event["text"] = self.text
        if self.run is not None:
            event["run"] = self.run.to_json()
        return event
