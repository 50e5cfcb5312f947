"""Checks a person's decision before it is stored."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from rondel.common import checks, jsontext, limits
from rondel.common.errors import ConfigError, nearest
from rondel.core.waits.approval import Approval, Reach
from rondel.intake.submission import as_stored
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.signature import SchemaSignature, WrongArguments
from rondel.store.journals.waiting.standing import Grant
from rondel.tools.results import describe_error


def edited(
    approval: Approval, shown: Approval, arguments: Mapping[str, Any], agent: AgentSettings | None
) -> dict[str, Any] | None:
    """The arguments to run with, or None if they are the model's own.

    Without the agent's code they are held to the tool's schema, and the worker checks the rest.
    """
    given = as_stored("arguments", arguments)
    # A form sends back the values that the guard had redacted, and they stand for the real ones.
    given |= {
        name: approval.arguments[name]
        for name in approval.arguments
        if name in given and given[name] == shown.arguments.get(name)
    }
    tool = agent.tools.get(approval.tool) if agent else None
    try:
        (tool.signature if tool else SchemaSignature(approval.schema)).validate(given)
    except Exception as error:  # A validator of the user's own may raise anything.
        problem = str(error) if isinstance(error, WrongArguments) else describe_error(error)
        raise ConfigError(
            f"These arguments do not fit {approval.tool}: {problem}. Give all of them. "
            "The approval is still open."
        ) from None
    return None if jsontext.canonical(given) == jsontext.canonical(approval.arguments) else given


def reason(text: str | None) -> str | None:
    if text is not None and len(checks.text("reason", text)) > limits.REASON_CHARS:
        raise ConfigError(f"The reason is longer than {limits.REASON_CHARS:,} characters.")
    return text or None


def grant(approval: Approval, allow: Reach | None, same: Sequence[str]) -> Grant | None:
    if isinstance(same, str) or not all(isinstance(name, str) for name in same):
        raise ConfigError('same must be a list of the names of arguments, such as ["to"].')
    if allow is None:
        if same:
            raise ConfigError('same narrows a standing approval, so give allow="run" or allow="thread" too.')
        return None
    if allow not in get_args(Reach):
        raise ConfigError(f"allow must be 'run' or 'thread', not {allow!r}.")
    if approval.status == "open" and not approval.can_stand:
        raise ConfigError(
            "This call must be approved each time, because the tenant requires it or an earlier call may "
            "have taken effect. Leave allow out. The approval is still open."
        )
    known = approval.schema.get("properties", {})
    for name in same if approval.status == "open" else ():
        if name not in known:
            raise ConfigError(f"{approval.tool} has no argument {name[:100]!r}. {nearest(name[:100], known)}")
    return Grant(allow, list(dict.fromkeys(same)))
