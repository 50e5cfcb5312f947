"""The commands and their options. The work is in the files beside this one."""

from pathlib import Path
from typing import Annotated

import typer

from rondel.cli.commands import (
    approvals,
    checkup,
    db,
    deliveries,
    evaluate,
    keys,
    knowledge,
    memory,
    messages,
    records,
    runs,
    scaffold,
    serve,
)
from rondel.cli.options import (
    AgentName,
    AsJson,
    ConfigPath,
    Files,
    Key,
    ModelName,
    Tenant,
    Thread,
    User,
    read_config,
)
from rondel.cli.terminal import Terminal, command
from rondel.service.runs import Submission

app = typer.Typer(
    help="Run AI agents that you can leave running.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks show local variables, which may hold keys.
    pretty_exceptions_enable=False,
)
app.add_typer(serve.app)
app.add_typer(runs.app, name="runs")
app.add_typer(approvals.app, name="approvals")
app.add_typer(memory.app, name="memory")
app.add_typer(memory.profile_app, name="profile")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(keys.app, name="keys")
app.add_typer(deliveries.app, name="deliveries")
app.add_typer(records.app)
app.add_typer(evaluate.app)
app.add_typer(db.app, name="db")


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
