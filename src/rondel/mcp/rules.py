"""What the configuration says of a server's tools. The server's own annotations count for nothing."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, get_args

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.core.entries import Approver, Effect

_PER_TOOL = ("effect", "approval", "approver", "timeout", "inject", "description")
_INJECTABLE = ("user", "tenant", "idempotency_key")


class Rules:
    def __init__(self, shared: Mapping[str, Any], allow: object, tools: object) -> None:
        self.shared = _checked("", shared)
        self.allow = None
        if allow is not None:
            self.allow = [checks.text("Each of allow", name) for name in checks.listed("allow", allow)]
        self.tools = {
            name: _checked(f"tools.{name}.", checks.known_keys(f"tools.{name}", table, _PER_TOOL))
            for name, table in checks.table("tools", tools).items()
        }

    def allows(self, tool: str) -> bool:
        return self.allow is None or any(matches(tool, pattern) for pattern in self.allow)

    def options(self, tool: str) -> dict[str, Any]:
        options = self.shared | self.tools.get(tool, {})
        options.pop("inject", None)
        return {"approval": options["effect"] != "read"} | options

    def injected(self, tool: str | None = None) -> dict[str, str]:
        """The bindings of one tool, or those of the whole server."""
        return dict((self.shared if tool is None else self.tools.get(tool, {})).get("inject", {}))


def matches(tool: str, pattern: str) -> bool:
    return tool == pattern or fnmatchcase(tool, pattern)


def _checked(place: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Tools are made only once the server answers, and a wrong setting must not wait for that."""
    rule = dict(given)
    for key, value in given.items():
        match key:
            case "effect":
                checks.choice(place + key, value, get_args(Effect))
            case "approver":
                checks.choice(place + key, value, get_args(Approver))
            case "approval" if not isinstance(value, bool) and not callable(value):
                raise ConfigError(f"{place}approval must be true, false or a function.")
            case "timeout":
                rule[key] = checks.seconds(place + key, value)
            case "description":
                checks.text(place + key, value)
            case "inject":
                rule[key] = checks.table(place + key, value)
                for argument, source in rule[key].items():
                    checks.choice(f"{place}inject.{argument}", source, _INJECTABLE)
    return rule
