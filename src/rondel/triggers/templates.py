"""The Jinja templates of a trigger: a sandbox with bounded time and output. Importing it loads Jinja."""

import contextvars
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError, nearest

CPU_SECONDS = 1.0
OUTPUT_CHARS = 1_000_000

# Left out: whatever makes far more text than it is given (center, indent, zfill), or is slow on some text.
_FILTERS = (
    *("abs", "capitalize", "count", "d", "default", "dictsort", "first", "float", "format", "int", "items"),
    *("last", "length", "list", "lower", "map", "max", "min", "reject", "rejectattr", "reverse", "select"),
    *("selectattr", "sort", "string", "sum", "title", "trim", "truncate", "unique", "upper", "urlencode"),
)
_METHODS = (
    *("get", "items", "keys", "values", "lower", "upper", "strip", "split", "splitlines", "startswith"),
    *("endswith", "removeprefix", "removesuffix", "date", "isoformat", "strftime", "timestamp", "weekday"),
)
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)
_TIMED_LOOP = "(loop)"  # No template can spell this filter's name.

_deadline = contextvars.ContextVar("deadline", default=math.inf)


class Template:
    """`identifies` is for a user or a thread, where a null must not make two people into one."""

    def __init__(
        self, setting: str, source: str, variables: Collection[str], *, identifies: bool = False
    ) -> None:
        self._setting = setting
        sandbox = _Sandbox(identifies)
        try:
            tree = sandbox.parse(checks.text(setting, source))
            _check(tree, sandbox, variables)
            for loop in list(tree.find_all(nodes.For)):
                loop.iter = nodes.Filter(loop.iter, _TIMED_LOOP, [], [], None, None, lineno=loop.lineno)
            self._template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
        except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise ConfigError(f"{setting} is not a valid template: {str(error).rstrip('.')}.") from None

    def render(self, variables: Mapping[str, Any]) -> str:
        """Blocks. The clock is this thread's own, so that a busy machine refuses nothing."""
        token = _deadline.set(time.thread_time() + CPU_SECONDS)
        parts, size = [], 0
        try:
            for part in self._template.generate(variables):
                parts.append(part)
                _check_size(size := size + len(part))
        except Exception as error:  # A payload of the wrong shape can make a filter raise anything.
            raise ConfigError(f"The template of {self._setting} failed: {str(error).rstrip('.')}.") from None
        finally:
            _deadline.reset(token)
        return "".join(parts)


def _check(tree: nodes.Template, sandbox: jinja2.Environment, variables: Collection[str]) -> None:
    """Finds now what Jinja would find only when an event took that branch."""
    for statement in tree.find_all(nodes.Stmt):
        if not isinstance(statement, _STATEMENTS) or getattr(statement, "recursive", False):
            raise ValueError(f"line {statement.lineno}: the only tags are if, for and set NAME = VALUE")
    for used in tree.find_all(nodes.Filter):
        _require("filter", used.name, sandbox.filters.keys() - {_TIMED_LOOP})
        if used.name == "format" and not isinstance(used.node, nodes.Const):
            raise ValueError('format takes a literal pattern, as in "%.2f" | format(amount)')
    for test in tree.find_all(nodes.Test):
        _require("test", test.name, sandbox.tests)
    for call in tree.find_all(nodes.Call):
        if not isinstance(call.node, nodes.Getattr):
            raise ValueError("there are no functions, only filters and methods")
        _require("method", call.node.attr, _METHODS)
    for name in sorted(meta.find_undeclared_variables(tree)):
        _require("variable", name, variables)


def _require(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(f"there is no {kind} {name!r}. {nearest(name, known)}")


class _Missing(jinja2.ChainableUndefined):
    """A field that is not there can be tested or given a default, but not printed."""

    __slots__ = ()

    def __str__(self) -> str:
        raise jinja2.UndefinedError(self._undefined_hint or f"there is no field {self._undefined_name!r}")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, identifies: bool) -> None:
        super().__init__(undefined=_Missing, finalize=_as_text_unless_null if identifies else _as_text)
        self.globals.clear()
        self.filters = {name: self.filters[name] for name in _FILTERS} | {
            "join": _join,
            "replace": _replace,
            "round": lambda number, precision=0: round(float(number), precision),
            "tojson": _as_json,
            _TIMED_LOOP: _timed,
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A payload's own "items" or "values" comes before the method of that name.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def is_safe_callable(self, obj: Any) -> bool:
        return isinstance(obj, _Missing) or getattr(obj, "__name__", None) in _METHODS

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" or not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise SecurityError("* and % take only numbers, and there is no **")
        return super().call_binop(context, operator, left, right)

    # `map` and `select` call these two for each item.
    def call_filter(self, *args: Any, **kwargs: Any) -> Any:
        _check_time()
        return super().call_filter(*args, **kwargs)

    def call_test(self, *args: Any, **kwargs: Any) -> Any:
        _check_time()
        return super().call_test(*args, **kwargs)


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise SecurityError(f"it took more than {CPU_SECONDS:g} s")


def _check_size(size: int) -> None:
    if size > OUTPUT_CHARS:
        raise SecurityError(f"it made more than {OUTPUT_CHARS:,} characters")


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _check_time()
        yield item


def _join(items: Iterable[Any], d: str = "", attribute: str | None = None) -> str:
    parts = [_as_text(item if attribute is None else item[attribute]) for item in _timed(items)]
    _check_size(sum(map(len, parts)) + len(d) * (len(parts) - 1))
    return d.join(parts)


def _replace(value: Any, old: str, new: str) -> str:
    text = _as_text(value)
    _check_size(text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _as_json(value: Any) -> str:
    return str(value) if isinstance(value, _Missing) else jsontext.dumps(value)


def _as_text(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value.isoformat()
    if isinstance(value, str | _Missing):
        return str(value)
    return "" if value is None else _as_json(list(value) if isinstance(value, Iterator) else value)


def _as_text_unless_null(value: Any) -> str:
    if value is None:
        raise ValueError("a field that it prints is null")
    return _as_text(value)
