"""The JSON that goes in and out. What comes in is checked against these; what goes out is only described."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from rondel.common import limits
from rondel.core.entries import ApprovalStatus, Approver, Outcome, Status
from rondel.core.feedback import Rater, Rating
from rondel.core.waits.approval import Reach
from rondel.settings.server import Role

T = TypeVar("T")

_ITEMS_AT_ONCE = 1_000


class _In(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Attachment(_In):
    data: str = Field(description="The bytes, in base64.")
    media_type: str = "application/octet-stream"
    name: str | None = None
    untrusted: bool = Field(
        default=True, description="False says that it is your own text. Not for `user` keys."
    )


class Answering(_In):
    wait: bool = Field(False, description="Answer when the run has ended or waits for a person.")
    stream: bool = Field(False, description="Answer with the run's events.")


class Caps(_In):
    passes: int | None = None
    tokens: int | None = None
    usd: float | str | None = None
    seconds: float | None = None


class Message(Answering):
    agent: str | None = Field(None, description="May be left out where the caller can reach only one.")
    input: str | dict[str, Any] | list[Any] = Field(description="Text. A workflow also takes JSON.")
    user: str | None = None
    files: Annotated[list[Attachment], Field(max_length=limits.FILES_PER_MESSAGE)] | None = None
    context: dict[str, Any] | None = Field(None, description="For tools. Not for `user` keys.")
    delay: float = Field(0, description="Seconds before the run may start. Not for `user` keys.")
    budget: Caps | None = Field(None, description="For this run. It can only lower the agent's.")
    model: str | None = Field(None, description="A name from the server's `models`. Not for `user` keys.")


class Steering(Answering):
    input: str
    files: Annotated[list[Attachment], Field(max_length=limits.FILES_PER_MESSAGE)] | None = None


class Submission(Message):
    thread: str | None = None


class Decision(_In):
    decision: Literal["approve", "deny"]
    arguments: dict[str, Any] | None = Field(None, description="Approve with these, in place of the model's.")
    allow: Reach | None = Field(None, description="Also approve later calls of the tool, this far.")
    same: list[str] = Field(
        [], max_length=_ITEMS_AT_ONCE, description="Arguments that those calls must repeat."
    )
    reason: str | None = Field(None, description="What the model is told of a denial.")
    user: str | None = Field(None, description="Whose consent this is. It is refused if it is another's.")


class NewMemory(_In):
    text: str
    id: str | None = None
    at: str | None = None
    speaker: str | None = None
    thread: str | None = None


class NewMemories(_In):
    items: list[NewMemory] = Field(max_length=_ITEMS_AT_ONCE)


class Correction(_In):
    text: str


class ProfileChange(_In):
    values: dict[str, str | None] = Field(max_length=100, description="Null removes a key.")


class _Out(BaseModel):
    model_config = ConfigDict(extra="allow")


class ProblemDetails(_Out):
    type: str
    title: str
    status: int
    detail: str


class Page(_Out, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Give it as `cursor` for the next page.")


class FromSource(_Out):
    argument: str
    value: str
    source: str


class Approval(_Out):
    id: str
    run_id: str
    agent: str
    tenant: str
    user: str | None
    tool: str
    arguments: dict[str, Any]
    why: str
    approver: Approver
    status: ApprovalStatus
    by: str | None
    expires_at: str
    done_before: list[dict[str, Any]] = []
    sources: list[str] = Field(description="Of the untrusted text that the model had read.")
    from_sources: list[FromSource] = Field(description="Values that came from it, and not from the person.")
    can_stand: bool = Field(description="Whether it may be approved with `allow`.")
    outcome: Outcome | None = Field(description="How the call ended, once it was approved.")


class Said(_Out):
    role: Literal["user", "assistant"]
    text: str | None = Field(description="Null once it has been erased.")
    run_id: str
    files: list[dict[str, str | None]]
    origin: str | None = Field(description="The run's trigger, or `history` if its sender gave it.")


class ApprovalContext(_Out):
    messages: list[Said] = Field(description="Oldest first.")
    has_earlier: bool
    result: str | None = Field(description="What the approved call gave. Null for the role `user`.")


class StandingApproval(_Out):
    id: str
    approval_id: str
    run_id: str
    agent: str
    tenant: str
    user: str | None
    thread: str
    tool: str
    allow: Reach
    same: dict[str, Any] = Field(description="The arguments that a call must have.")
    approver: Approver
    by: str | None
    created_at: str


class Usage(_Out):
    passes: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    usd: str | None


class Tally(_Out):
    calls: int
    unpriced: int = Field(description="Calls of models that have no price, which `usd` leaves out.")
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    usd: str


class Bill(_Out):
    reported: Tally
    unreported: Tally = Field(description="The worst case of calls that ended with no word of their usage.")


class Feedback(_Out):
    by: Rater
    rating: Rating
    comment: str | None
    at: str


class Question(_Out):
    id: str
    run_id: str
    tool: str
    text: str
    choices: list[str]
    form: dict[str, Any] | None = Field(alias="schema", description="Of an answer that has fields.")
    url: str | None
    expires_at: str


class Wait(_Out):
    id: str
    kind: Literal["approval", "question", "sign_in", "result", "timer"]
    tool: str
    text: str
    until: str
    url: str | None = Field(description="For a sign-in, the link that the run's person opens.")


class OutputFile(_Out):
    id: str = Field(description="GET /v1/runs/{id}/files/{file_id} gives its bytes.")
    name: str
    media_type: str
    size: int


class Run(_Out):
    id: str
    agent: str
    answered_by: str = Field(description="It differs from `agent` after a hand-off.")
    tenant: str
    user: str | None
    thread: str
    created_at: str
    input: str | None
    status: Status
    reason: str | None
    output: Any
    partial_output: str | None = Field(None, description="What was streamed before it was broken off.")
    error: str | None
    flags: list[str]
    citations: list[Any]
    changes: list[dict[str, str]]
    outputs: list[OutputFile]
    approvals: list[Approval]
    questions: list[Question] = []
    waiting_for: list[Wait] = []
    files: list[dict[str, str | None]] = []
    follow_ups: list[dict[str, Any]] = Field([], description="The person's steering and answers.")
    joined: dict[str, Any] | None = Field(None, description="Where a message started no run of its own.")
    fork: dict[str, Any] | None = None
    retry_of: str | None = None
    paused: bool = Field(False, description="It stays queued until an agent is resumed.")
    usage: Usage = Field(description="What its budget counts.")
    bill: Bill = Field(description="What providers charge for it, with its sub-agents and its write-back.")
    feedback: list[Feedback]


class Event(_Out):
    type: str
    id: int
    run_id: str


class Thread(_Out):
    thread: str
    agent: str
    tenant: str
    user: str | None
    title: str
    turns: int
    created_at: str
    updated_at: str
    last_run: str
    status: Status
    paused: bool = Field(description="Its last run waits for an agent to be resumed.")


class Memory(_Out):
    id: str
    kind: Literal["fact", "episode"]
    text: str
    at: str
    current: bool


class Profile(_Out):
    values: dict[str, str]
    editable: list[str] | None = Field(description="The keys that the caller may set. Null is all.")


class Passage(_Out):
    id: str
    knowledge: str
    source: str
    place: str
    text: str


class Agent(_Out):
    name: str
    description: str
    output_schema: dict[str, Any] | None
    paused: bool = Field(description="For the tenant that the caller writes to.")
    brings_in: list[str] = Field(
        description="Its sub-agents and those that it hands off to, at any depth. Only operators are told."
    )


class Me(_Out):
    role: Role
    tenant: str | None
    user: str | None
    id: str
    name: str | None
