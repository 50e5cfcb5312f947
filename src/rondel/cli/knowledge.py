"""`rondel knowledge`."""

import typer

app = typer.Typer(help="Sync, list and search the shared knowledge.", no_args_is_help=True)
