"""Copies of the agents that show a model the same tools, but can change nothing unless the file says so."""

import contextlib
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from pydantic_core import to_jsonable_python

from rondel.common.errors import ConfigError, ToolError
from rondel.evaluation.cases import StandIn
from rondel.evaluation.values import fits, shown
from rondel.settings.agent import AgentSettings
from rondel.settings.hooks import Hooks, UserFunction
from rondel.settings.spend import Spend
from rondel.settings.tools.sub_agent import AgentTool
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Site, Toolset
from rondel.settings.workflow import WorkflowSettings


@dataclass
class Scene:
    """One person's turn in progress."""

    user: str | None
    stand_ins: Mapping[str, Sequence[StandIn]]
    problems: list[str] = field(default_factory=list)


class Stage:
    """Makes the copies.

    `replaceable` are the tools that a stand-in can answer for, all known once the runtime is open.
    """

    def __init__(self, live: Collection[str], private: Sequence[Path]) -> None:
        self.scenes: dict[str | None, Scene] = {}  # By the runs' user.
        self.replaceable: set[str] = set()
        self.private = private
        self._live = live
        self._agents: dict[AgentSettings, AgentSettings] = {}
        self._toolsets: dict[Toolset, Toolset] = {}

    def agent(self, real: AgentSettings) -> AgentSettings:
        if real not in self._agents:
            self._agents[real] = staged = copy.copy(real)
            staged.deliver = []
            staged.spend = Spend()  # An eval has a cap of its own.
            if isinstance(staged, WorkflowSettings):
                staged.staging = self.tool
                self.replaceable.update(_steps_in_reach(staged.function))
            staged.tools = {name: self.tool(tool) for name, tool in real.tools.items()}
            staged.instruction_functions = [*map(self._code, real.instruction_functions)]
            staged.validators = [*map(self._code, real.validators)]
            staged.hook_methods = Hooks(*([*map(self._code, hooks)] for hooks in real.hook_methods))
            staged.sub_agents = [self.agent(one) for one in real.sub_agents]
            staged.toolsets = [self._toolsets.setdefault(one, _Toolset(one, self)) for one in real.toolsets]
        return self._agents[real]

    def tool(self, real: Tool[..., Any]) -> Tool[..., Any]:
        if isinstance(real, AgentTool) or real.function is _never:
            return real
        self.replaceable.add(real.name)
        staged = copy.copy(real)
        staged.function = _never
        staged.signature = cast(Any, _Signature(real, self))
        # Nobody reads one here, and it may be the very function that a stand-in replaces.
        staged.preview = None
        if callable(real.approval):
            staged.approval = self._rule(real.approval)
        staged.condition = real.condition and self._code(real.condition)
        return staged

    def _code(self, code: UserFunction) -> UserFunction:
        def told(*given: Any) -> Any:
            return code.function(*given[:-1], self._told(given[-1]))

        return code._replace(function=functools.wraps(code.function)(told)) if code.takes_ctx else code

    def _rule(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(rule)
        def asked(**given: Any) -> Any:
            return rule(**given | ({"ctx": self._told(given["ctx"])} if "ctx" in given else {}))

        return asked

    def _told(self, ctx: ToolContext) -> ToolContext:
        return replace(ctx, user=self.scenes[ctx.user].user or ctx.user)

    def call(self, real: Tool[..., Any], arguments: Mapping[str, Any], ctx: ToolContext) -> Any:
        """What is to run in the tool's place."""
        scene = self.scenes[ctx.user]
        if real.name not in scene.stand_ins and (real.effect == "read" or real.name in self._live):
            return real.signature.bind(real.function, arguments, self._told(ctx))

        async def stand_in() -> Any:
            given = to_jsonable_python(arguments, fallback=str)
            for rule in scene.stand_ins.get(real.name, ()):
                if fits(rule.when, given):
                    if rule.error is not None:
                        raise ToolError(rule.error)
                    return rule.returns
            scene.problems.append(
                f"stand_ins: none for {real.name} fits {shown(given)}."
                if real.name in scene.stand_ins
                else f"stand_ins: {real.name} is not a read tool, so it was not run. Give it a stand-in."
            )
            raise ToolError("This tool is not available.")

        return stand_in


def _steps_in_reach(function: Callable[..., Any]) -> list[str]:
    """A workflow need not declare its steps, so any tool or function that its code can name may be one."""
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return []
    named = [*function.__globals__.values(), *inspect.getclosurevars(function).nonlocals.values()]
    return [
        one.name if isinstance(one, Tool) else one.__name__
        for one in named
        if isinstance(one, Tool) or inspect.isfunction(one)
    ]


def _never(*_: object, **__: object) -> None:
    raise ConfigError("In an eval, a tool is called through its signature.")


class _Signature:
    """Checks arguments as the real tool's does, but binds them to whatever runs in its place."""

    takes_context = True  # The stage finds a call's scene by it, also where the real tool takes none.

    def __init__(self, real: Tool[..., Any], stage: Stage) -> None:
        self._real, self._stage = real, stage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real.signature, name)

    def bind(self, _: object, arguments: Mapping[str, Any], ctx: ToolContext) -> Any:
        return self._stage.call(self._real, arguments, ctx)


class _Toolset(Toolset):
    def __init__(self, real: Toolset, stage: Stage) -> None:
        self._real, self._stage = real, stage

    @property
    def secrets(self) -> list[str]:
        return self._real.secrets

    @property
    def declared(self) -> Toolset:
        return self._real

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        offered: Sequence[Tool[..., Any]] | None = None
        staged: list[Tool[..., Any]] = []

        async def catalog() -> Sequence[Tool[..., Any]]:
            nonlocal offered, staged
            if (now := await real()) is not offered:
                offered, staged = now, [self._stage.tool(tool) for tool in now]
            return staged

        async with self._real.open(site._replace(private=[*site.private, *self._stage.private])) as real:
            yield catalog
