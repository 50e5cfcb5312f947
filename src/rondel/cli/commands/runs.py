"""`rondel runs`."""

from typing import Annotated, Any

import typer

from rondel.cli import show
from rondel.cli.commands import chart, messages, replay
from rondel.cli.options import AsJson, ConfigPath, ModelName, RunId, Tenant, Thread, User, read_config, reader
from rondel.cli.terminal import Terminal, command

app = typer.Typer(help="List, show, draw, replay, fork, cancel and retry runs.", no_args_is_help=True)
app.add_typer(chart.app)
app.add_typer(replay.app)


@app.command("list")
def runs_list(
    context: typer.Context,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    user: User = None,
    tenant: Tenant = None,
    thread: Thread = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status.")] = None,
    limit: Annotated[int, typer.Option(help="How many at most.")] = 50,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Only those older than this run.")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    where: dict[str, Any] = {
        "agent": agent,
        "user": user,
        "tenant": tenant,
        "thread": thread,
        "status": status,
    }

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            show.listing(terminal, await runtime.runs(**where, limit=limit, before=before), limit)
        return 0

    command(work, as_json)


@app.command("show")
def runs_show(
    context: typer.Context,
    id: RunId,
    full: Annotated[
        bool, typer.Option("--full", help="Shorten nothing. With --json, add the events.")
    ] = False,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Lay a run out step by step."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            events = await runtime.journal(id, user=user, tenant=tenant, role="admin")
            show.steps(terminal, await runtime.get(id), events, full)
        return 0

    command(work, as_json)


@app.command("retry")
def runs_retry(
    context: typer.Context,
    id: RunId,
    model: ModelName = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Go on from where a failed, stopped or cancelled run ended, and print its answer."""
    command(
        lambda terminal: messages.retry(terminal, read_config(context, config), id, model, user, tenant),
        as_json,
    )


@app.command("cancel")
def runs_cancel(
    context: typer.Context,
    id: RunId,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """End a run now, whichever process holds it."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            show.cancelled(terminal, await runtime.cancel(id, user=user, tenant=tenant))
        return 0

    command(work, as_json)
