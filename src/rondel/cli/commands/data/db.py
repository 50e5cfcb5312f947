"""`rondel db`."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from rondel.cli.command import command
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.service.operating import databases

T = TypeVar("T")

app = typer.Typer(help="Back up a SQLite database, or move it to PostgreSQL.", no_args_is_help=True)


@command(app)
async def copy(
    terminal: Terminal,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A SQLite file that no worker is using.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A postgresql:// address with no runs.")],
) -> None:
    """Copy everything from SQLite to PostgreSQL, waiting runs included. It copies all or nothing."""
    rows = _stoppable(databases.copy, source, target)
    shown = databases.shown(target)
    line = f"Copied {sum(rows.values()):,} rows, with {rows['runs']:,} runs, to {shown}."
    note = f"Now set db to that address. A worker on {source} would do the same runs again."
    terminal.result({"source": source, "target": shown, "rows": rows}, line, note)


@command(app)
async def backup(
    terminal: Terminal,
    config: Config,
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A file that does not exist yet.")],
) -> None:
    """Take a consistent copy of the SQLite database, while it is in use."""
    source = config.db
    _stoppable(databases.backup, source, target)
    size = target.stat().st_size
    line = f"Saved {source} as {target} ({size:,} bytes)."
    terminal.result({"source": source, "target": str(target), "bytes": size}, line)


def _stoppable(work: Callable[..., T], *arguments: object) -> T:
    """Runs blocking work that Ctrl-C can interrupt. Under asyncio's handler it would run on, and commit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return work(*arguments)
    finally:
        signal.signal(signal.SIGINT, before)
