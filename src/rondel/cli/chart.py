"""`rondel runs chart`."""

import typer

app = typer.Typer()
