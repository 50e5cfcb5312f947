"""An agent or a workflow that can be run with one call."""

import dataclasses
import os
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Unpack, overload

from rondel.common.threads import run_blocking
from rondel.core.costs.budget import Budget
from rondel.core.files import File
from rondel.core.run import OutputT, Run
from rondel.service.runs import Input
from rondel.service.runtime import Service
from rondel.settings.agent import AgentSettings
from rondel.settings.workflow import WorkflowOptions, WorkflowSettings
from rondel.workflows.flow import Flow


class Agent(AgentSettings[OutputT]):
    """`model` may be a list, in fallback order. `output` is a pydantic model or a JSON Schema.

    Among its `tools` may be other agents, or their names as `agent:NAME`. An agent's `description` is what
    its parent's model is told of it. `public` lets callers with the role `user` reach it. Unless set, they
    may only if it is the sole agent that no other calls.

    `instructions` may hold functions of `ctx`. `handoffs` are agents, or their names, that may take the
    conversation over. `skills` are folders that hold a SKILL.md, or folders of those.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skills or any(one.has_workspace for one in self.toolsets):
            from rondel.builtin import implied

            implied.add_to(self)

    def run_sync(
        self,
        input: Input,
        *,
        user: str | None = None,
        tenant: str | None = None,
        thread: str | None = None,
        key: str | None = None,
        files: Sequence[File] = (),
        context: Mapping[str, Any] | None = None,
        budget: Budget | None = None,
        deps: Any = None,
        deps_per_call: Callable[..., Any] | None = None,
        db: str | os.PathLike[str] = ":memory:",
    ) -> Run[OutputT]:
        """Runs one message and blocks until it ends or waits. Works inside a running event loop too."""

        async def once() -> Run[OutputT]:
            async with Service(
                [self], db=db, deps=deps, deps_per_call=deps_per_call, worker="own"
            ) as service:
                return await service.run(
                    self,
                    input,
                    user=user,
                    tenant=tenant,
                    thread=thread,
                    key=key,
                    files=files,
                    context=context,
                    budget=budget,
                )

        run = run_blocking(once)
        if run.status == "waiting" and db == ":memory:":
            lost = (
                f"{run.explain()} Nobody can ever settle that wait, because with no database the run is "
                'gone. Call run_sync with db="rondel.db", and decide with `rondel approvals` or a Runtime.'
            )
            warnings.warn(f"The run was dropped. {lost}", RuntimeWarning, stacklevel=2)
            return dataclasses.replace(run, error=lost)
        return run


class Workflow(WorkflowSettings[OutputT], Agent[OutputT]):
    """What `@workflow` makes of a function. It goes wherever an agent does."""


_Function = Callable[[Flow, Any], Awaitable[OutputT]]


@overload
def workflow(function: _Function[OutputT], /, **options: Unpack[WorkflowOptions]) -> Workflow[OutputT]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[_Function[OutputT]], Workflow[OutputT]]: ...
def workflow(function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """Makes a workflow of an async function of a `Flow` and an input, which is text or a pydantic model.

    After a wait or a crash the function runs again from the top, and finished steps give the same values.
    `agents` brings those that it runs, and `tools` those that it calls by name. With `on_unknown="ask"`,
    a person is asked what became of an interrupted `write` step. The other options are as for an agent.
    """
    if function is None:
        return lambda function: workflow(function, **options)
    if isinstance(function, Workflow):
        return Workflow(function.function, **function.options | options)
    return Workflow(function, **options)
