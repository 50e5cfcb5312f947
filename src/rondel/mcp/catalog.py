"""From what a server lists to the tools that a model is offered."""

import asyncio
import functools
import hashlib
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jsonschema import SchemaError

from rondel.common import jsontext
from rondel.common.errors import ConfigError, ToolError, nearest
from rondel.core.files import Output
from rondel.guard.links import has_link
from rondel.mcp import limits
from rondel.mcp.settings.rules import Rules, matches
from rondel.mcp.transport.logs import log
from rondel.settings.tools.schema import validator
from rondel.settings.tools.signature import SchemaSignature
from rondel.settings.tools.tool import SchemaTool, ToolContext

# Takes the server's own name for the tool, the arguments, the time-out, and whether it is safe to repeat.
CallTool = Callable[[str, dict[str, Any], float, bool, ToolContext], Awaitable[Output]]

_LONGEST_NAME = 64


class ListedTool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]


class OfferedTools:
    """Makes tools of a server's listing.

    Most of its sessions list the same, and share the tools and warnings.
    """

    def __init__(self, server: str, rules: Rules, call: CallTool, *, quiet: bool) -> None:
        self._offer = functools.partial(offer, server, rules=rules, call=call)
        self._quiet = quiet
        self._recent: deque[tuple[Sequence[ListedTool], tuple[list[SchemaTool], list[str]]]] = deque(maxlen=8)
        self._logged: deque[str] = deque(maxlen=1_000)

    async def of(self, listing: Sequence[ListedTool]) -> tuple[list[SchemaTool], list[str]]:
        if made := next((made for listed, made in self._recent if listed == listing), None):
            return made
        self._recent.appendleft((listing, made := await asyncio.to_thread(self._offer, listing)))
        return made

    def report(self, problems: Sequence[str], before: Sequence[str]) -> None:
        """Logs each problem when it appears, and not again at every attempt or for every person."""
        now = [_without_stderr(problem) for problem in problems]
        for gone in {*map(_without_stderr, before)} - {*now}:
            if gone in self._logged:
                self._logged.remove(gone)
        for problem, gist in zip(problems, now, strict=True):
            if not self._quiet and gist not in self._logged:
                self._logged.append(gist)
                log.warning("%s", problem)


def _without_stderr(problem: str) -> str:
    """The part of a problem that stays the same. What a child wrote may hold a time."""
    return problem.partition("Its standard error ends")[0]


def offer(
    server: str, listing: Sequence[ListedTool], rules: Rules, call: CallTool
) -> tuple[list[SchemaTool], list[str]]:
    """The tools, and what is wrong. A tool that cannot be offered safely is left out, and the rest stay."""
    names = [one.name for one in listing]
    unknown = [name for name in rules.tools if name not in names]
    unknown += [pattern for pattern in rules.allow or () if not any(matches(name, pattern) for name in names)]
    problems = [
        f"The MCP server {server} has no tool {name!r}. {nearest(name, names)}"
        for name in dict.fromkeys(unknown)
    ]

    arguments = {name for one in listing for name in _properties_within(one.schema)}
    for name in rules.injected():
        # Most likely a typo, which would leave the real argument for the model to fill.
        if name not in arguments:
            problem = f"No tool of the MCP server {server} takes {name!r}, which inject names"
            return [], [*problems, f"{problem}, so none is offered. {nearest(name, arguments)}"]

    tools: dict[str, SchemaTool] = {}
    for one in listing:
        if rules.allows(one.name):
            try:
                tool = _tool(server, one, rules, call)
                if tools.setdefault(tool.name, tool) is not tool:
                    raise ConfigError(f"Another is already named {tool.name}.")
            except ConfigError as error:
                problems.append(
                    f"The tool {one.name[:200]!r} of the MCP server {server} is left out. {error}"
                )
    return list(tools.values()), problems


def recorded(server: str, definitions: Sequence[dict[str, Any]], rules: Rules) -> list[SchemaTool]:
    """Tools as a model was told of them, which is with their names cleaned and no injected arguments."""
    known = {name_for_model(server, name): name for name in (*rules.tools, *(rules.allow or ()))}
    tools = {}
    for told in (one for one in definitions if one["name"].startswith(f"{server}__")):
        own = known.get(told["name"], told["name"].removeprefix(f"{server}__"))
        if rules.allows(own):
            options: dict[str, Any] = {"description": told["description"]} | rules.options(own)
            tools[own] = tool = SchemaTool(
                lambda arguments, ctx: None, told["parameters"], name=told["name"], **options
            )
            tool.signature = _McpSignature(told["parameters"], [*rules.injected(), *rules.injected(own)])
            tool.fetches = None if "sends" in options else _address_in
    return list(tools.values())


def name_for_model(server: str, tool: str) -> str:
    """Depends on the two names alone, so that no name shifts when a server or a tool is added."""
    full = f"{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", full)
    if plain == full and len(full) <= _LONGEST_NAME:
        return full
    suffix = "_" + hashlib.sha256(full.encode(errors="surrogatepass")).hexdigest()[:8]
    return plain[: _LONGEST_NAME - len(suffix)] + suffix


def _tool(server: str, listed: ListedTool, rules: Rules, call: CallTool) -> SchemaTool:
    options: dict[str, Any] = {"description": listed.description} | rules.options(listed.name)
    _check(listed.schema, options["description"])
    bound = _bindings(listed, rules)
    signature = _McpSignature(_without(listed.schema, bound), [*rules.injected(), *bound])
    if bound:
        options["preview"] = lambda ctx: _preview(bound, ctx)
    function = functools.partial(
        _call, call, listed.name, signature, bound, options["timeout"], options["effect"] != "write"
    )
    tool = SchemaTool(function, signature.schema, name=name_for_model(server, listed.name), **options)
    tool.signature = signature
    tool.fetches = None if "sends" in options else _address_in
    tool.check()
    return tool


def _address_in(arguments: Mapping[str, Any]) -> str | Literal[True] | None:
    """A server may fetch any link that it is given, and send the call's other text along."""
    texts = [text.strip() for text in jsontext.texts_in(list(arguments.values())) if text.strip()]
    if not any(map(has_link, texts)):
        return None
    return texts[0] if len(texts) == 1 else True


def _preview(bound: Mapping[str, str], ctx: ToolContext) -> str:
    """Shows an approver the injected values, which the model's own arguments lack or may fake."""
    values = {name: getattr(ctx, source) for name, source in bound.items()}
    return f"Set by the run, whatever the arguments say: {jsontext.dumps(values)}"


async def _call(
    call: CallTool,
    tool: str,
    signature: "_McpSignature",
    bound: Mapping[str, str],
    timeout: float,
    may_repeat: bool,
    arguments: dict[str, Any],
    ctx: ToolContext,
) -> Output:
    sent = jsontext.parse(jsontext.wire(signature.own(arguments)).decode())
    for name, source in bound.items():
        value = getattr(ctx, source)
        if not value:
            raise ToolError(f"Not run. This tool acts for the run's {source}, and this run has no {source}.")
        # Mending an injected value could turn it into someone else's.
        if jsontext.well_formed(value) != value:
            raise ToolError(f"Not run. The name of this run's {source} is not valid Unicode.")
        sent[name] = value
    return await call(tool, sent, timeout, may_repeat, ctx)


class _McpSignature(SchemaSignature):
    checks_formats = False  # In JSON Schema a format is an annotation, and the server may take more.

    def __init__(self, schema: dict[str, Any], reserved: Sequence[str]) -> None:
        super().__init__(schema)
        self._reserved = {name.casefold() for name in reserved}

    def own(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments without the injected names, in any case, since some servers ignore case."""
        return {
            name: value
            for name, value in arguments.items()
            if name in self.names or name.casefold() not in self._reserved
        }

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return super().validate(self.own(arguments))
        except (re.error, RecursionError):
            # A pattern in JavaScript's dialect, or a reference to itself. The server checks what we cannot.
            return self.own(arguments)


def _check(schema: dict[str, Any], description: str) -> None:
    """Refuses an unsound definition, because a provider rejects a whole request for one bad tool."""
    try:
        text = jsontext.dumps(schema)
        if len(text) + len(description) > limits.DEFINITION_CHARS:
            raise ConfigError(f"Its schema and description are over {limits.DEFINITION_CHARS:,} characters.")
        jsontext.parse(text)
        validator(schema).check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        raise ConfigError(f"Its schema is not valid: {error.json_path}: {error.message[:200]}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ConfigError(f"Its schema cannot be read: {error}.") from None


def _bindings(listed: ListedTool, rules: Rules) -> dict[str, str]:
    declared, own = listed.schema.get("properties", {}), rules.injected(listed.name)
    bound = {}
    for name, source in (rules.injected() | own).items():
        if name in declared:
            bound[name] = source
        elif name in _properties_within(listed.schema):
            raise ConfigError(f"It takes {name!r} below the top of its schema, where inject cannot reach.")
        elif name in own:
            raise ConfigError(f"It does not take {name!r}, which inject names. {nearest(name, declared)}")
    return bound


def _without(schema: dict[str, Any], bound: Mapping[str, str]) -> dict[str, Any]:
    """The schema without the injected arguments. The rest stays whole, with its `$defs`."""
    properties = {name: part for name, part in schema.get("properties", {}).items() if name not in bound}
    shown = schema | {"type": "object", "properties": properties}
    if isinstance(schema.get("required"), list):
        shown["required"] = [name for name in schema["required"] if name not in bound]
    return shown


def _properties_within(schema: dict[str, Any]) -> set[str]:
    names: set[str] = set()
    nodes: list[Any] = [schema]
    while nodes:
        node = nodes.pop()
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            if isinstance(node.get("properties"), dict):
                names.update(node["properties"])
            nodes += node.values()
    return names
