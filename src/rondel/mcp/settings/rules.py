"""What the configuration says of a server's tools. The server's own annotations count for nothing."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

from rondel.common.checks import Seconds
from rondel.common.declare import check_fields, checked_as, setting, settings
from rondel.core.entries import Approver, Effect
from rondel.settings.tools.tool import Approval

Inject = Mapping[str, Annotated[str, checked_as(Literal["user", "tenant", "idempotency_key"])]]


@settings
class Rule:
    """Takes the place of the server's settings, for one tool."""

    effect: Effect = setting(None, "What the tool does.")
    approval: Approval = setting(None, "Whether a call waits for a person.")
    approver: Approver = setting(None, "Who may approve a call.")
    untrusted: bool = setting(None, "Whether its results mark a run.")
    sends: bool = setting(None, "Whether its arguments reach a place that the model chooses.")
    unattended: bool = setting(None, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(None, "The seconds that a call may take.")
    inject: Inject = setting(None, "Arguments to fill in from the run, and hide from the model.")
    description: str = setting(None, "What the model is told of the tool.")

    def __post_init__(self) -> None:
        check_fields(self, "rule.{}")


def stated(source: object) -> dict[str, Any]:
    """The settings of a rule that a `Rule`, or a whole server, has a value for."""
    return {key: value for key in Rule.__annotations__ if (value := getattr(source, key, None)) is not None}


class Rules(NamedTuple):
    shared: dict[str, Any]
    allow: Sequence[str] | None
    tools: Mapping[str, Mapping[str, Any]]

    def allows(self, tool: str) -> bool:
        return self.allow is None or any(matches(tool, pattern) for pattern in self.allow)

    def options(self, tool: str) -> dict[str, Any]:
        options = {**self.shared, **self.tools.get(tool, {})}
        options.pop("inject", None)
        return {"approval": options["effect"] != "read"} | options

    def injected(self, tool: str | None = None) -> dict[str, str]:
        """The bindings of one tool, or those of the whole server."""
        return dict((self.shared if tool is None else self.tools.get(tool, {})).get("inject", {}))


def matches(tool: str, pattern: str) -> bool:
    return tool == pattern or fnmatchcase(tool, pattern)
