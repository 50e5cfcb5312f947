"""How a tool has its run wait: for a person's answer, for a sign-in, or for a result from elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from rondel.common import checks, limits
from rondel.common.clock import iso
from rondel.common.ids import new_id
from rondel.core.entries import AfterPause, Json, PauseKind, PauseStatus
from rondel.core.files import File

LongWait = Annotated[float, checks.duration(most=limits.LONGEST_WAIT)]
_check_seconds = checks.checker(LongWait)


@dataclass(frozen=True)
class Deferred:
    """Return it from a tool whose result comes later, through `runtime.resolve(ctx.handle, result)`."""

    seconds: float | None = None  # How long to wait. By default, the agent's `approval_seconds`.
    text: str = ""  # What is waited for, in words that the person may read.

    def __post_init__(self) -> None:
        checks.text("The text of a Deferred", self.text)
        if self.seconds is not None:
            object.__setattr__(self, "seconds", _check_seconds("The seconds of a Deferred", self.seconds))


@dataclass(eq=False)
class Pause(Exception):
    """A tool raises this, and its leg stays open until the wait is resolved."""

    kind: PauseKind
    text: str
    then: AfterPause = "result"
    choices: Sequence[str] = ()
    schema: Json | None = None  # Of a form, whose fields are flat.
    for_staff: bool = False
    url: str | None = None  # Where the person is to go.
    state: Any = None  # JSON that the tool is given back. No model and no person sees it.
    seconds: float | None = None  # By default, as long as an approval may take.
    by_model: bool = False  # A model wrote its text and choices, so they are guarded as an answer is.
    attached: Sequence[File] = ()  # The person is given them with the leg's result.
    drops_files: bool = False  # The call had files, and then failed.
    id: str = field(default_factory=lambda: new_id("wait"))


class Resumed(NamedTuple):
    """What a tool that is called after its pause is told."""

    state: Any
    status: PauseStatus
    answer: Any


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a tool asks of the run's person. `runtime.answer(id, ...)` lets the run go on."""

    id: str
    run_id: str
    tool: str
    text: str
    choices: list[str]
    schema: Json | None  # The JSON Schema of an answer that has fields.
    url: str | None  # A page that the person is asked to visit first.
    expires_at: datetime

    def to_json(self) -> Json:
        return vars(self) | {"expires_at": iso(self.expires_at)}


@dataclass(frozen=True, kw_only=True)
class Wait:
    """One thing that a run waits for."""

    id: str
    kind: Literal["approval"] | PauseKind
    tool: str
    text: str
    until: datetime
    url: str | None = None  # For a sign-in, the link that the run's person opens.

    def to_json(self) -> Json:
        return vars(self) | {"until": iso(self.until)}
