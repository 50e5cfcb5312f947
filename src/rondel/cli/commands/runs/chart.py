"""`rondel runs chart`."""

import json
from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Id, Output
from rondel.cli.terminal import Terminal
from rondel.common import checks
from rondel.common.secrets import Secrets, named_as_secret
from rondel.config import Config
from rondel.service.runs import Reach

app = typer.Typer()

_FORMATS = ("html", "svg", "mermaid", "json")
_BY_SUFFIX = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".json": "json"}


@command(app, "chart", json=False)
async def runs_chart(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    format: Annotated[
        str | None,
        typer.Option(help="html, svg, mermaid or json.", show_default="by the suffix of --output, or html"),
    ] = None,
    output: Output = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="Leave the text unguarded, and add the exact prompts.")
    ] = False,
) -> None:
    """Draw a run's flow chart."""
    wanted = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "html")
    checks.choice("--format", wanted, _FORMATS)
    text = await _drawn(config, id, whose, wanted, admin)
    if output:
        # As bytes, since the page's policy names its script by hash, line ends and all.
        output.write_bytes(text.encode())
        terminal.note(f"Wrote {output}.")
    else:
        terminal.out.buffer.write(text.encode())
        terminal.out.flush()


async def _drawn(config: Config, id: str, whose: Reach, format: str, admin: bool) -> str:
    from rondel.service.operating import charts
    from rondel.trace.chart import diagrams, files

    async with reader(config) as runtime:
        run = await charts.find(runtime, id, **whose)
        if admin:
            chart = await charts.load(runtime, run, "admin")
        else:
            secrets = Secrets(named_as_secret(config.env), listed=config.secrets())
            chart = await charts.load_without_agent(runtime, run, secrets)
        if format == "html":
            return files.html(chart, await charts.prompts(runtime, run) if admin else None)
    if format == "json":
        return json.dumps(diagrams.workflow(chart), indent=2) + "\n"
    return files.svg(chart) if format == "svg" else diagrams.mermaid(chart)
