"""What a workflow's function is given."""

import copy
import functools
import hashlib
import itertools
import random
import secrets
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from datetime import UTC, timedelta
from typing import Annotated, Any, Generic, Literal, TypeVar, cast, overload

from rondel.common import checks, limits
from rondel.common.errors import ConfigError, OutcomeUnknown, RunError, nearest
from rondel.common.secrets import Secrets
from rondel.core import places
from rondel.core.files import File
from rondel.core.legs import Leg
from rondel.core.run import OutputT, Run
from rondel.ring.legs.steps import Step
from rondel.settings.agent import AgentSettings, require_no_own_caps
from rondel.settings.tools.sub_agent import AgentTool, SubAgent
from rondel.settings.tools.tool import Tool
from rondel.settings.workflow import WorkflowSettings, as_text
from rondel.tools.execute import Raised
from rondel.tools.plain import NoPlainForm
from rondel.trace.views import Viewer, run_of
from rondel.workflows import results, values
from rondel.workflows.branches import Branch, close_all
from rondel.workflows.function import Function
from rondel.workflows.readings import Chance, Moment
from rondel.workflows.values import Classes, Unreadable

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
T = TypeVar("T")

_check_wait = checks.checker(Annotated[float, checks.duration(zero=True, most=limits.LONGEST_WAIT)])
_IMMUTABLE = (str, int, float, bool, bytes, type(None))
_WHAT_HAPPENED = {
    "type": "object",
    "properties": {
        "happened": {"type": "boolean", "description": "Whether it took effect. If not, it is run again."},
        "result": {"type": "string", "description": "What it would have returned."},
    },
    "required": ["happened"],
}
_classes: weakref.WeakKeyDictionary[Tool[..., Any], Classes] = weakref.WeakKeyDictionary()


class DoneRun(Run[OutputT], Generic[OutputT]):
    """Tells the type checker that the run has an output."""

    output: OutputT


class Flow:
    """Whatever touches the outside goes through this, and so happens once however often the function runs."""

    def __init__(
        self,
        function: Function,
        workflow: WorkflowSettings,
        agents: Mapping[str, AgentSettings],
        secrets: Secrets,
    ) -> None:
        who = function.state.identity
        self.run_id, self.tenant, self.user, self.thread = who.id, who.tenant, who.user, who.thread
        self.context: Mapping[str, Any] = copy.deepcopy(function.state.context)
        self.files: list[File] = list(function.context.files)
        self._function, self._branches = function, function.branches
        self._workflow, self._agents, self._secrets = workflow, agents, secrets
        self._tools: dict[object, Tool[..., Any]] = {}

    @overload
    async def step(
        self, tool: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **arguments: Any
    ) -> T: ...
    @overload
    async def step(self, tool: Callable[..., T], /, *args: Any, **arguments: Any) -> T: ...
    @overload
    async def step(self, tool: str, /, *args: Any, **arguments: Any) -> Any: ...
    async def step(self, tool: Any, /, *args: Any, **arguments: Any) -> Any:
        """Calls a tool, a plain function, or one of the workflow's `tools` by name, and gives its value.

        It raises what the tool raised, ToolError if the call was denied, TimeoutError if it took too long,
        and OutcomeUnknown if it was a `write` and may or may not have taken effect.
        """
        branch, found = self._branches.current, self._tool(tool)
        classes = _classes.get(found) or _classes.setdefault(found, Classes(found.function))
        step = Step("tool", found.name, _named(found, args, arguments), found, results.renderer(classes))
        if stage := self._workflow.staging:
            step = step._replace(tool=stage(found), render=results.renderer(classes, standing_in_for=found))
        leg = await self._ask(branch, place := branch.next_place(), step)
        state = self._function.state
        for number in itertools.count(1, 2):
            asking = f"{place}?{number}"
            is_due = (
                self._workflow.on_unknown == "ask" or asking in state.legs or f"{place}?ask" in state.notes
            )
            if leg.outcome != "unknown" or not is_due:
                break
            said = await self._ask(branch, asking, _what_happened(found.name, leg))
            if said.outcome != "ok":
                why = f"{found.name}, step {place}: nobody has said whether it took effect."
                raise self._from(leg, OutcomeUnknown(why))
            if (answer := await self._value(branch, said, classes))["happened"]:
                return results.as_returned(answer.get("result"), found)
            leg = await self._ask(branch, f"{place}?{number + 1}", step)
        return await self._value(branch, leg, classes)

    async def run(
        self, agent: AgentSettings[OutputT] | str, input: object, *, files: Sequence[File] = ()
    ) -> DoneRun[OutputT]:
        """Runs an agent or a workflow under this one's budget. Raises RunError unless that ends `done`."""
        branch, found = self._branches.current, self._agent(agent)
        arguments: dict[str, Any] = {"input": as_text(input)}
        if files := checks.listed("files", files):
            if not all(isinstance(file, File) for file in files):
                raise ConfigError("files must be a list of File objects.")
            arguments["files"] = [[file.name, hashlib.sha256(file.data).hexdigest()[:32]] for file in files]
        step = Step("run", found.name, arguments, _as_tool(found.name), files=files)
        leg = await self._ask(branch, branch.next_place(), step)
        if not (leg.value and "run" in leg.value):
            await self._value(branch, leg, Classes())
            raise RunError(f"A hook replaced the answer of {found.name}, so there is no run to give.")
        viewer = Viewer(found, "admin", others=self._agents)
        run = run_of(results.child_of(leg, self._function.state), viewer)
        if run.status != "done":
            raise self._from(
                leg, RunError(f"{found.name}, step {leg.id}, gave no answer. {run.explain()}", run)
            )
        if run._misfit:
            await self._function.part(branch, leg.id, f"the output of {found.name} no longer fits its type")
        return cast(DoneRun[OutputT], run)

    async def sleep(self, seconds: float | timedelta) -> None:
        """The run waits, and holds no worker meanwhile."""
        branch = self._branches.current
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        # A moment that has passed already is no mistake.
        seconds = _check_wait("A sleep", max(0, seconds) if isinstance(seconds, int | float) else seconds)
        await self._ask(branch, branch.next_place(), Step("sleep", "sleep", {"seconds": seconds}))

    async def ask(self, text: str, *, choices: Sequence[str] = (), seconds: float | None = None) -> Any:
        """The answer of the run's person. Raises ToolError if they decline, and else TimeoutError at last."""
        branch = self._branches.current
        arguments: dict[str, Any] = {"text": checks.text("A question", text)}
        if choices:
            arguments["choices"] = checks.texts("choices", choices)
        if seconds is not None:
            arguments["seconds"] = _check_wait("seconds", checks.seconds("seconds", seconds))
        leg = await self._ask(branch, branch.next_place(), Step("ask", "ask", arguments))
        return await self._value(branch, leg, Classes())

    # The type checker is told of a tuple, as it is by asyncio.gather, so that each value has its own type.
    @overload
    async def gather(self, a: Awaitable[A], b: Awaitable[B], /) -> tuple[A, B]: ...
    @overload
    async def gather(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> tuple[A, B, C]: ...
    @overload
    async def gather(self, *branches: Awaitable[T], return_exceptions: Literal[False] = False) -> list[T]: ...
    @overload
    async def gather(self, *branches: Awaitable[T], return_exceptions: bool) -> list[T | Exception]: ...
    async def gather(self, *branches: Any, return_exceptions: bool = False) -> Any:
        """Runs steps, or coroutines that take steps, side by side, and gives their values in order.

        It waits for all of them even if one fails, and then raises the error of the first that did.
        """
        if odd := [one for one in branches if not isinstance(one, Awaitable)]:
            close_all([*branches, *(one for many in odd if isinstance(many, list | tuple) for one in many)])
            raise ConfigError(
                f"flow.gather takes steps and coroutines that are not awaited yet, not a "
                f"{type(odd[0]).__name__}. Spread a list with *."
            )
        endings = await self._branches.gather(branches)
        for error in (one.error for one in endings if isinstance(one, Raised)):
            if not (return_exceptions and isinstance(error, Exception)):
                raise error
        return [one[0] for one in endings]

    def now(self) -> Moment:
        """The time in UTC at which the function first came here."""
        branch = self._branches.current
        branch.notes += 1
        place = f"{branch.prefix}{branch.calls + 1}?now{branch.notes}"
        return Moment.fromtimestamp(self._function.note(place, time.time), UTC)

    def random(self) -> Chance:
        """From 0 up to 1, and the same each time that the function comes here."""
        branch = self._branches.current
        if branch.chance is None:
            branch.chance = random.Random(
                f"{self._function.note(places.SEED, secrets.token_hex)} {branch.prefix}"
            )
        return Chance(branch.chance.random())

    async def _ask(self, branch: Branch, place: str, step: Step) -> Leg:
        leg = await self._function.ask(branch, place, step)
        for secret in leg.value.get("secrets", ()) if leg.value else ():
            self._secrets.add(secret)
        return leg

    async def _value(self, branch: Branch, leg: Leg, classes: Classes) -> Any:
        try:
            if not (error := results.error_of(leg, classes)):
                return values.read(leg.value["is"], classes) if leg.value else leg.text
        except Unreadable as why:
            await self._function.part(branch, leg.id, f"the result of {leg.call.name} cannot be read: {why}")
        raise self._from(leg, cast(Exception, error))

    def _from(self, leg: Leg, error: Exception) -> Exception:
        """A retry needs to know which step's error ended the run."""
        self._function.errors[id(error)] = places.step_at(leg.id), error
        return error

    def _tool(self, given: object) -> Tool[..., Any]:
        if isinstance(given, str):
            named = self._function.context.tools
            if given not in named:
                raise ConfigError(f"The workflow has no tool {given!r}. {nearest(given, named)}")
            given = named[given]
        if isinstance(given, AgentTool | AgentSettings):
            raise ConfigError(f"{given.name} is an agent. Use flow.run for it.")
        if isinstance(given, Tool):
            return given
        if given not in self._tools:
            self._tools[given] = Tool(cast(Any, given))
        return self._tools[given]

    def _agent(self, given: object) -> AgentSettings:
        name = given.name if isinstance(given, AgentSettings) else checks.text("An agent's name", given)
        if name not in self._agents:
            raise ConfigError(
                f"There is no agent {name!r} here. Give it to the runtime, or list it in @workflow(agents=). "
                + nearest(name, self._agents)
            )
        require_no_own_caps(name, self._workflow.name, self._agents)
        return self._agents[name]


@functools.lru_cache(256)
def _as_tool(agent: str) -> SubAgent:
    return SubAgent(agent)


def _what_happened(tool: str, leg: Leg) -> Step:
    """The question that follows a step whose outcome is unknown."""
    text = f"The call {tool} {leg.call.arguments} was interrupted. Did it take effect?"
    return Step("ask", "ask", {"text": text, "schema": _WHAT_HAPPENED, "for_staff": True})


def _named(tool: Tool[..., Any], args: Sequence[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, since a tool that changed its argument would not do so again after a restart."""
    by_place = dict(zip(tool.signature.names, args, strict=False))
    if len(by_place) < len(args) or by_place.keys() & arguments.keys():
        raise ConfigError(f"{tool.name} takes one each of: {', '.join(tool.signature.names) or 'nothing'}.")
    given = by_place | dict(arguments)
    if all(type(value) in _IMMUTABLE for value in given.values()):
        return given
    try:
        values.write(given, str)
    except NoPlainForm as error:
        raise ConfigError(f"The arguments of {tool.name} must be data, but {error}.") from None
    return copy.deepcopy(given)
