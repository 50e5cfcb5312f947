"""The commands and their options. The work is in the files beside this one."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rondel.cli import (
    approvals,
    chart,
    checkup,
    db,
    deliveries,
    evaluate,
    keys,
    knowledge,
    memory,
    messages,
    records,
    replay,
    scaffold,
    serve,
    serving,
    show,
)
from rondel.cli.options import (
    AgentName,
    AsJson,
    ConfigPath,
    Files,
    Key,
    ModelName,
    RunId,
    Tenant,
    Thread,
    User,
    read_config,
    reader,
)
from rondel.cli.terminal import Terminal, command
from rondel.runtime import Submission

app = typer.Typer(
    help="Run AI agents that you can leave running.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks show local variables, which may hold keys.
    pretty_exceptions_enable=False,
)
runs = typer.Typer(help="List, show and cancel runs.", no_args_is_help=True)
app.add_typer(runs, name="runs")
app.add_typer(approvals.app, name="approvals")
runs.add_typer(chart.app)
app.add_typer(serve.app)
app.add_typer(keys.app, name="keys")
app.add_typer(deliveries.app, name="deliveries")
runs.add_typer(replay.app)
app.add_typer(evaluate.app)
app.add_typer(records.app)
app.add_typer(db.app, name="db")
app.add_typer(memory.app, name="memory")
app.add_typer(memory.profile_app, name="profile")
app.add_typer(knowledge.app, name="knowledge")


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"rondel {version('rondel')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    config: ConfigPath = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = config


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(),
    template: Annotated[str, typer.Option(help="Which project to start from.")] = "assistant",
    as_json: AsJson = False,
) -> None:
    """Start a project."""

    async def work(terminal: Terminal) -> int:
        return scaffold.init(terminal, folder, template)

    command(work, as_json)


@app.command()
def check(
    context: typer.Context,
    offline: Annotated[bool, typer.Option("--offline", help="Contact no provider.")] = False,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Check the settings, models, tools and database, and say how to mend what is wrong."""
    command(lambda terminal: checkup.check(terminal, lambda: read_config(context, config), offline), as_json)


@app.command()
def run(
    context: typer.Context,
    message: Annotated[str, typer.Argument(help="The message, or - to read it from standard input.")],
    agent: AgentName = None,
    model: ModelName = None,
    user: User = None,
    tenant: Tenant = None,
    thread: Thread = None,
    key: Key = None,
    file: Files = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Send an agent one message and print its answer."""
    options = Submission(user=user, tenant=tenant, thread=thread, key=key)
    command(
        lambda terminal: messages.run(
            terminal, read_config(context, config), agent, model, message, options, file or []
        ),
        as_json,
    )


@app.command()
def chat(
    context: typer.Context,
    agent: AgentName = None,
    model: ModelName = None,
    user: User = None,
    tenant: Tenant = None,
    thread: Thread = None,
    key: Key = None,
    file: Files = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Talk with an agent, a line at a time, on one thread."""
    options = Submission(user=user, tenant=tenant, thread=thread, key=key)
    command(
        lambda terminal: messages.chat(
            terminal, read_config(context, config), agent, model, options, file or []
        ),
        as_json,
    )


@app.command()
def worker(
    context: typer.Context,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once nothing is due, or held under any lease.")
    ] = False,
    region: Annotated[str | None, typer.Option(help="Serve this region's tenants, on its database.")] = None,
    model: ModelName = None,
    config: ConfigPath = None,
) -> None:
    """Work on queued runs, and take over those of workers that have died."""
    command(lambda terminal: serving.work(terminal, read_config(context, config), model, until_idle), False)


@runs.command("list")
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


@runs.command("show")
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


@runs.command("cancel")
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
