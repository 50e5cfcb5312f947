"""The options by which runs are listed, cancelled and retried."""

from typing import Annotated, Any, cast

import typer

from rondel.cli.options import Tenant, Thread, User
from rondel.common import moments
from rondel.intake.filters import RunFilters


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Filters")


def run_filters(
    agent: Annotated[str | None, _option("NAME", "Only this agent's.")] = None,
    status: Annotated[str | None, _option("NAME", "Only those with this status.")] = None,
    since: Annotated[str | None, _option("TIME", f"Created since then: {moments.EXAMPLES}.")] = None,
    until: Annotated[str | None, _option("TIME", "Created before then. A day stands for its start.")] = None,
    search: Annotated[str | None, _option("TEXT", "Words of the message, or the start of an id.")] = None,
    flag: Annotated[str | None, _option("NAME", "Only those with this flag.")] = None,
    tool_error: Annotated[str | None, _option("TOOL", "Those in which this tool failed. '*' is any.")] = None,
    rating: Annotated[str | None, _option("up|down", "Only those with this rating.")] = None,
    unclaimed: Annotated[
        bool, typer.Option("--unclaimed", help="Those that no worker can take.", rich_help_panel="Filters")
    ] = False,
    thread: Thread = None,
    user: User = None,
    tenant: Tenant = None,
) -> RunFilters:
    """Times are the machine's, as those in a list are."""
    given = {
        "agent": agent,
        "status": status,
        "since": moments.parse("--since", since, None),
        "until": moments.parse("--until", until, None),
        "search": search,
        "flag": flag,
        "tool_error": tool_error,
        "rating": rating,
        "unclaimed": unclaimed or None,
        "thread": thread,
        "user": user,
        "tenant": tenant,
    }
    return cast(RunFilters, {name: value for name, value in given.items() if value is not None})
