"""Finds today's names for each line of surface.txt, by the ways that a user's program has."""

import functools
import hashlib
import inspect
import pkgutil
import typing
from pathlib import Path

import typer

import rondel
from rondel.cli.app import app
from rondel.knowledge.results import Document, Passage, Report
from rondel.memory.items import Hit, Item
from rondel.testing import ScriptedModel

MIGRATIONS = Path(rondel.__file__).parent / "store/migrations"
# Methods return these, and no public module exports them.
RESULTS = {one.__name__: one for one in (Document, Hit, Item, Passage, Report)}


def promised():
    """The kind, the subject and the names of each line."""
    for line in Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            head, _, names = line.partition(": ")
            yield *head.split(" ", 1), set(names.split())


class Surface:
    """Has a method for each kind of line, which raises if the subject itself is gone."""

    def __init__(self, runtime):
        self.openapi = runtime.asgi().openapi()
        # These have attributes that only an instance shows.
        self._instances = {
            "rondel.Agent": rondel.Agent("a"),
            "rondel.Runtime": runtime,
            "rondel.Tool": rondel.tool(name="a")(lambda: None),
            "rondel.testing.ScriptedModel": ScriptedModel([]),
        }

    def _find(self, path):
        if path.startswith("rondel.Runtime."):
            return functools.reduce(getattr, path.split(".")[2:], self._instances["rondel.Runtime"])
        return RESULTS.get(path) or pkgutil.resolve_name(path)

    def has(self, path):
        found = self._instances[path] if path in self._instances else self._find(path)
        fields = [name for base in getattr(found, "__mro__", ()) for name in inspect.get_annotations(base)]
        return {*dir(found), *fields, *getattr(found, "__all__", ())}

    def call(self, path):
        function, names = self._find(path), set()
        taken = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
        for place, one in enumerate(taken):
            if one.kind is one.VAR_KEYWORD:
                names |= {f"{key}=" for key in _unpacked_keys(function, one.annotation)}
                continue
            forms = {one.name} if one.kind is one.KEYWORD_ONLY else {one.name, f"{place}:{one.name}"}
            names |= forms if one.default is one.empty else forms | {f"{form}=" for form in forms}
        return names

    def error(self, path):
        return {base.__name__ for base in self._find(path).__mro__}

    def values(self, field):
        return set(typing.get_args(typing.get_type_hints(rondel.Run)[field]))

    def command(self, words):
        command = typer.main.get_command(app)
        for word in words.split()[1:]:
            command = command.commands[word]
        arguments = sum(one.param_type_name == "argument" for one in command.params)
        flags = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        return flags | {f"<{place + 1}>" for place in range(arguments)}

    def http(self, route):
        method, path = route.split()
        return {one["name"] for one in self.openapi["paths"][path][method.lower()].get("parameters", ())}

    def json(self, name):
        return set(self.openapi["components"]["schemas"][name]["properties"])

    def migration(self, name):
        """A released script has already run on someone's database, so an edit would never reach it."""
        return {hashlib.sha256((MIGRATIONS / name).read_text(encoding="utf-8").encode()).hexdigest()[:12]}


def _unpacked_keys(function, annotation):
    """The keys of `**options: Unpack[Options]`."""
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    return [key for options in typing.get_args(annotation) for key in options.__annotations__]
