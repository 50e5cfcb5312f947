"""`rondel eval`."""

import typer

app = typer.Typer()
