"""Writes docs/reference.md from the code: scripts/uv run scripts/reference.py"""

import inspect
import json
import re
import textwrap
import typing
from pathlib import Path

import typer

import rondel
from rondel import builtin, channels, mcp, providers, replay, testing
from rondel.cli.app import app
from rondel.config.schema import json_schema
from rondel.knowledge.library import Library
from rondel.knowledge.results import Document, Passage, Report
from rondel.memory.items import Hit
from rondel.memory.people import Memory
from rondel.records.service import Records
from rondel.triggers.service import Triggers

PAGE = Path(__file__).parent.parent / "docs/reference.md"

OPENING = """\
<!-- scripts/reference.py writes this page from the code. -->

# Reference

This page lists the settings, Python names, commands and routes. These commands say more about each:

```sh
rondel runs fork --help               # a command's options
rondel schema > rondel.schema.json    # every setting, with its type, bounds and meaning
curl http://127.0.0.1:8000/openapi.json -H "Authorization: Bearer $KEY"    # every route's fields
```

## rondel.toml

The file holds the same settings as the Python classes, under the same names. An unknown key is an error.

- `${NAME}` in a string reads the environment, or else `.env` beside the file. `$${NAME}` stays as text.
- Paths are relative to the file. Code is named as `file.py:name` or `package.module:name`.
- `tools` also takes `mcp:NAME`, `builtin:NAME` and `agent:NAME`. `output` is a `.json` file or a class.
- The variable `RONDEL_DB` takes the place of `db`.

For completion in an editor that uses Taplo, such as VS Code with Even Better TOML, make
`#:schema ./rondel.schema.json` the file's first line. The repository has [a copy](rondel.schema.json).
Defaults are in brackets below.
"""
PYTHON = """\
## Python

The classes of settings, such as `Agent` and `Model`, take the keys that are listed above. Every error derives
from `RondelError`. Below, `=` marks an optional parameter, and those after `*` are given by keyword.
"""
COMMANDS = """\
## Commands

Commands read `./rondel.toml`, or the file given with `--config`. With neither, `run`, `chat` and `serve`
use a built-in assistant. With `--json`, which most take, standard output holds one JSON value and nothing
else. Wrong usage or settings exit with 2, and a failure of the database or the disk with 1.
"""
ROUTES = """\
## Routes

Each route is followed by its query parameters, apart from `tenant`, `limit` and `cursor`.
[The HTTP API](http.md) explains those, with keys, roles and errors.
"""
# These tables have each key's meaning here. The others are explained on their own pages.
EXPLAINED = ("agents.NAME", "models.NAME", "mcp.NAME", "builtin.shell", "server")
PAGES = {
    "builtin.files": "shell-and-files",
    "builtin.http": "http-and-browser",
    "builtin.browser": "http-and-browser",
    "builtin.reminders": "waiting",
    "builtin.ask": "waiting",
    "embedder": "knowledge",
    "otel": "charts",
    "regions": "tenants",
}
PARTS = {"memory": Memory, "knowledge": Library, "records": Records, "triggers": Triggers}


def wrapped(text, indent="  "):
    return textwrap.fill(text, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def tables_in(name, schema):
    """The tables that one top-level key stands for, by their headings."""
    if name == "builtin":
        return {f"builtin.{tool}": table for tool, table in schema["properties"].items()}
    if "properties" in schema:
        return {name: schema}
    each = schema.get("additionalProperties", {})
    return {f"{name}.NAME": each} if "properties" in each else {}


def key(name, schema):
    default = schema.get("default")
    if isinstance(default, float) and default.is_integer():
        default = int(default)
    return f"`{name}`" if default in (None, "") else f"`{name}` ({json.dumps(default)})"


def explained(keys):
    lines = [f"- {key(name, one)}: {one.get('description', 'Required.')}" for name, one in keys.items()]
    return "\n".join(map(wrapped, lines))


def settings():
    top, tables = {}, {}
    for name, schema in json_schema()["properties"].items():
        if found := tables_in(name, schema):
            tables |= found
        else:
            given = inspect.signature(rondel.Runtime).parameters.get(name)
            top[name] = schema | ({"default": given.default} if given and given.default else {})
    yield f"### Top level\n\n{explained(top)}\n"
    for heading in EXPLAINED:
        yield f"### `[{heading}]`\n\n{explained(tables.pop(heading)['properties'])}\n"
    yield "### Other tables\n"
    for heading, table in tables.items():
        name = heading.removesuffix(".NAME")
        keys = ", ".join(key(*one) for one in table["properties"].items())
        yield wrapped(f"- [`[{heading}]`]({PAGES.get(name, name)}.md): {keys}")
    yield ""


def parameters(function):
    """Their names, with `=` after the optional ones."""
    by_keyword = False
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not by_keyword:
            yield "*"
        by_keyword |= one.kind in (one.KEYWORD_ONLY, one.VAR_POSITIONAL)
        if one.kind is one.VAR_KEYWORD:
            yield from unpacked(function, one)
        elif one.kind is one.VAR_POSITIONAL:
            yield f"*{one.name}"
        elif one.name != "self":
            yield one.name + "=" * (one.default is not one.empty)


def unpacked(function, parameter):
    """The keys of `**options: Unpack[Options]`."""
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return [f"**{parameter.name}"]
    [keys] = typing.get_args(annotation)
    return [name + "=" * (name in keys.__optional_keys__) for name in keys.__annotations__]


def call(name, function):
    return wrapped(f"{name}({', '.join(parameters(function))})", "    ")


def promised(subject):
    """The names that tests/compatibility holds `subject` to. A class may have others, which are private."""
    lines = (PAGE.parent.parent / "tests/compatibility/surface.txt").read_text(encoding="utf-8")
    has = re.findall(rf"(?m)^has {re.escape(subject)}: (.*)", lines)
    called = re.findall(rf"(?m)^call {re.escape(subject)}\.(\w+):", lines)
    return sorted({*" ".join(has).split(), *called})


def methods(prefix, cls, subject):
    found = {name: getattr(cls, name, None) for name in promised(subject)}
    return [call(f"{prefix}.{name}", one) for name, one in found.items() if inspect.isroutine(one)]


def python():
    for module in (rondel, builtin, mcp, testing, replay, providers, channels):
        yield wrapped(f"- `{module.__name__}`: {code(promised_by(module))}")
    calls = [call(one.__name__, one) for one in (rondel.tool, rondel.File, rondel.Deferred, rondel.Client)]
    calls += methods("client", rondel.Client, "rondel.Client")
    calls += methods("agent", rondel.Agent, "rondel.Agent")
    calls += methods("flow", rondel.Flow, "rondel.Flow")
    calls += ["", call("Runtime", rondel.Runtime), *methods("runtime", rondel.Runtime, "rondel.Runtime")]
    for part, cls in PARTS.items():
        calls += methods(f"runtime.{part}", cls, f"rondel.Runtime.{part}")
    yield from ("\n```text", *calls, "```\n", "The fields of their results, and of a tool's context:\n")
    results = (rondel.Run, rondel.Usage, rondel.Approval, rondel.Question, rondel.Wait, rondel.Citation)
    results += (rondel.OutputFile, rondel.Reminder, rondel.ToolContext, Hit, Passage, Document, Report)
    for cls in results:
        names = promised(f"rondel.{cls.__name__}") or promised(cls.__name__)
        yield wrapped(f"- `{cls.__name__}`: {code(name for name in names if name != 'to_json')}")
    yield ""


def promised_by(module):
    return sorted(module.__all__) if module is rondel else promised(module.__name__)


def commands(group, words="rondel"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{words} {name}")
            continue
        taken = [usage(one) for one in command.params if one.opts[0] not in ("--config", "--json")]
        yield wrapped(" ".join([words, name, *taken]), "    ")


def usage(parameter):
    if parameter.param_type_name == "option":
        return "/".join([parameter.opts[0], *parameter.secondary_opts])
    return parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"


def routes():
    paths = rondel.Runtime([], db=":memory:", worker=False).asgi().openapi()["paths"]
    for path, operations in paths.items():
        for method, operation in operations.items():
            queries = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
            own = [f"{name}=" for name in queries if name not in ("tenant", "limit", "cursor")]
            yield wrapped(" ".join([f"{method.upper():<6}", path, *own]), " " * 11)


def page():
    lines = [OPENING, *settings(), PYTHON, *python()]
    lines += [COMMANDS, "```text", *commands(typer.main.get_command(app)), "```\n"]
    lines += [ROUTES, "```text", *routes(), "```\n"]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
