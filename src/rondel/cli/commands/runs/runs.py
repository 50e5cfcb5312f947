"""The commands under `rondel runs`, and those of them that list, show and steer."""

from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.commands.runs import bulk, chart, feedback, replay
from rondel.cli.opening import reader
from rondel.cli.options import Before, Id, Limit
from rondel.cli.showing import show
from rondel.cli.showing.steps import print_steps
from rondel.cli.talking import keyboard, saving
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.intake.filters import RunFilters
from rondel.service.lists import Sort
from rondel.service.runs import Reach

app = typer.Typer(help="List, show, draw, replay, fork, steer, cancel and retry runs.", no_args_is_help=True)
app.add_typer(chart.app)
app.add_typer(replay.app)
app.add_typer(feedback.app)


@command(app, "list")
async def runs_list(
    terminal: Terminal,
    config: Config,
    which: RunFilters,
    sort: Annotated[Sort, typer.Option(help="Which come first.")] = "newest",
    limit: Limit = 50,
    before: Before = None,
) -> None:
    """List runs: the newest first, or the costliest."""
    async with reader(config) as runtime:
        show.listing(terminal, await runtime.runs(**which, sort=sort, limit=limit, before=before), limit)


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
        print_steps(terminal, await runtime.get(id), events, full)


@command(app, "save")
async def runs_save(
    terminal: Terminal, config: Config, whose: Reach, id: Id, outputs: saving.Folder = saving.DEFAULT
) -> None:
    """Save the files that a run handed back."""
    async with reader(config) as runtime:
        run = await runtime.get(id, **whose)
        paths = await saving.save(terminal, runtime, run, outputs)
    if terminal.as_json:
        terminal.json(saving.with_paths(run, paths)["outputs"])
    elif not paths:
        terminal.note(f"{run.id} has no outputs.")


command(app)(bulk.cancel)
command(app)(bulk.retry)


@command(app, "steer")
async def runs_steer(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    message: Annotated[str, typer.Argument(help="The message, or - to read it from standard input.")],
    key: Annotated[str | None, typer.Option(help="The same key sends it only once.")] = None,
) -> None:
    """Send a message to a run that is under way."""
    async with reader(config) as runtime:
        run = await runtime.steer(id, keyboard.argument(message), key=key, **whose)
    terminal.result(run.to_json(), show.steered(run))


@command(app, "resolve")
async def runs_resolve(
    terminal: Terminal,
    config: Config,
    handle: Annotated[str, typer.Argument(help="The call's ctx.handle.")],
    result: Annotated[str, typer.Argument(help="The result, or - to read it from standard input.")],
    error: Annotated[bool, typer.Option("--error", help="The work failed, and the text says why.")] = False,
) -> None:
    """Give the result that a tool deferred. A worker carries its run on."""
    text = keyboard.argument(result)
    async with reader(config) as runtime:
        await (runtime.resolve(handle, error=text) if error else runtime.resolve(handle, text))
    terminal.result({"resolved": True}, "Resolved.")
