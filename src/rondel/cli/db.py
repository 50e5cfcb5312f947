"""`rondel db`."""

import typer

app = typer.Typer()
