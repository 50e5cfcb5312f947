"""`rondel db`."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from rondel.cli.options import AsJson, ConfigPath, read_config
from rondel.cli.terminal import Terminal, command
from rondel.service import databases

T = TypeVar("T")

app = typer.Typer(help="Back up a SQLite database, or move it to PostgreSQL.", no_args_is_help=True)


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A SQLite file that no worker is using.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A postgresql:// address with no runs.")],
    as_json: AsJson = False,
) -> None:
    """Copy everything from SQLite to PostgreSQL, waiting runs included. It copies all or nothing."""

    async def work(terminal: Terminal) -> int:
        rows = _stoppable(databases.copy, source, target)
        shown = databases.shown(target)
        if terminal.as_json:
            terminal.json({"source": source, "target": shown, "rows": rows})
        else:
            terminal.print(f"Copied {sum(rows.values()):,} rows, with {rows['runs']:,} runs, to {shown}.")
            terminal.note(f"Now set db to that address. A worker on {source} would do the same runs again.")
        return 0

    command(work, as_json)


@app.command()
def backup(
    context: typer.Context,
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A file that does not exist yet.")],
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Take a consistent copy of the SQLite database, while it is in use."""

    async def work(terminal: Terminal) -> int:
        source = read_config(context, config).db
        _stoppable(databases.backup, source, target)
        size = target.stat().st_size
        if terminal.as_json:
            terminal.json({"source": source, "target": str(target), "bytes": size})
        else:
            terminal.print(f"Saved {source} as {target} ({size:,} bytes).")
        return 0

    command(work, as_json)


def _stoppable(work: Callable[..., T], *arguments: object) -> T:
    """Ctrl-C must interrupt the work itself. asyncio would let it run to its end, and commit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return work(*arguments)
    finally:
        signal.signal(signal.SIGINT, before)
