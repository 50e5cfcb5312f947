"""`rondel runs`."""

from typing import Annotated, Any

import typer

from rondel.cli import show
from rondel.cli.command import command
from rondel.cli.commands import chart, messages, replay
from rondel.cli.options import Before, Id, Limit, Thread, reader
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.service.runs import Reach

app = typer.Typer(help="List, show, draw, replay, fork, cancel and retry runs.", no_args_is_help=True)
app.add_typer(chart.app)
app.add_typer(replay.app)


@command(app, "list")
async def runs_list(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    thread: Thread = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status.")] = None,
    limit: Limit = 50,
    before: Before = None,
) -> None:
    """List runs, newest first."""
    where: dict[str, Any] = {"agent": agent, "thread": thread, "status": status, **whose}
    async with reader(config) as runtime:
        show.listing(terminal, await runtime.runs(**where, limit=limit, before=before), limit)


@command(app, "show")
async def runs_show(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    full: Annotated[
        bool, typer.Option("--full", help="Shorten nothing. With --json, add the events.")
    ] = False,
) -> None:
    """Lay a run out step by step."""
    async with reader(config) as runtime:
        events = await runtime.journal(id, **whose, role="admin")
        show.steps(terminal, await runtime.get(id), events, full)


command(app)(messages.retry)


@command(app, "cancel")
async def runs_cancel(terminal: Terminal, config: Config, whose: Reach, id: Id) -> None:
    """End a run now, whichever process holds it."""
    async with reader(config) as runtime:
        show.cancelled(terminal, await runtime.cancel(id, **whose))
