"""`rondel erase`, `export`, `retention` and `audit`."""

import typer

app = typer.Typer()
