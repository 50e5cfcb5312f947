"""`rondel deliveries`."""

import typer

app = typer.Typer()
