"""Lists the public surface. Run it to add what is new to surface.txt, from which nothing may be removed."""

import dataclasses
import hashlib
import importlib
import inspect
import typing
from pathlib import Path

import typer

import rondel
from rondel.cli.app import app
from rondel.config import file as settings_file
from rondel.core.run import Status
from rondel.knowledge.library import Library
from rondel.knowledge.results import Document, Passage, Report
from rondel.memory.items import Hit, Item
from rondel.memory.people import Memory
from rondel.records.service import Records
from rondel.service.runtime import Submission
from rondel.settings import server
from rondel.settings.tools.tool import ToolOptions
from rondel.testing import ScriptedModel
from rondel.triggers.service import Triggers

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = ("rondel", "rondel.testing", "rondel.replay", "rondel.mcp", "rondel.builtin")
# What a runtime's attributes hold, and what their methods give.
REACHED = {
    "Runtime.memory": Memory,
    "Runtime.knowledge": Library,
    "Runtime.records": Records,
    "Runtime.triggers": Triggers,
    **{f"(result) {one.__name__}": one for one in (Item, Hit, Passage, Document, Report)},
}
# Other parts of Rondel call these, and users do not.
INTERNAL = {
    *(
        "preamble_with",
        "load_output",
        "output_model",
        "wanted_by",
        "check",
        "options",
        "definition",
        "signature",
    ),
    *(
        "plus",
        "including",
        "from_json",
        "of",
        "caps",
        "allows",
        "must_approve",
        "wants",
        "user_of",
        "message",
    ),
    *("post", "open", "paths", "secrets", "warm", "start", "stop", "changed_elsewhere"),
}
UNPACKED = {"Submission": Submission, "ToolOptions": ToolOptions}


def parameters(name, function):
    yield name
    taken = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(taken):
        if one.name.startswith("_"):
            continue
        if one.kind is one.VAR_KEYWORD:
            keys = next((one for key, one in UNPACKED.items() if key in str(taken[place].annotation)), None)
            yield from (f"{name}({key}=)" for key in (keys.__annotations__ if keys else ["**"]))
        elif one.kind is one.KEYWORD_ONLY:
            yield f"{name}({one.name}{'' if one.default is one.empty else '='})"
        else:
            yield f"{name}({place}: {one.name}{'' if one.default is one.empty else '='})"


def members(name, cls):
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{one.name}" for one in dataclasses.fields(cls) if not one.name.startswith("_"))
    own = {key: one for base in cls.__mro__ if "rondel" in base.__module__ for key, one in vars(base).items()}
    for key, member in own.items():
        if inspect.isfunction(member) or isinstance(member, classmethod):
            if not key.startswith("_") and key not in INTERNAL:
                yield from parameters(f"{name}.{key}", getattr(cls, key))
        elif isinstance(member, property) and not key.startswith("_") and key not in INTERNAL:
            yield f"{name}.{key}"


def python_names():
    for module in map(importlib.import_module, MODULES):
        for key in module.__all__:
            name, found = f"{module.__name__}.{key}", getattr(module, key)
            if not inspect.isclass(found):
                yield from parameters(name, found)
            elif issubclass(found, Exception):
                yield f"{name} < {found.__base__.__name__}"
            else:
                yield from parameters(name, found)
                yield from members(name, found)
    made = {
        "rondel.Agent.name": rondel.Agent("a"),
        "rondel.Runtime.agents": rondel.Runtime([], worker=False),
        "rondel.Tool.name": rondel.tool(name="a")(lambda: None),
        "rondel.testing.ScriptedModel.requests": ScriptedModel([]),
    }
    yield from (name for name, one in made.items() if hasattr(one, name.rpartition(".")[2]))
    for name, cls in REACHED.items():
        yield from members(name, cls)


def settings():
    """The keys of its tables are the arguments of the classes."""
    yield from settings_file._TOP_KEYS
    yield from (f"server.jwt.{key}" for key in server._JWT_KEYS)
    yield from (f"builtin.{key}" for key in settings_file._BUILT_IN_TOOLS)
    yield from (
        f"eval {key}"
        for module, names in (("cases", ("_SETTINGS", "CASE_KEYS")), ("expect", ("KEYS",)))
        for name in names
        for key in getattr(importlib.import_module(f"rondel.evaluation.{module}"), name)
    )


def commands(command, name="rondel"):
    yield name
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"{name} <argument {place}>" for place, _ in enumerate(arguments, 1))
    for option in (one for one in command.params if one not in arguments):
        yield from (f"{name} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for key, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {key}")


def routes():
    schema = rondel.Runtime([], db=":memory:", worker=False).asgi().openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            given = operation.get("parameters", ())
            yield from (f"{route} {one['in']} {one['name']}" for one in given if one["in"] != "path")
    for name, shape in schema["components"]["schemas"].items():
        if not name.startswith(("Page_", "HTTPValidation", "ValidationError")):
            yield from (f"{name}.{field}" for field in shape.get("properties", ()))


def migrations():
    """A released script has already run on someone's database, so an edit would never reach it."""
    for script in (Path(rondel.__file__).parent / "store/migrations").glob("*/*.sql"):
        digest = hashlib.sha256(script.read_text(encoding="utf-8").encode()).hexdigest()[:12]
        yield f"{script.parent.name}/{script.name} {digest}"


def today():
    parts = {
        "python": python_names(),
        "setting": settings(),
        "command": commands(typer.main.get_command(app)),
        "http": routes(),
        "status": typing.get_args(Status),
        "migration": migrations(),
    }
    return {f"{kind} {name}" for kind, names in parts.items() for name in names}


def released():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    SNAPSHOT.touch()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released() | today())), encoding="utf-8")
