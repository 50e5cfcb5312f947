"""The options that many commands share."""

import getpass
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError

ConfigPath = Annotated[
    Path | None, typer.Option("--config", help="The settings file.", show_default="rondel.toml")
]
AgentName = Annotated[str | None, typer.Option("--agent", help="Needed where there are several.")]
ModelName = Annotated[str | None, typer.Option("--model", help="Use this model in place of the agent's.")]
User = Annotated[str | None, typer.Option("--user", help="The person's id.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="The tenant's id.")]
Thread = Annotated[str | None, typer.Option("--thread", help="The conversation's name.")]
Limit = Annotated[int, typer.Option(help="How many at most.")]
Matches = Annotated[int, typer.Option("--limit", "-k", min=1, help="How many at most.")]
Before = Annotated[str | None, typer.Option(metavar="ID", help="Only those older than this one.")]
Output = Annotated[Path | None, typer.Option("--output", help="Write this file.")]
Query = Annotated[str, typer.Argument(help="A question, or some words.")]
Id = Annotated[str, typer.Argument(metavar="ID")]
By = Annotated[str | None, typer.Option(help="Who does it, for the audit.", show_default="your login")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def login() -> str:
    """Who goes on record without --by."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "command line"


def parse_arguments(text: str) -> dict[str, Any]:
    try:
        return checks.table("The arguments", jsontext.parse(text))
    except ValueError as error:
        example = json.dumps({"amount": 20})
        raise ConfigError(f"The arguments are not valid JSON: {error}. Write them as {example}.") from None
