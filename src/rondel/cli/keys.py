"""`rondel keys`."""

import typer

app = typer.Typer()
