"""A workflow's legs, which its function asks for where an agent's model would."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rondel.core.entries import Json, StepKind
from rondel.core.files import File, Output
from rondel.core.history import History
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.ring.context import Context
from rondel.settings.tools.tool import Tool


class Step(NamedTuple):
    """What the function has just asked for. It asks again after a restart, so none of this is stored."""

    kind: StepKind
    name: str
    arguments: Json  # As the function gave them, and not as JSON.
    tool: Tool[..., Any] | None = None
    render: Callable[[Any, Callable[[], bool]], Output] | None = None
    files: Sequence[File] = ()  # For a sub-agent.

    def arguments_of(self, leg: Leg) -> Json:
        """A person who edits a call saw it as JSON, so only the arguments that they changed are taken so."""
        if self.kind == "run":
            return {"input": self.arguments["input"]}
        if leg.edited is None:
            return self.arguments
        seen = leg.call.parsed_or_empty()
        return {
            name: self.arguments[name] if name in seen and seen[name] == value else value
            for name, value in leg.edited.items()
        }


class WorkflowContext(Context):
    def __init__(
        self, state: RunState, history: History, files: Sequence[File], tools: Mapping[str, Tool[..., Any]]
    ) -> None:
        super().__init__(state, history)
        self.files = files  # Those that came with the input.
        self.tools = tools  # Those that a step may call by name.
        self.steps: dict[str, Step] = {}  # Those that the function waits for, by place.


def step_of(leg: Leg, context: Context) -> Step | None:
    return context.steps[leg.id] if isinstance(context, WorkflowContext) else None


def attached(state: RunState, stored: Mapping[str, File]) -> list[File]:
    """The files as they were sent, without the images that were made of a document's scanned pages."""
    documents = {label["digest"] for label in state.files if "text" in label}
    return [
        File(file.data, file.media_type, name=file.name, untrusted=bool(label.get("untrusted")))
        for label in state.files
        if (file := stored.get(label["id"])) and ("text" in label or label["digest"] not in documents)
    ]
