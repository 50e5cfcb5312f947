"""`rondel schedules`."""

from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import only_agent, reader
from rondel.cli.options import AgentName, Id, Limit, Thread
from rondel.cli.terminal import Terminal
from rondel.config import Config
from rondel.core.waits.reminder import Reminder
from rondel.runtime import Runtime
from rondel.service.runs import Reach

app = typer.Typer(help="Set, list and cancel reminders.", no_args_is_help=True)


@command(app)
async def add(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    message: Annotated[str, typer.Argument(help="What the agent is given when it is due.")],
    at: Annotated[str | None, typer.Option(help="A date and time, such as 2031-05-17T09:00.")] = None,
    cron: Annotated[str | None, typer.Option(help='To repeat, such as "0 9 * * MON-FRI".')] = None,
    timezone: Annotated[str | None, typer.Option(help="By default, the person's.")] = None,
    check: Annotated[bool, typer.Option("--check", help="The agent may stay silent.")] = False,
    agent: AgentName = None,
    thread: Thread = None,
) -> None:
    """Set a reminder. A worker gives it to the agent when it is due."""
    async with Runtime(
        **config.runtime_arguments({"worker": False}, only=only_agent(config, agent))
    ) as runtime:
        made = await runtime.schedule(
            next(iter(runtime.agents)),
            message,
            at=at,
            cron=cron,
            timezone=timezone,
            check=check,
            thread=thread,
            **whose,
        )
    if terminal.as_json:
        terminal.json(made.to_json())
    else:
        _show(terminal, made)


@command(app, "list")
async def list_reminders(
    terminal: Terminal, config: Config, whose: Reach, agent: AgentName = None, limit: Limit = 100
) -> None:
    """List reminders, the soonest first."""
    async with reader(config) as runtime:
        found = await runtime.schedules(**whose, agent=agent, limit=limit)
    for reminder in terminal.listing(found, "No reminders."):
        _show(terminal, reminder)
    if len(found) == limit:
        terminal.note(("There may be more. Raise --limit.", "dim"))


@command(app)
async def cancel(terminal: Terminal, config: Config, whose: Reach, id: Id) -> None:
    """Cancel a reminder."""
    async with reader(config) as runtime:
        await runtime.unschedule(id, **whose)
    terminal.note("Cancelled.")


def _show(terminal: Terminal, reminder: Reminder) -> None:
    when = f"{reminder.next_at:%Y-%m-%d %H:%M} {reminder.timezone}"
    about = [when, reminder.cron, reminder.agent, reminder.user]
    terminal.print((reminder.id, "bold"), "  ", "  ".join(filter(None, about)))
    terminal.print(f"  {' '.join(reminder.input.split())}")
