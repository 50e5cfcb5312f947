"""An agent: a model, its instructions, its tools and its budget."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, Union, cast

from pydantic import BaseModel

from rondel.common import jsontext
from rondel.common.checks import Count, Many, Pause, Whole, at_least
from rondel.common.declare import Kept, Named, check_fields, setting, settings, table_of, written
from rondel.common.errors import ConfigError, nearest
from rondel.core.calls.messages import Preamble
from rondel.core.costs.budget import Budget
from rondel.core.run import OutputT
from rondel.core.waits.pauses import LongWait
from rondel.settings.delivery import Targets
from rondel.settings.hooks import Hooks, UserFunction
from rondel.settings.knowledge import KnowledgeList
from rondel.settings.model import Model
from rondel.settings.spend import Spend, SpendSetting
from rondel.settings.tools.schema import output_schema
from rondel.settings.tools.sub_agent import AgentTool, HandOff, SubAgent
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import Toolset
from rondel.settings.values.output import type_digest, without_validators
from rondel.settings.values.paths import Paths

MEMORY_TOOLS = ("recall", "forget")  # What `memory` adds.

_NAME = re.compile(r"\w[\w .-]{0,99}")


def as_models(model: object) -> list[Model]:
    """A model's name, a `Model` or a list of them, as a list.

    None gives an empty one, and the runtime chooses.
    """
    if model is None:
        return []
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, str | Model) for one in models):
        raise ConfigError("model must be a name such as 'anthropic:claude-sonnet-5-5', or a list of names.")
    return [Model(one) if isinstance(one, str) else one for one in models]


Models = Annotated[str | Model | Sequence[str | Model], written(str | list[str])]
_SomeModels = Annotated[Models, written(str | list[str], lambda models: as_models(models or ()))]
ModelList = Kept[list[Model], _SomeModels]
_Tiers = Kept[dict[str, list[Model]], Mapping[str, _SomeModels] | None]
_Tool = Annotated[Union[Callable[..., Any], Toolset, "AgentSettings", str], written(str)]
_Part = str | Callable[..., Any]
_Instructions = Annotated[_Part | Sequence[_Part], written(str | list[str | dict[Literal["function"], str]])]
_Validator = Annotated[Callable[..., Any], written(str)]
_Hook = Annotated[object, written(str)]
_Other = Annotated[Union["AgentSettings", str], written(str)]
_Output = Annotated[type[OutputT] | Mapping[str, Any], written(str | dict[str, Any])]
_Budget = Kept[Budget, Annotated[Budget, table_of(Budget)] | None]
_Size = Annotated[int, at_least(100)]


@settings
class AgentSettings(Named, Generic[OutputT]):
    """What a user declares of an agent. `rondel.Agent` adds a way to run it."""

    is_workflow = False

    model: Models | None = setting(None, "A model, or a list in fallback order.")
    instructions: Kept[str, _Instructions] = setting("", "The system prompt: texts, and functions of ctx.")
    description: str = setting("", "What a parent agent's model is told of it.")
    tools: Kept[dict[str, Tool[..., Any]], Many[_Tool]] = setting((), "Functions, toolsets and agents.")
    output: _Output[OutputT] | None = setting(None, "A pydantic model or a JSON Schema for the answer.")
    validate: Many[_Validator] = setting((), "Functions of an answer and ctx, which may send it back.")
    hooks: Many[_Hook] = setting((), "Objects with before_run, before_leg or after_leg.")
    handoffs: Many[_Other] = setting((), "The agents that it may hand the conversation to.")
    budget: _Budget = setting(None, "The most that one run may use.")
    spend: SpendSetting = setting(None, "Daily and monthly caps on all its runs together.")
    deliver: Targets = setting((), "Where its results and approval requests are sent.")
    small_model: Models | None = setting(None, "For the rewrite, summaries and write-back.")
    model_by_segment: _Tiers = setting(None, "A model for each segment of the profile.")
    memory: bool = setting(False, "Whether it remembers each user.")
    memory_wait: Pause = setting(0.0, "The seconds that a turn waits for earlier turns' write-backs.")
    knowledge: KnowledgeList = setting((), "The knowledge that it searches.")
    skills: Paths = setting((), "Folders that hold a SKILL.md, or folders of those.")
    memory_slots: Count = setting(3, "The most memories in the pack.")
    knowledge_slots: Count = setting(2, "The most passages in the pack.")
    pack_tokens: _Size = setting(1500, "The size of the pack.")
    max_input_chars: Whole = setting(100_000, "The longest message. With its history, ten times that.")
    output_retries: Count = setting(1, "Further passes for an answer that does not fit.")
    tool_search: bool | None = setting(None, "Whether tools are loaded by a search. By default, if too many.")
    max_result_chars: _Size = setting(20_000, "The most of one result that the model is shown.")
    approval_seconds: LongWait = setting(86_400.0, "The seconds until an approval or another wait expires.")
    busy: Literal["queue", "steer"] = setting(
        "queue", "What a message does while its thread has a running run."
    )
    public: bool | None = setting(None, "Whether callers with the role user may reach it.")

    def __post_init__(self) -> None:
        check_fields(self)
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name an agent. Use up to 100 letters, digits, _, . and -."
            )
        self.models, self.small_models = as_models(self.model), as_models(self.small_model)
        self.model_by_segment = self.model_by_segment or {}
        self.budget, self.spend = self.budget or Budget(), self.spend or Spend()
        given: Iterable[object] = self.tools
        self.toolsets = [one for one in given if isinstance(one, Toolset)]
        self.attachment_readers: list[str] = []  # Its tools that can read an attached file in a workspace.
        self.sub_agents: list[AgentSettings] = [
            one for one in (*given, *self.handoffs) if isinstance(one, AgentSettings)
        ]
        own = [_as_tool(one) for one in given if not isinstance(one, Toolset)]
        self.tools = _by_name([*own, *(_as_hand_off(self.name, one) for one in self.handoffs)])
        self.instructions, self.instruction_functions = _texts_and_functions(self.instructions)
        self.validators = [_as_validator(one) for one in self.validate]
        self.hook_methods = Hooks.of(self.hooks)
        self.preamble = self.preamble_with(self.tools.values())

    @property
    def takes_attachments(self) -> bool:
        return bool(self.attachment_readers)

    @property
    def needs_the_time(self) -> bool:
        return any(one.declared.needs_the_time for one in self.toolsets)

    @property
    def hand_offs(self) -> list[HandOff]:
        return [tool for tool in self.tools.values() if isinstance(tool, HandOff)]

    def as_tool(self) -> SubAgent:
        return SubAgent(self.name, self.description)

    def preamble_with(self, tools: Iterable[Tool[..., Any]], rule: str = "") -> Preamble:
        schema = output_schema(self.output)
        tools = list(tools)
        more = "\n\n".join(filter(None, [*(tool.instructions for tool in tools), rule]))
        instructions = f"{self.instructions}\n\n{more}".lstrip() if more else self.instructions
        if schema is not None:
            # Said in words too: not every server takes a schema, and some that do never show it to the model.
            wanted = f"Give your final answer as JSON only, matching this schema:\n{jsontext.dumps(schema)}"
            instructions = f"{instructions}\n\n{wanted}".lstrip()
        return Preamble(instructions, [tool.definition() for tool in tools], schema)

    @property
    def output_model(self) -> type[BaseModel] | None:
        return self.output if inspect.isclass(self.output) and issubclass(self.output, BaseModel) else None

    def load_output(self, stored: Any, source: Any = None, rebuilds: Sequence[str] = ()) -> OutputT:
        """A committed output as the agent's type. Raises whatever the validators of a changed type do."""
        if (model := self.output_model) is None:
            return cast(OutputT, stored)
        if rebuilds and rebuilds[0] == type_digest(model):
            text = jsontext.wire(source if rebuilds[1] == "source" else stored)
            return cast(OutputT, without_validators(model).validate_json(text))
        return cast(OutputT, model.model_validate_json(jsontext.wire(stored if source is None else source)))


def under(agent: AgentSettings, named: Mapping[str, AgentSettings]) -> list[AgentSettings]:
    """The agent and all that it can bring in, at any depth. Those that it only names are found in `named`."""
    found = [agent]
    for one in found:
        below = [named.get(tool.agent) for tool in one.tools.values() if isinstance(tool, AgentTool)]
        found += [other for other in dict.fromkeys([*one.sub_agents, *below]) if other and other not in found]
    return found


def require_no_own_caps(sub_agent: str, above: str, named: Mapping[str, AgentSettings]) -> None:
    """A sub-agent, and whatever it brings in, spends under the caps of the agent above it."""
    for one in under(named[sub_agent], named):
        if one.spend and one.name != above:
            raise ConfigError(
                f"{one.name} works as a sub-agent of {above}, which is charged for it, so its own spend cap "
                f"could not be kept. Put the cap on {above}, or give {sub_agent} a budget."
            )


def require_agent(whose: str, agent: str, agents: Collection[str]) -> None:
    """For a trigger or a channel, which `whose` names."""
    if agent not in agents:
        hint = nearest(agent, agents)
        raise ConfigError(f"{whose} is for the agent {agent!r}, which this runtime lacks. {hint}")


def _as_tool(given: Any) -> Tool[..., Any]:
    if isinstance(given, AgentSettings):
        return given.as_tool()
    if isinstance(given, str) and given.startswith("agent:"):
        return SubAgent(given.removeprefix("agent:"))
    if isinstance(given, str):
        raise ConfigError(
            f"A tool must be a function, not {given!r}. Only rondel.toml names tools by text. In Python, "
            "the built-in ones come from rondel.builtin, and MCP from rondel.mcp."
        )
    return given if isinstance(given, Tool) else Tool(given)


def _as_hand_off(own_name: str, given: object) -> HandOff:
    if isinstance(given, AgentSettings):
        given = HandOff(given.name, given.description)
    elif isinstance(given, str):
        given = HandOff(given.removeprefix("agent:"))
    if not isinstance(given, HandOff):
        raise ConfigError(f"Each of handoffs must be an agent or an agent's name, not {given!r}.")
    if given.agent == own_name:
        raise ConfigError(f"The agent {own_name} cannot hand off to itself.")
    return given


def _as_validator(given: object) -> UserFunction:
    if not callable(given):
        raise ConfigError(f"Each of validate must be a function, not {given!r}.")
    return UserFunction.checked("The validator", given, "output")


def _texts_and_functions(given: Any) -> tuple[str, list[UserFunction]]:
    """Splits instructions into their joined texts and their functions.

    The texts go first in the prompt wherever they are listed, because a provider can cache them.
    """
    parts = given if isinstance(given, list | tuple) else [given]
    for part in parts:
        if not (isinstance(part, str) or callable(part)):
            raise ConfigError(
                f"instructions must be text, a function or a list of those, not {type(part).__name__}."
            )
    return (
        "\n\n".join(part for part in parts if isinstance(part, str)),
        [UserFunction.checked("The instruction function", part) for part in parts if callable(part)],
    )


def _by_name(listed: list[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    for tool in listed:
        if tool.name in tools:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
        tool.check()
        tools[tool.name] = tool
    return tools
