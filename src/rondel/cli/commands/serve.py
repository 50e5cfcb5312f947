"""`rondel serve`, `rondel console` and `rondel worker`."""

from typing import Annotated

import typer

from rondel.cli.commands import serving
from rondel.cli.options import AsJson, ConfigPath, ModelName, read_config
from rondel.cli.terminal import command

app = typer.Typer()


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000")] = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave runs, ticks and the inbox to `rondel worker`.")
    ] = False,
    region: Annotated[str | None, typer.Option(help="Serve this region's tenants, and no others.")] = None,
    model: ModelName = None,
    config: ConfigPath = None,
) -> None:
    """Serve the HTTP API and the console, with the triggers and a worker."""
    overrides = {"model": model, "worker": not no_worker, "region": region}
    command(
        lambda terminal: serving.serve(terminal, read_config(context, config), overrides, host, port), False
    )


@app.command()
def console(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Option(help="Where your browser finds the server.", show_default="from [server]")
    ] = None,
    region: Annotated[str | None, typer.Option(help="For the server of this region.")] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs one browser in to a running server's console, as an admin."""
    command(lambda terminal: serving.console_link(terminal, read_config(context, config), url), as_json)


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
