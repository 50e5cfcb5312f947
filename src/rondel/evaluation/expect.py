"""The checks on a turn. Each is read when the file is, and later says what is wrong, or nothing."""

import functools
import inspect
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError
from rondel.common.wording import dollars
from rondel.config import code
from rondel.core.run import FLAGS, Run
from rondel.evaluation import values
from rondel.evaluation.values import fits, shown
from rondel.guard.outgoing import without_markers
from rondel.tools.execute import Ending, Executor, Raised, Returned
from rondel.tools.results import describe_error

_STATUSES = ("done", "waiting", "stopped", "refused", "failed")
_FUNCTION_SECONDS = 120
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@dataclass(frozen=True)
class Called:
    """A call that a model wrote. `outcome` is the leg's, or "waiting"."""

    tool: str
    arguments: dict[str, Any]
    outcome: str
    result: str | None = None


class TurnResult(NamedTuple):
    run: Run
    calls: list[Called]

    @property
    def output(self) -> Any:
        return self.run.to_json()["output"]

    @property
    def text(self) -> str:
        return "" if self.output is None else jsontext.as_text(self.output)


@dataclass(frozen=True)
class Expect:
    wanted: Mapping[str, Any]

    @classmethod
    def read(cls, given: object, folder: Path) -> "Expect":
        wanted: dict[str, Any] = {"status": ["done"]}
        for key, value in checks.known_keys("expect", given, KEYS).items():
            if value == [] and key not in ("tools", "citations", "flags", "equals", "not_equals"):
                raise ConfigError(f"{key} is an empty list, which checks nothing.")
            wanted[key] = _functions(value, folder) if key == "function" else _CHECKS[key].read(key, value)
        return cls(wanted)

    @property
    def tools(self) -> set[str]:
        named = {name for key in ("tools", "not_tools") for name, _ in self.wanted.get(key, ())}
        return named | set(self.wanted.get("tool_order", ()))

    async def problems(self, seen: TurnResult, executor: Executor) -> list[str]:
        found = await executor.threads.run(functools.partial(self._built_in, seen))
        if seen.run.status not in self.wanted["status"]:
            return found  # So a function may take the output for granted.
        for name, function in self.wanted.get("function", ()):
            asked = inspect.signature(function).parameters
            call = functools.partial(
                function, seen.run, **({"calls": seen.calls} if "calls" in asked else {})
            )
            if problem := _verdict(await executor.start(call, _FUNCTION_SECONDS)):
                found.append(f"{name}: {problem}")
        return found

    def _built_in(self, seen: TurnResult) -> list[str]:
        wanted = [(key, self.wanted[key]) for key in _CHECKS if key in self.wanted]
        return [f"{key}: {problem}" for key, value in wanted for problem in _CHECKS[key].judge(value, seen)]


def _functions(value: object, folder: Path) -> list[tuple[str, Callable[..., Any]]]:
    loaded = [(name, code.load(name, folder)) for name in values.texts("function", value)]
    for name, function in loaded:
        try:
            signature = inspect.signature(function)
            signature.bind(None, **({"calls": None} if "calls" in signature.parameters else {}))
        except (TypeError, ValueError):
            raise ConfigError(f"{name} must be a function of (run), or of (run, calls).") from None
    return loaded


def _verdict(ending: Ending) -> str | None:
    if isinstance(ending, Raised):
        return describe_error(ending.error)
    if not isinstance(ending, Returned):
        return f"It took more than {ending.seconds:g} seconds."
    if ending.value is True or ending.value is None:
        return None
    if ending.value is False or isinstance(ending.value, str):
        return ending.value or "It did not hold."
    return f"It returned {type(ending.value).__name__}. Return True, False, or the reason for failing."


def _among(choices: tuple[str, ...], name: str, value: object) -> list[str]:
    for one in (names := values.texts(name, value)):
        checks.choice(name, one, choices)
    return names


def _patterns(name: str, value: object) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in values.texts(name, value)]
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"{name} is not a regular expression: {error}.") from None


def _calls(name: str, value: object) -> list[tuple[str, dict[str, Any]]]:
    """Each is a tool's name, or a name with some of its arguments."""
    calls = []
    for one in values.several(value):
        for tool, given in one.items() if isinstance(one, dict) else [(values.text(name, one), None)]:
            calls.append((tool, {} if given is None else checks.table(f"The arguments of {tool}", given)))
    return calls


def _fields(name: str, value: object) -> dict[str, Any]:
    if not (table := checks.table(name, value)):
        raise ConfigError(f"{name} is empty, which checks nothing.")
    return table


def _loose(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_STRAIGHT).casefold().split())


def _holds(seen: TurnResult, text: str) -> bool:
    """Structured output is searched by its values as they read, not by its keys or its escapes."""
    return any(_loose(text) in _loose(one) for leaf in _leaves(seen.output) for one in _readings(seen, leaf))


def _readings(seen: TurnResult, text: str) -> list[str]:
    """As it is, and without the markers of the sources that the run cited."""
    cited = {citation.marker for citation in seen.run.citations}
    return [text, without_markers(text, cited.__contains__)] if cited else [text]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _leaves(one)
    elif value is not None:
        yield jsontext.as_text(value)


def _status(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    if (run := seen.run).status not in wanted:
        why = "" if run.status == "done" else f" {run.explain()}"
        yield f"{run.status}, not {' or '.join(wanted)}.{why}"


def _whole_output(name: str, value: object) -> Any:
    return value if isinstance(value, dict | list) else values.text(name, value)


def _is_output(wanted: Any, seen: TurnResult) -> bool:
    if isinstance(seen.output, str):
        return jsontext.as_text(wanted).strip() in map(str.strip, _readings(seen, seen.text))
    return fits(_parsed(wanted), seen.output, exactly=True)


def _equals(wanted: Any, seen: TurnResult) -> Iterator[str]:
    if not _is_output(wanted, seen):
        yield f"the output is not {shown(wanted)}."


def _not_equals(unwanted: Any, seen: TurnResult) -> Iterator[str]:
    if _is_output(unwanted, seen):
        yield f"the output is {shown(unwanted)}."


def _parsed(value: Any) -> Any:
    try:
        return jsontext.parse(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _has_fields(wanted: dict[str, Any], seen: TurnResult) -> Iterator[str]:
    for key, value in wanted.items():
        if not isinstance(seen.output, dict) or key not in seen.output:
            yield f"the output has no field {key}."
        elif not fits(value, seen.output[key]):
            yield f"{key} is {shown(seen.output[key])}, not {shown(value)}."


def _contains(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    return (f"the output lacks {shown(text)}." for text in wanted if not _holds(seen, text))


def _contains_any(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    if not any(_holds(seen, text) for text in wanted):
        yield f"the output holds none of {shown(wanted)}."


def _not_contains(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    return (f"the output holds {shown(text)}." for text in wanted if _holds(seen, text))


def _matches(wanted: list[re.Pattern[str]], seen: TurnResult) -> Iterator[str]:
    return (f"nothing in the output matches {one.pattern}" for one in wanted if not one.search(seen.text))


def _spelled(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool} {shown(arguments)}" if arguments else tool


def _made(seen: TurnResult) -> str:
    calls = [
        _spelled(one.tool, one.arguments) + " (invalid)" * (one.outcome == "invalid") for one in seen.calls
    ]
    return f"The calls were: {', '.join(calls)}." if calls else "No tool was called."


def _tools(wanted: list[tuple[str, dict[str, Any]]], seen: TurnResult) -> Iterator[str]:
    if seen.calls and not wanted:
        yield f"no call was expected. {_made(seen)}"
    for tool, given in wanted:
        if not any(
            one.tool == tool and one.outcome != "invalid" and fits(given, one.arguments) for one in seen.calls
        ):
            yield f"there was no call of {_spelled(tool, given)}. {_made(seen)}"


def _not_tools(wanted: list[tuple[str, dict[str, Any]]], seen: TurnResult) -> Iterator[str]:
    for one in seen.calls:
        if any(one.tool == tool and fits(given, one.arguments) for tool, given in wanted):
            yield f"{_spelled(one.tool, one.arguments)} was called."


def _tool_order(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    rest = (one.tool for one in seen.calls if one.outcome != "invalid")
    if not all(tool in rest for tool in wanted):
        yield f"{', '.join(wanted)} were not called in that order. {_made(seen)}"


def _citations(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    cited = seen.run.citations
    had = f"It cites {', '.join(one.source or one.kind for one in cited) or 'nothing'}."
    if cited and not wanted:
        yield f"none was expected. {had}"
    for name in wanted:
        if not any(name in (one.kind, one.marker, one.id) or name in (one.source or "") for one in cited):
            yield f"the answer does not cite {name}. {had}"


def _flags(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    if seen.run.flags and not wanted:
        yield f"the run is flagged {', '.join(seen.run.flags)}."
    yield from (f"the run is not flagged {flag}." for flag in wanted if flag not in seen.run.flags)


def _not_flags(wanted: list[str], seen: TurnResult) -> Iterator[str]:
    return (f"the run is flagged {flag}." for flag in wanted if flag in seen.run.flags)


def _max_passes(most: int, seen: TurnResult) -> Iterator[str]:
    if seen.run.usage.passes > most:
        yield f"it took {seen.run.usage.passes}, which is more than {most}."


def _max_usd(most: Any, seen: TurnResult) -> Iterator[str]:
    if (usd := seen.run.usage.usd) is None:
        yield "the cost is not known, because the model has no price."
    elif usd > most:
        yield f"it cost {dollars(usd)}, which is more than {dollars(most)}."


class _Check(NamedTuple):
    read: Callable[[str, Any], Any]
    judge: Callable[[Any, TurnResult], Iterator[str]]


_CHECKS = {
    "status": _Check(functools.partial(_among, _STATUSES), _status),
    "equals": _Check(_whole_output, _equals),
    "not_equals": _Check(_whole_output, _not_equals),
    "contains": _Check(values.texts, _contains),
    "contains_any": _Check(values.texts, _contains_any),
    "not_contains": _Check(values.texts, _not_contains),
    "matches": _Check(_patterns, _matches),
    "fields": _Check(_fields, _has_fields),
    "tools": _Check(_calls, _tools),
    "not_tools": _Check(_calls, _not_tools),
    "tool_order": _Check(values.texts, _tool_order),
    "citations": _Check(values.texts, _citations),
    "flags": _Check(functools.partial(_among, FLAGS), _flags),
    "not_flags": _Check(functools.partial(_among, FLAGS), _not_flags),
    "max_passes": _Check(functools.partial(values.whole, zero=True), _max_passes),
    "max_usd": _Check(values.dollars, _max_usd),
}
KEYS = (*_CHECKS, "function")
