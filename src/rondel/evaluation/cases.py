"""What an eval file says, checked before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.evaluation import expect, values
from rondel.evaluation.expect import Expect
from rondel.evaluation.values import within
from rondel.intake import submission
from rondel.memory import card, items

TURN_KEYS = ("input", "expect", "stand_ins", "approvals", "context", "untrusted", "new_thread", "notes")
CASE_KEYS = ("name", "user", "profile", "memory", "turns", *TURN_KEYS)
_DEFAULTS = ("user", "profile", "memory", "expect", "stand_ins", "approvals", "context", "untrusted")
_SETTINGS = ("agent", "tenant", "usd", "repeat", "concurrency", "live", "defaults", "cases", "notes")
_MERGED = ("profile", "expect", "stand_ins", "context")
_APPROVALS = ("wait", "approve", "deny")
_NAME_CHARS = 60
_UNDER_RETURNS = "A result that is a table or a list goes under returns."

Record = tuple[str, Any]  # Where it is, and what it holds.


class StandIn(NamedTuple):
    """The answer to calls whose arguments fit `when`."""

    when: dict[str, Any]
    returns: Any
    error: str | None = None


class CaseTurn(NamedTuple):
    input: str
    expect: Expect
    stand_ins: dict[str, list[StandIn]]
    approvals: str
    context: dict[str, Any]
    new_thread: bool
    untrusted: bool  # Whether the input arrives as a webhook's does.


class Case(NamedTuple):
    name: str
    user: str | None  # What tools are told. Memory belongs to a person of the case's own.
    profile: dict[str, str]
    memory: list[dict[str, Any]]
    turns: list[CaseTurn]


@dataclass(frozen=True)
class Suite:
    name: str
    cases: list[Case]
    agent: str | None = None
    tenant: str | None = None
    usd: Decimal | None = Decimal(1)
    repeat: int = 1
    concurrency: int = 4
    live: Sequence[str] = ()

    @property
    def tools(self) -> set[str]:
        """Every tool that the file names."""
        turns = [turn for case in self.cases for turn in case.turns]
        return {*self.live, *(name for turn in turns for name in (*turn.stand_ins, *turn.expect.tools))}


def settings(given: dict[str, Any]) -> dict[str, Any]:
    """Those of a suite, from its file or from the command line."""
    readers: dict[str, Any] = {
        "agent": values.text,
        "tenant": values.text,
        "usd": lambda name, value: None if str(value).lower() == "none" else values.dollars(name, value),
        "repeat": values.whole,
        "concurrency": values.whole,
        "live": values.texts,
    }
    return {key: read(key, given[key]) for key, read in readers.items() if given.get(key) is not None}


def suite(path: Path, top: dict[str, Any], records: Sequence[Record]) -> Suite:
    with within(str(path)):
        chosen = settings(checks.known_keys("The top level", top, _SETTINGS))
        defaults = checks.known_keys("defaults", top.get("defaults", {}), _DEFAULTS)
    cases: dict[str, Case] = {}
    for place, record in records:
        with within(place):
            case = _case(_over(defaults, _known("A case", record, CASE_KEYS)), path.absolute().parent)
            if case.name in cases and record.get("name"):
                raise ConfigError(f"Two cases are named {case.name!r}. Rename one.")
        name = f"{case.name} ({len(cases) + 1})" if case.name in cases else case.name
        cases[name] = case._replace(name=name)
    if not cases:
        raise ConfigError(f"{path} holds no cases.")
    return Suite(str(path), list(cases.values()), **chosen)


def _known(what: str, given: object, keys: Sequence[str]) -> dict[str, Any]:
    if misplaced := [key for key in checks.table(what, given) if key in expect.KEYS]:
        hint = ", or under stand_ins if it gives results" if misplaced[0] == "tools" else ""
        raise ConfigError(f"{misplaced[0]} belongs under expect{hint}.")
    # An exported table gives every row every key.
    known = checks.known_keys(what, given, keys)
    return {key: value for key, value in known.items() if value not in (None, "")}


def _over(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in _MERGED if key in outer and key in inner]
    return (
        outer | inner | {key: checks.table(key, outer[key]) | checks.table(key, inner[key]) for key in both}
    )


def _case(given: dict[str, Any], folder: Path) -> Case:
    if "turns" not in given:
        turns = [_turn(given, folder)]
    elif "input" in given or not checks.listed("turns", given["turns"]):
        raise ConfigError("A case needs either an input or a list of turns.")
    else:
        turns = []
        for number, one in enumerate(given["turns"], 1):
            with within(f"turn {number}"):
                own = _known("A turn", one, TURN_KEYS) if isinstance(one, dict) else {"input": one}
                turns.append(_turn(_over(given, own), folder))
    profile = checks.table("profile", given.get("profile", {}))
    if not all(0 < len(key.strip()) <= card.KEY_CHARS for key in profile):
        raise ConfigError(f"A profile's key must be 1 to {card.KEY_CHARS} characters long.")
    return Case(
        values.text("name", given.get("name", " ".join(turns[0].input.split())[:_NAME_CHARS])),
        values.text("user", given["user"]) if "user" in given else None,
        {key: items.checked_name(key, values.text(f"profile.{key}", one)) for key, one in profile.items()},
        [_memory(one) for one in values.several(given.get("memory", []))],
        turns,
    )


def _memory(given: object) -> dict[str, Any]:
    table = given if isinstance(given, dict) else {"text": given}
    item = {key: values.text(f"A memory's {key}", value) for key, value in table.items()}
    items.given("A memory", item)
    return item


def _turn(given: dict[str, Any], folder: Path) -> CaseTurn:
    message, context = (
        values.text("input", given.get("input")),
        checks.table("context", given.get("context", {})),
    )
    submission.first_entry(message, context)
    checks.choice("approvals", approvals := given.get("approvals", "wait"), _APPROVALS)
    stand_ins = checks.table("stand_ins", given.get("stand_ins", {}))
    return CaseTurn(
        message,
        Expect.read(given.get("expect", {}), folder),
        {tool: _stand_ins(tool, rules) for tool, rules in stand_ins.items()},
        approvals,
        context,
        values.flag("new_thread", given.get("new_thread", False)),
        values.flag("untrusted", given.get("untrusted", False)),
    )


def _stand_ins(tool: str, given: object) -> list[StandIn]:
    if not isinstance(given, dict | list):
        return [StandIn({}, given)]
    if not (rules := values.several(given)) or not all(isinstance(rule, dict) for rule in rules):
        raise ConfigError(f"The stand-in for {tool} is a list, but not of rules. {_UNDER_RETURNS}")
    return [_rule(tool, rule) for rule in rules]


def _rule(tool: str, given: object) -> StandIn:
    try:
        rule = checks.known_keys(f"The stand-in for {tool}", given, ("when", "returns", "error"))
    except ConfigError as error:
        raise ConfigError(f"{error} {_UNDER_RETURNS}") from None
    if ("returns" in rule) == ("error" in rule):
        raise ConfigError(f"The stand-in for {tool} needs either returns or error.")
    failure = values.text("error", rule["error"]) if "error" in rule else None
    return StandIn(checks.table("when", rule.get("when", {})), rule.get("returns"), failure)
