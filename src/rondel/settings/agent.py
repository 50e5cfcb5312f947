"""An agent: a model, its instructions, its tools and its budget."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, cast

from pydantic import BaseModel

from rondel.common import checks, jsontext, limits
from rondel.common.errors import ConfigError
from rondel.core.budget import Budget
from rondel.core.messages import Preamble
from rondel.core.money import Dollars
from rondel.core.run import OutputT
from rondel.settings.delivery import targets
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.spend import Spend, as_spend
from rondel.settings.tools.schema import output_schema
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import Toolset

Models = str | Model | Sequence[str | Model]

MEMORY_TOOLS = ("recall", "forget")  # What `memory` adds.

_NAME = re.compile(r"\w[\w .-]{0,99}")


class AgentSettings(Generic[OutputT]):
    """What a user declares of an agent. `rondel.Agent` adds a way to run it."""

    def __init__(
        self,
        name: str,
        *,
        model: Models | None = None,
        instructions: str = "",
        description: str = "",
        tools: "Sequence[Callable[..., Any] | Toolset | AgentSettings | str]" = (),
        output: type[OutputT] | Mapping[str, Any] | None = None,
        budget: Budget | None = None,
        spend: Spend | Mapping[str, Dollars] | None = None,
        deliver: Sequence[Any] = (),
        small_model: Models | None = None,
        model_by_segment: Mapping[str, Models] | None = None,
        memory: bool = False,
        memory_wait: float = 1.0,
        knowledge: Sequence[Knowledge | str] = (),
        memory_slots: int = 3,
        knowledge_slots: int = 2,
        pack_tokens: int = 1500,
        max_input_chars: int = 100_000,
        output_retries: int = 1,
        max_result_chars: int = 20_000,
        approval_seconds: float = 86_400,
        public: bool | None = None,
    ) -> None:
        if not _NAME.fullmatch(checks.text("An agent's name", name)):
            raise ConfigError(f"{name!r} cannot name an agent. Use up to 100 letters, digits, _, . and -.")
        self.name = name
        self.models = as_models(model)
        self.instructions = checks.text("instructions", instructions)
        self.toolsets = [one for one in checks.listed("tools", tools) if isinstance(one, Toolset)]
        self.tools = _by_name([_as_tool(one) for one in tools if not isinstance(one, Toolset)])
        self.sub_agents = [one for one in tools if isinstance(one, AgentSettings)]
        self.description = checks.text("description", description)
        self.approval_seconds = checks.seconds("approval_seconds", approval_seconds, most=limits.LONGEST_WAIT)
        self.public = None if public is None else checks.flag("public", public)
        self.output = output
        self.budget = _budget(budget)
        self.spend = as_spend(spend)
        self.deliver = targets(deliver)
        self.small_models = as_models(small_model)
        tiers = checks.table("model_by_segment", {} if model_by_segment is None else model_by_segment)
        self.model_by_segment = {segment: as_models(models or ()) for segment, models in tiers.items()}
        self.memory = checks.flag("memory", memory)
        self.memory_wait = checks.seconds("memory_wait", memory_wait, zero=True)
        self.knowledge = as_knowledge(knowledge)
        self.memory_slots = checks.whole("memory_slots", memory_slots, least=0)
        self.knowledge_slots = checks.whole("knowledge_slots", knowledge_slots, least=0)
        self.pack_tokens = checks.whole("pack_tokens", pack_tokens, least=100)
        self.max_input_chars = checks.whole("max_input_chars", max_input_chars)
        self.output_retries = checks.whole("output_retries", output_retries, least=0)
        self.max_result_chars = checks.whole("max_result_chars", max_result_chars, least=100)
        self.preamble = self.preamble_with(self.tools.values())

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def preamble_with(self, tools: Iterable[Tool[..., Any]], rule: str = "") -> Preamble:
        schema = output_schema(self.output)
        instructions = f"{self.instructions}\n\n{rule}".lstrip() if rule else self.instructions
        if schema is not None:
            # Said in words too: not every server takes a schema, and some that do never show it to the model.
            wanted = f"Give your final answer as JSON only, matching this schema:\n{jsontext.dumps(schema)}"
            instructions = f"{instructions}\n\n{wanted}".lstrip()
        return Preamble(instructions, [tool.definition() for tool in tools], schema)

    @property
    def output_model(self) -> type[BaseModel] | None:
        return self.output if inspect.isclass(self.output) and issubclass(self.output, BaseModel) else None

    def load_output(self, stored: Any, source: Any = None) -> OutputT:
        """A committed output as the agent's type. Raises whatever the type's validators do."""
        if self.output_model is None:
            return cast(OutputT, stored)
        text = jsontext.wire(stored if source is None else source)
        return cast(OutputT, self.output_model.model_validate_json(text))


def under(agent: AgentSettings, named: Mapping[str, AgentSettings]) -> list[AgentSettings]:
    """The agent and all its sub-agents, at any depth. Those that it only names are looked up in `named`."""
    found = [agent]
    for one in found:
        below = [named.get(tool.agent) for tool in one.tools.values() if isinstance(tool, SubAgent)]
        found += [other for other in dict.fromkeys([*one.sub_agents, *below]) if other and other not in found]
    return found


def as_models(model: object) -> list[Model]:
    """Empty where none is named, which leaves the choice to the runtime."""
    if model is None:
        return []
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, str | Model) for one in models):
        raise ConfigError("model must be a name such as 'anthropic:claude-sonnet-5-5', or a list of names.")
    return [Model(one) if isinstance(one, str) else one for one in models]


def _as_tool(given: Any) -> Tool[..., Any]:
    if isinstance(given, AgentSettings):
        return SubAgent(given.name, given.description)
    if isinstance(given, str) and given.startswith("agent:"):
        return SubAgent(given.removeprefix("agent:"))
    if isinstance(given, str):
        raise ConfigError(
            f"A tool must be a function, not {given!r}. Only rondel.toml names tools by text. In Python, "
            "the built-in ones come from rondel.builtin, and MCP from rondel.mcp."
        )
    return given if isinstance(given, Tool) else Tool(given)


def _by_name(listed: list[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    for tool in listed:
        if tool.name in tools:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
        tool.check()
        tools[tool.name] = tool
    return tools


def as_knowledge(listed: object) -> list[Knowledge]:
    """A name alone stands for knowledge that something else has synced."""
    return [
        one if isinstance(one, Knowledge) else Knowledge(one) for one in checks.listed("knowledge", listed)
    ]


def _budget(budget: object) -> Budget:
    if isinstance(budget, Budget):
        return budget
    return Budget(**checks.known_keys("budget", {} if budget is None else budget, Budget.__annotations__))
