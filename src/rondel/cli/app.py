"""The tree of commands. Each is in a file under commands/."""

from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.commands.data import db, knowledge, memory, records
from rondel.cli.commands.operating import agents, deliveries, keys, overview
from rondel.cli.commands.project import checkup, evaluate, scaffold
from rondel.cli.commands.running import batch, messages, serve
from rondel.cli.commands.runs import runs
from rondel.cli.commands.waits import approvals, questions, reminders
from rondel.cli.options import ConfigPath

app = typer.Typer(
    help="Run AI agents that you can leave running.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks show local variables, which may hold keys.
    pretty_exceptions_enable=False,
)
for work in (scaffold.init, checkup.check, messages.run, messages.chat):
    command(app)(work)
command(app, json=False)(batch.batch)
app.command()(scaffold.schema)
app.add_typer(serve.app)
app.add_typer(overview.app)
app.add_typer(agents.app, name="agents")
app.add_typer(runs.app, name="runs")
app.add_typer(approvals.app, name="approvals")
app.add_typer(questions.app, name="questions")
app.add_typer(reminders.app, name="schedules")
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
