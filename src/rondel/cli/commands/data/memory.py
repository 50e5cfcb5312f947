"""`rondel memory` and `rondel profile`."""

import asyncio
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader, writer
from rondel.cli.options import Id, Matches, Query, Yes
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.common.wording import counted
from rondel.config import Config
from rondel.service.runs import Person

if TYPE_CHECKING:
    from rondel.embedding.vectors import Progress
    from rondel.memory.items import Item

app = typer.Typer(help="See and change what is remembered about a person.", no_args_is_help=True)
profile_app = typer.Typer(help="See and set a person's profile card.", no_args_is_help=True)

_PROGRESS_SECONDS = 3


@command(app, "list")
async def list_items(
    terminal: Terminal,
    config: Config,
    person: Person,
    kind: Annotated[str | None, typer.Option(metavar="fact|episode", help="Only this kind.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Also what has been replaced.")] = False,
    limit: Annotated[int | None, typer.Option(help="How many at most.")] = None,
) -> None:
    """List a person's facts and episodes, newest first."""
    which: dict[str, Any] = {"kind": kind, "history": history, "limit": limit}
    async with reader(config) as runtime:
        items = await runtime.memory.list(**person, **which)
    _show(terminal, items, "Nothing is remembered about this person.")


@command(app)
async def search(terminal: Terminal, config: Config, person: Person, query: Query, k: Matches = 5) -> None:
    """Show the memories that match best."""
    async with writer(config) as runtime:
        hits = await runtime.memory.search(query, **person, k=k, progress=_progress(terminal))
    _show(terminal, hits, "Nothing was found.")


@command(app)
async def add(
    terminal: Terminal,
    config: Config,
    person: Person,
    text: Annotated[str, typer.Argument(help="The fact, as a sentence.")],
    at: Annotated[str | None, typer.Option(help="When it was said, in ISO 8601.", show_default="now")] = None,
) -> None:
    """Remember a fact about a person, and print its id."""
    async with writer(config) as runtime:
        [id] = await runtime.memory.add([{"text": text, "at": at}], **person)
    terminal.result({"id": id}, id)


@command(app, "import")
async def import_items(
    terminal: Terminal,
    config: Config,
    person: Person,
    file: Annotated[Path, typer.Argument(help="JSON, JSON Lines or CSV: text, and id, at, speaker, thread.")],
    date_order: Annotated[
        str | None, typer.Option(metavar="dmy|mdy", help="How to read a date such as 03/04/2026.")
    ] = None,
) -> None:
    """Store all of a file's memories, or none."""
    from rondel.memory.adding import importing

    imported = await asyncio.to_thread(importing.read, file, date_order=date_order)
    async with writer(config) as runtime:
        ids = await runtime.memory.add_imported(imported, **person, progress=_progress(terminal))
    for note in imported.notes:
        terminal.note((note, "yellow"))
    terminal.result(
        {"imported": len(ids), "ids": ids}, f"Imported {counted(len(ids), 'memory', 'memories')}."
    )


@command(app)
async def forget(
    terminal: Terminal,
    config: Config,
    person: Person,
    id: Id,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Name what would go, and keep it.")] = False,
    yes: Yes = False,
) -> None:
    """Delete a fact with its history and the episodes that mention it, or an episode with its facts."""
    asks = sys.stdin.isatty() and not (yes or dry_run or terminal.as_json)
    async with reader(config) as runtime:
        if asks and len(named := await runtime.memory.forget(id, **person, dry_run=True)) > 1:
            _show(terminal, named, "")
            if not terminal.confirm("Forget all of these?", is_final=True):
                terminal.note("Nothing was forgotten.")
                return
        gone = await runtime.memory.forget(id, **person, dry_run=dry_run)
    if terminal.as_json:
        terminal.json({"would_forget" if dry_run else "forgotten": [item.id for item in gone]})
        return
    terminal.note("Would be forgotten:" if dry_run else "Forgotten:")
    _show(terminal, gone, "")


@command(app)
async def export(terminal: Terminal, config: Config, person: Person) -> None:
    """Print a person's profile and all their memories, history too, as JSON."""
    async with reader(config) as runtime:
        everything = await runtime.memory.export(**person)
    terminal.print(json.dumps(everything, indent=2))


@command(profile_app, "show")
async def show_profile(terminal: Terminal, config: Config, person: Person) -> None:
    """Show the card that each of the person's turns is given."""
    async with reader(config) as runtime:
        _show_card(terminal, await runtime.memory.profile(**person))


@command(profile_app, "set")
async def set_profile(
    terminal: Terminal,
    config: Config,
    person: Person,
    pairs: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="KEY= removes a key.")],
) -> None:
    """Set keys on the card. No conversation will change them."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"{pair!r} is not KEY=VALUE. Quote a value with spaces: city='New York'.")
        values[key.strip()] = value.strip() or None
    async with writer(config) as runtime:
        _show_card(terminal, await runtime.memory.set_profile(values, **person))


def _show(terminal: Terminal, items: Sequence["Item"], if_none: str) -> None:
    for item in terminal.listing(items, if_none):
        score = "" if (value := getattr(item, "score", None)) is None else f"{value:5.2f}  "
        terminal.print(
            (f"{score}{one_line(item.id, 1000)}  {item.at.date()}  {item.kind:7}  ", "dim"),
            one_line(f"{item.speaker}: {item.text}" if item.speaker else item.text, 300),
            ("" if item.current else "  (replaced)", "yellow"),
        )


def _show_card(terminal: Terminal, profile: dict[str, str]) -> None:
    if terminal.as_json:
        terminal.json(profile)
        return
    if not profile:
        terminal.note("This person's profile is empty.")
    for key, value in profile.items():
        terminal.print((one_line(key, 100), "bold"), f" = {one_line(value, 1000)}")


def _progress(terminal: Terminal) -> "Progress":
    """Says nothing of quick work."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def show(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_SECONDS
            terminal.note((f"Embedded {done:,} of {total:,} memories.", "dim"))

    return show
