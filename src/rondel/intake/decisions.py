"""Checks a person's decision before it is stored."""

from collections.abc import Mapping
from typing import Any

from rondel.common import checks, jsontext, limits
from rondel.common.errors import ConfigError
from rondel.core.approval import Approval
from rondel.intake.submission import as_stored
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.signature import SchemaSignature, WrongArguments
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
