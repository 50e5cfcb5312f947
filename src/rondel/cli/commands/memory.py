"""`rondel memory` and `rondel profile`."""

import asyncio
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondel.cli.options import AsJson, ConfigPath, Tenant, read_config, reader, writer
from rondel.cli.terminal import Terminal, command, counted, one_line
from rondel.common.errors import ConfigError

if TYPE_CHECKING:
    from rondel.embedding.vectors import Progress
    from rondel.memory.items import Item

app = typer.Typer(help="See and change what is remembered about a person.", no_args_is_help=True)
profile_app = typer.Typer(help="See and set a person's profile card.", no_args_is_help=True)

Whose = Annotated[str, typer.Option("--user", help="The person's id.")]

_PROGRESS_SECONDS = 3


@app.command("list")
def list_items(
    context: typer.Context,
    user: Whose,
    tenant: Tenant = None,
    kind: Annotated[str | None, typer.Option(metavar="fact|episode", help="Only this kind.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Also what has been replaced.")] = False,
    limit: Annotated[int | None, typer.Option(help="How many at most.")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List a person's facts and episodes, newest first."""
    which: dict[str, Any] = {"kind": kind, "history": history, "limit": limit}

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            items = await runtime.memory.list(user=user, tenant=tenant, **which)
        return _show(terminal, items, "Nothing is remembered about this person.")

    command(work, as_json)


@app.command()
def search(
    context: typer.Context,
    query: Annotated[str, typer.Argument(help="A question, or some words.")],
    user: Whose,
    tenant: Tenant = None,
    k: Annotated[int, typer.Option("--limit", "-k", min=1, help="How many at most.")] = 5,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show the memories that match best."""

    async def work(terminal: Terminal) -> int:
        async with writer(read_config(context, config)) as runtime:
            hits = await runtime.memory.search(
                query, user=user, tenant=tenant, k=k, progress=_progress(terminal)
            )
        return _show(terminal, hits, "Nothing was found.")

    command(work, as_json)


@app.command()
def add(
    context: typer.Context,
    text: Annotated[str, typer.Argument(help="The fact, as a sentence.")],
    user: Whose,
    tenant: Tenant = None,
    at: Annotated[str | None, typer.Option(help="When it was said, in ISO 8601.", show_default="now")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Remember a fact about a person, and print its id."""

    async def work(terminal: Terminal) -> int:
        async with writer(read_config(context, config)) as runtime:
            [id] = await runtime.memory.add([{"text": text, "at": at}], user=user, tenant=tenant)
        if as_json:
            terminal.json({"id": id})
        else:
            terminal.print(id)
        return 0

    command(work, as_json)


@app.command("import")
def import_items(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="JSON, JSON Lines or CSV: text, and id, at, speaker, thread.")],
    user: Whose,
    tenant: Tenant = None,
    date_order: Annotated[
        str | None, typer.Option(metavar="dmy|mdy", help="How to read a date such as 03/04/2026.")
    ] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Store all of a file's memories, or none."""

    async def work(terminal: Terminal) -> int:
        from rondel.memory import importing

        settings = read_config(context, config)
        items, notes = await asyncio.to_thread(importing.read, file, date_order=date_order)
        async with writer(settings) as runtime:
            ids = await runtime.memory.add(items, user=user, tenant=tenant, progress=_progress(terminal))
        for note in notes:
            terminal.note((note, "yellow"))
        if as_json:
            terminal.json({"imported": len(ids), "ids": ids})
        else:
            terminal.print(f"Imported {counted(len(ids), 'memory', 'memories')}.")
        return 0

    command(work, as_json)


@app.command()
def forget(
    context: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID")],
    user: Whose,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Delete a fact with its history and its episodes, or an episode with its facts."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            gone = await runtime.memory.forget(id, user=user, tenant=tenant)
        if as_json:
            terminal.json({"forgotten": [item.id for item in gone]})
            return 0
        terminal.note("Forgotten:")
        return _show(terminal, gone, "")

    command(work, as_json)


@app.command()
def export(
    context: typer.Context,
    user: Whose,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Print a person's profile and all their memories, history too, as JSON."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            everything = await runtime.memory.export(user=user, tenant=tenant)
        terminal.print(json.dumps(everything, indent=2))
        return 0

    command(work, as_json)


@profile_app.command("show")
def show_profile(
    context: typer.Context,
    user: Whose,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show the card that each of the person's turns is given."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            return _show_card(terminal, await runtime.memory.profile(user=user, tenant=tenant))

    command(work, as_json)


@profile_app.command("set")
def set_profile(
    context: typer.Context,
    pairs: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="KEY= removes a key.")],
    user: Whose,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Set keys on the card. No conversation will change them."""

    async def work(terminal: Terminal) -> int:
        values = {}
        for pair in pairs:
            key, equals, value = pair.partition("=")
            if not equals:
                raise ConfigError(f"{pair!r} is not KEY=VALUE. Quote a value with spaces: city='New York'.")
            values[key.strip()] = value.strip() or None
        async with writer(read_config(context, config)) as runtime:
            return _show_card(terminal, await runtime.memory.set_profile(values, user=user, tenant=tenant))

    command(work, as_json)


def _show(terminal: Terminal, items: Sequence["Item"], if_none: str) -> int:
    if terminal.as_json:
        terminal.json([item.to_json() for item in items])
        return 0
    if not items:
        terminal.note(if_none)
    for item in items:
        score = "" if (value := getattr(item, "score", None)) is None else f"{value:5.2f}  "
        terminal.print(
            (f"{score}{one_line(item.id, 1000)}  {item.at.date()}  {item.kind:7}  ", "dim"),
            one_line(f"{item.speaker}: {item.text}" if item.speaker else item.text, 300),
            ("" if item.current else "  (replaced)", "yellow"),
        )
    return 0


def _show_card(terminal: Terminal, profile: dict[str, str]) -> int:
    if terminal.as_json:
        terminal.json(profile)
        return 0
    if not profile:
        terminal.note("This person's profile is empty.")
    for key, value in profile.items():
        terminal.print((one_line(key, 100), "bold"), f" = {one_line(value, 1000)}")
    return 0


def _progress(terminal: Terminal) -> "Progress":
    """Says nothing of quick work."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def show(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            terminal.note((f"Embedded {done:,} of {total:,} memories.", "dim"))

    return show
