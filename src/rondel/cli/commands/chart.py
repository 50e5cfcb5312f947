"""`rondel runs chart`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rondel.cli.options import ConfigPath, RunId, Tenant, User, read_config, reader
from rondel.cli.terminal import Terminal, command
from rondel.common import checks
from rondel.common.secrets import Secrets, named_as_secret
from rondel.config import Config

app = typer.Typer()

_FORMATS = ("html", "svg", "mermaid", "json")
_BY_SUFFIX = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".json": "json"}


@app.command("chart")
def runs_chart(
    context: typer.Context,
    id: RunId,
    format: Annotated[
        str | None,
        typer.Option(help="html, svg, mermaid or json.", show_default="by the suffix of --output, or html"),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", help="Write this file.")] = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="Leave the text unguarded, and add the exact prompts.")
    ] = False,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
) -> None:
    """Draw a run's flow chart."""

    async def work(terminal: Terminal) -> int:
        wanted = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "html")
        checks.choice("--format", wanted, _FORMATS)
        settings = read_config(context, config)
        text = await _drawn(settings, id, user, tenant, wanted, admin)
        if output:
            # As bytes, since the page's policy names its script by hash, line ends and all.
            output.write_bytes(text.encode())
            terminal.note(f"Wrote {output}.")
        else:
            terminal.out.buffer.write(text.encode())
            terminal.out.flush()
        return 0

    command(work, False)


async def _drawn(
    config: Config, id: str, user: str | None, tenant: str | None, format: str, admin: bool
) -> str:
    from rondel.service import charts
    from rondel.trace.chart import diagrams, files

    async with reader(config) as runtime:
        run = await charts.find(runtime, id, user, tenant)
        if admin:
            chart = await charts.load(runtime, run, "admin")
        else:
            secrets = Secrets([*config.secrets(), *named_as_secret(config.env)])
            chart = await charts.load_without_agent(runtime, run, secrets)
        if format == "html":
            return files.html(chart, await charts.prompts(runtime, run) if admin else None)
    if format == "json":
        return json.dumps(diagrams.workflow(chart), indent=2) + "\n"
    return files.svg(chart) if format == "svg" else diagrams.mermaid(chart)
