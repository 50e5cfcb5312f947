"""How a workflow's function begins and ends its run."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from rondel.common import jsontext
from rondel.common.errors import OutcomeUnknown, Refuse, RunError
from rondel.common.secrets import Secrets
from rondel.core import places
from rondel.core.journal import End
from rondel.ring.policy import Policy
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.schema import explain
from rondel.settings.values.output import type_digest
from rondel.settings.workflow import WorkflowSettings
from rondel.tools.errors import causes, for_the_model, traceback_of
from rondel.tools.execute import Raised
from rondel.workflows.flow import Flow
from rondel.workflows.function import Function, Parted

_SHARED_CAPS = ("usd", "tokens", "seconds", "spend_cap", "batch")


async def begin(function: Function, policy: Policy, agents: Mapping[str, AgentSettings]) -> End | None:
    """Calls the function, unless its input is refused."""
    workflow, state = policy.agent, function.state
    assert isinstance(workflow, WorkflowSettings)
    # A sender who lacks the code cannot tell a workflow's run from an agent's until that run has started.
    if state.was_steering:
        return End("refused", "input", error="This message was sent to steer a workflow, which has no model.")
    try:
        input = workflow.read_input(state.input or "")
    except Exception as error:  # The type's own validators may raise anything.
        if state.legs:
            raise Parted("Its input no longer fits the function's type.") from None
        return End("refused", "input", error=policy.secrets.redact(f"The input does not fit: {_why(error)}."))
    await function.start(workflow.function(Flow(function, workflow, agents, policy.secrets), input))
    return None


def end_of(function: Function, policy: Policy) -> End | None:
    """None while the function goes on."""
    workflow, _, secrets = policy
    assert isinstance(workflow, WorkflowSettings)
    if function.branches.misuse:
        return End("failed", error=function.branches.misuse)
    if isinstance(ending := function.branches.ending, Raised):
        if found := next(
            (function.errors[id(one)] for one in causes(ending.error) if id(one) in function.errors), None
        ):
            function.note(places.FAILED_AT, lambda: found[0])
        return _after_error(ending.error, secrets)
    return ending and _with_output(ending.value, workflow, secrets)


def _after_error(error: BaseException, secrets: Secrets) -> End:
    if isinstance(error, Refuse):
        return End("refused", "policy", error=secrets.redact(str(error)) or "This was refused.")
    said = secrets.redact(str(error) if isinstance(error, RunError) else for_the_model(error))
    run = error.run if isinstance(error, RunError) else None
    if run and run.status == "stopped" and run.reason in _SHARED_CAPS:
        return End("stopped", run.reason, error=said)
    flags = ("outcome_unknown",) * isinstance(error, OutcomeUnknown)
    return End("failed", "policy", error=said, flags=flags, traceback=traceback_of(error, secrets))


def _with_output(value: Any, workflow: WorkflowSettings, secrets: Secrets) -> End:
    try:
        output = workflow.dump_output(value)
    except Exception as error:  # The type's own validators may raise anything.
        why = f"What {workflow.name} returned is not of its return type, or is no data: {_why(error)}."
        return End("failed", "policy", error=secrets.redact(why))
    if isinstance(output, str) and not workflow.output_model:
        text = secrets.redact(output)
        return End("done", output=text, flags=("leak",) * (text != output))
    if secrets.redact(text := jsontext.dumps(output)) != text:
        return End(
            "failed", "policy", error=f"What {workflow.name} returned holds a secret.", flags=("leak",)
        )
    rebuilds = [type_digest(workflow.output_model), "output"] if workflow.output_model else []
    return End("done", output=output, rebuilds=rebuilds)


def _why(error: Exception) -> str:
    return (explain(error) if isinstance(error, ValidationError) else for_the_model(error)).rstrip(".")
