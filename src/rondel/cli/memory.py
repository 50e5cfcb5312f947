"""`rondel memory` and `rondel profile`."""

import typer

app = typer.Typer(help="See and change what is remembered about a person.", no_args_is_help=True)
profile_app = typer.Typer(help="See and set a person's profile card.", no_args_is_help=True)
