"""`rondel runs replay`, `fork` and `export`."""

import typer

app = typer.Typer()
