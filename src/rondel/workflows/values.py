"""A step's value or error as JSON that keeps its types.

Plain JSON is stored as it is. Anything else is `{"$": kind, "of": class, "is": contents}`. Reading builds
only data: it calls no constructor or validator of the user's.
"""

import base64
import contextlib
import dataclasses
import enum
import functools
import importlib
import inspect
import math
import sys
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretBytes, SecretStr, TypeAdapter

from rondel.common import jsontext, limits
from rondel.tools.plain import NoPlainForm
from rondel.workflows.readings import Chance, Moment

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_TABLES: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_BYTES: dict[str, Any] = {kind.__name__: kind for kind in (bytes, bytearray)}
_SECRETS: dict[str, Any] = {kind.__name__: kind for kind in (SecretStr, SecretBytes)}
_FACTORIES = (list, dict, set, int, float, str)
_LARGEST_PLAIN_INT = 10**100
AS_JSON = (str, int, bool, type(None))  # They need no flattening to be shown.


class Unreadable(Exception):
    """A stored value's class has gone, or has changed so that the value no longer fits it."""


class Classes:
    """Finds a stored value's classes again. Those that a tool names come first, so that local ones work."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._function = function

    @functools.cached_property
    def _named_by_the_tool(self) -> dict[str, type]:
        function = inspect.unwrap(getattr(self._function, "func", self._function))  # type: ignore[arg-type]
        found: list[Any] = [returned_by(function)]
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                found += filter(inspect.isclass, [cell.cell_contents])
        classes: dict[str, type] = {}
        for one in found:
            found += typing.get_args(one)
            if inspect.isclass(one) and one.__qualname__ not in classes:
                classes[one.__qualname__] = one
                found += _field_types(one)
        return classes

    def name_of(self, kind: type) -> str:
        name = f"{kind.__module__}:{kind.__qualname__}"
        with contextlib.suppress(Unreadable):
            if self.find(name) is kind:
                return name
        raise NoPlainForm(
            f"the class {kind.__name__} could not be found again after a restart. Name it in the tool's "
            "return type, or define it at the top level of a module"
        )

    def find(self, name: str) -> Any:
        module, _, path = name.partition(":")
        own = self._named_by_the_tool.get(path)
        # A file is imported under a made-up name in a process where another module has its name.
        if own and module in (own.__module__, _file_name(own.__module__)):
            return own
        try:
            found: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        except (ImportError, AttributeError):
            found = own  # A script's module has another name where it is imported.
        if not inspect.isclass(found):
            raise Unreadable(f"the class {path} has gone")
        return found


def _file_name(module: str) -> str | None:
    return inspect.getmodulename(getattr(sys.modules.get(module), "__file__", None) or "")


def returned_by(function: Any) -> Any:
    """Its return type, or Any if it names none that can be read."""
    try:
        return inspect.get_annotations(function, eval_str=True).get("return", Any)
    except Exception:  # An annotation is any expression, and may name what only a type checker imports.
        return Any


def _field_types(kind: type) -> Iterable[Any]:
    if issubclass(kind, BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    return inspect.get_annotations(kind).values()


def write(value: Any, name_of: Callable[[type], str], depth: int = 0) -> Any:
    """Raises NoPlainForm for what is not data."""
    kind: Any = type(value)
    if value is None or kind in (str, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is int:
        return value if abs(value) < _LARGEST_PLAIN_INT else {"$": "int", "is": hex(value)}
    if kind in (Moment, Chance):
        return write(value.plain(), name_of)
    if depth > limits.JSON_DEPTH:
        raise NoPlainForm(f"it holds itself, or is nested more than {limits.JSON_DEPTH} levels deep")
    inner = functools.partial(write, name_of=name_of, depth=depth + 1)
    if kind is list:
        return [*map(inner, value)]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: inner(one) for key, one in value.items()}
    name = kind.__name__
    if kind is _COLLECTIONS.get(name):
        items = [*map(inner, value)]
        # A set's order differs from one process to the next.
        return {"$": name, "is": sorted(items, key=jsontext.dumps) if kind in (set, frozenset) else items}
    if kind is _TABLES.get(name):
        return {"$": name, "is": [[inner(key), inner(one)] for key, one in value.items()]}
    if kind is defaultdict and value.default_factory in _FACTORIES:
        return {"$": name, "of": name_of(value.default_factory), "is": inner(dict(value))}
    if kind is _BYTES.get(name):
        return {"$": name, "is": base64.b64encode(value).decode()}
    if kind is _SECRETS.get(name):
        return {"$": name, "is": inner(value.get_secret_value())}
    if kind is float:
        return {"$": name, "is": repr(value)}
    if kind is datetime:
        return {"$": name, "is": [value.isoformat(), getattr(value.tzinfo, "key", None)]}
    if isinstance(value, enum.Enum):
        return {"$": "enum", "of": name_of(kind), "is": inner(value.value)}
    if isinstance(value, BaseModel):
        fields = {field: getattr(value, field) for field in kind.model_fields}
        parts = [fields, sorted(value.model_fields_set), value.model_extra, value.__pydantic_private__]
        return {"$": "model", "of": name_of(kind), "is": inner(parts)}
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        return {
            "$": "dataclass",
            "of": name_of(type(value)),
            "is": inner(getattr(value, "__dict__", {}) | fields),
        }
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return {
            "$": "namedtuple",
            "of": name_of(kind),
            "is": inner(dict(zip(kind._fields, value, strict=True))),
        }
    plain = _as_pydantic_writes(value)
    return {"$": "other", "of": name_of(kind), "is": plain}


@functools.lru_cache(256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Pydantic knows a path by the class that all systems share.
    return TypeAdapter(next((one for one in kind.__mro__ if one.__name__ == "Path"), kind))


def _as_pydantic_writes(value: Any) -> Any:
    """Decimals, dates, ids, paths, addresses and the like, if they come back as they were."""
    kind: Any = type(value)
    with contextlib.suppress(Exception):  # Pydantic has many ways to refuse a type.
        if not isinstance(value, Iterable) or hasattr(kind, "__get_pydantic_core_schema__"):
            plain = _adapter(kind).dump_python(value, mode="json")
            back = _adapter(kind).validate_json(jsontext.wire(plain))
            if type(back) is kind and back == value:
                return plain
    raise NoPlainForm(
        f"a {kind.__name__} cannot be stored. Use plain data, a pydantic model or a dataclass in its place"
    )


def read(stored: Any, classes: Classes) -> Any:
    """A new copy each time. Raises Unreadable."""
    if type(stored) is list:
        return [read(one, classes) for one in stored]
    if type(stored) is not dict:
        return stored
    if "$" not in stored:
        return {key: read(one, classes) for key, one in stored.items()}
    name, kind = stored["$"], classes.find(stored["of"]) if "of" in stored else None
    contents = stored["is"] if name == "other" else read(stored["is"], classes)
    try:
        return _built(name, kind, contents)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise Unreadable(f"it no longer fits the class {getattr(kind, '__name__', name)}") from error


def _built(name: str, kind: Any, contents: Any) -> Any:
    match name:
        case "int":
            return int(contents, 16)
        case "float":
            return float(contents)
        case "datetime":
            moment, zone = datetime.fromisoformat(contents[0]), contents[1]
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        case "defaultdict" if kind in _FACTORIES:
            return defaultdict(kind, contents)
        case "enum" if issubclass(kind, enum.Enum):
            return kind(contents)
        case "model":
            return _model(kind, *contents)
        case "dataclass":
            return _dataclass(kind, contents)
        case "namedtuple":
            return kind._make((kind._field_defaults | contents)[field] for field in kind._fields)
        case "other":
            return _adapter(kind).validate_json(jsontext.wire(contents))
    if name in _TABLES:
        return _TABLES[name](dict(contents))
    if name in _BYTES:
        return _BYTES[name](base64.b64decode(contents))
    return (_COLLECTIONS | _SECRETS)[name](contents)


def _model(kind: type[BaseModel], fields: dict[str, Any], given: list[str], extra: Any, private: Any) -> Any:
    """A field that was added since has its default."""
    today = {
        name: fields[name]
        if name in fields or field.is_required()
        else field.get_default(call_default_factory=True, validated_data=fields)
        for name, field in kind.model_fields.items()
    }
    made = kind.__new__(kind)
    made.__setstate__(
        {
            "__dict__": today,
            "__pydantic_fields_set__": {*given} & {*today, *(extra or ())},
            "__pydantic_extra__": extra,
            "__pydantic_private__": private,
        }
    )
    return made


def _dataclass(kind: Any, attributes: Mapping[str, Any]) -> Any:
    added = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(kind)
        if field.name not in attributes
    }
    if any(value is dataclasses.MISSING for value in added.values()):
        raise ValueError("A new field has no default.")
    made = object.__new__(kind)
    for name, value in (added | dict(attributes)).items():
        object.__setattr__(made, name, value)
    return made


def write_error(error: BaseException, classes: Classes) -> Any:
    """Its class, or the nearest base that can be found again, with as much of it as is data."""

    def if_data(value: Any, convert: Callable[[Any], Any]) -> list[Any]:
        with contextlib.suppress(NoPlainForm):
            return [convert(value)]
        return []

    written = functools.partial(write, name_of=classes.name_of)
    if not isinstance(error, Exception):  # A tool that calls sys.exit has failed like any other.
        error = RuntimeError(f"The tool raised {error!r}.")
    attributes = {name: found[0] for name, one in vars(error).items() if (found := if_data(one, written))}
    # An OSError keeps its file's name beside its arguments.
    given = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    for name in (name for kind in kinds for name in if_data(kind, classes.name_of)):
        for arguments in (*if_data(list(given), written), [str(error)]):
            stored = {"of": name, "arguments": arguments, "attributes": attributes}
            with contextlib.suppress(Exception):  # The class's own code may need what was left out.
                if str(read_error(stored, classes)) == str(error):
                    return stored
    return {"of": "builtins:Exception", "arguments": [type(error).__name__], "attributes": {}}


def read_error(stored: Any, classes: Classes) -> Exception:
    kind, arguments = classes.find(stored["of"]), read(stored["arguments"], classes)
    if not issubclass(kind, Exception):
        raise Unreadable(f"{kind.__name__} is no longer an exception")
    error: Exception = kind.__new__(kind, *arguments)
    next(one for one in kind.__mro__ if one.__module__ == "builtins").__init__(error, *arguments)
    vars(error).update({name: read(one, classes) for name, one in stored["attributes"].items()})
    return error
