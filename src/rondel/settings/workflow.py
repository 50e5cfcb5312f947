"""A workflow: an agent that has a function in its model's place."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, cast, get_args

import pydantic_core
from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter

from rondel.common import checks, jsontext, limits
from rondel.common.errors import ConfigError
from rondel.core.calls.messages import Preamble
from rondel.core.costs.budget import Budget
from rondel.core.run import OutputT
from rondel.settings.agent import AgentSettings
from rondel.settings.spend import Spend
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.tool import Tool

OnUnknown = Literal["raise", "ask"]

# Code ends by itself, so only the caps that were set hold. Each step has its own time-out.
_UNCAPPED = {"passes": 1_000_000, "seconds": limits.LONGEST_WAIT}


class WorkflowOptions(TypedDict, total=False):
    name: str
    description: str
    agents: Sequence[AgentSettings | str]
    tools: Sequence[Any]
    hooks: Sequence[object]
    budget: Budget | Mapping[str, Any] | None
    spend: Spend | Mapping[str, Any] | None
    deliver: Any
    on_unknown: OnUnknown
    approval_seconds: float
    max_input_chars: int
    public: bool | None


class WorkflowSettings(AgentSettings[OutputT]):
    """What a user declares of a workflow. `rondel.Workflow` adds a way to run it."""

    is_workflow = True
    # In an eval, what each step's tool is replaced with, so that nothing is changed.
    staging: Callable[[Tool[..., Any]], Tool[..., Any]] | None = None

    def __init__(self, function: Callable[..., Any], **options: Unpack[WorkflowOptions]) -> None:
        given = checks.known_keys("@workflow", options, WorkflowOptions.__annotations__)
        self.function, self.options = function, options
        name = given.pop("name", getattr(function, "__name__", ""))
        self.input_type, self._returns = _types_of(function, name)
        self.on_unknown = given.pop("on_unknown", "raise")
        checks.choice("on_unknown", self.on_unknown, get_args(OnUnknown))
        agents = checks.listed("agents", given.pop("agents", ()))
        if not all(isinstance(one, AgentSettings | str) for one in agents):
            raise ConfigError(f"Each of the agents of {name} must be an agent, a workflow or a name.")
        below = [f"agent:{one}" if isinstance(one, str) else one for one in agents]
        given["tools"] = [*checks.listed("tools", given.get("tools", ())), *below]
        given.setdefault("description", inspect.getdoc(function) or "")
        super().__init__(name, **given)
        self.budget = replace(self.budget, **_UNCAPPED | self.budget.given())
        try:
            self._input = None if self.input_type is str else TypeAdapter(self.input_type)
            self.output = _as_model(self._returns)
        except PydanticUserError as error:
            why = error.message.splitlines()[0]
            raise ConfigError(
                f"The input and output of {name} must be data that JSON can hold: {why}"
            ) from None

    def preamble_with(self, tools: Iterable[Tool[..., Any]], rule: str = "") -> Preamble:
        """A workflow has no model, so its preamble is empty."""
        return Preamble("", [], None)

    def as_tool(self) -> SubAgent:
        return SubAgent(self.name, self.description, self.input_type)

    def read_input(self, text: str) -> Any:
        """The stored input as the function's own type. Raises whatever that type's validators do."""
        return self._input.validate_json(jsontext.well_formed(text)) if self._input else text

    def dump_output(self, value: Any) -> Any:
        """As JSON. Raises if it is not of the function's return type, or is no data."""
        if model := self.output_model:
            checked = model.model_validate(value)
            return jsontext.parse(checked.model_dump_json(by_alias=True, round_trip=True))
        return value if isinstance(value, str) else jsontext.parse(pydantic_core.to_json(value).decode())

    def load_output(self, stored: Any, source: Any = None, rebuilds: Sequence[str] = ()) -> OutputT:
        loaded: Any = super().load_output(stored, source, rebuilds)
        return cast(OutputT, loaded if self.output in (None, self._returns) else loaded.root)


def as_text(input: object) -> str:
    """A workflow's input as it is stored: text as it is, and any other data as JSON."""
    try:
        return input if isinstance(input, str) else pydantic_core.to_json(input, round_trip=True).decode()
    except pydantic_core.PydanticSerializationError as error:
        raise ConfigError(f"The input must be text, plain data or a pydantic model. {error}") from None


def _types_of(function: Callable[..., Any], name: str) -> tuple[Any, Any]:
    """The types of the function's input and output."""
    if not inspect.iscoroutinefunction(function):
        raise ConfigError(f"A workflow must be an async function, and {name or function!r} is not.")
    signature = inspect.signature(function)
    try:
        _, input = signature.bind(None, None).arguments
    except (TypeError, ValueError):
        raise ConfigError(f"The workflow {name} must take two arguments: the flow, and its input.") from None
    try:
        hints = typing.get_type_hints(getattr(function, "func", function), include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f"The types of the workflow {name} cannot be read: {error}. "
            "Define or import them at the top level of the module."
        ) from None
    taken = hints.get(input, str)
    return str if taken is Any else taken, hints.get("return", Any)


def _as_model(returns: Any) -> Any:
    if returns in (Any, str, type(None)):
        return None
    return returns if inspect.isclass(returns) and issubclass(returns, BaseModel) else RootModel[returns]
