"""`rondel approvals`."""

from typing import Annotated, cast, get_args

import typer

from rondel.cli.command import command
from rondel.cli.opening import fleet_of, reader
from rondel.cli.options import Before, By, Id, Limit, Thread, login, parse_arguments
from rondel.cli.showing.approvals import describe, describe_context, describe_standing, what_stands
from rondel.cli.terminal import Terminal, revealed
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.core.waits import approval as core
from rondel.core.waits.approval import Approval
from rondel.runtime import Runtime
from rondel.service.runs import Reach
from rondel.service.waits.approval_context import context_of

app = typer.Typer(help="List and decide the calls that wait for a person.", no_args_is_help=True)

_LISTED_MESSAGES = 3


@command(app, "list")
async def list_approvals(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    every: Annotated[bool, typer.Option("--all", help="The decided ones too.")] = False,
    limit: Limit = 100,
    before: Before = None,
) -> None:
    """List open approvals, newest first."""
    async with reader(config) as runtime:
        found = await runtime.approvals(
            **whose, status=None if every else "open", limit=limit, before=before, role="admin"
        )
        for approval in terminal.listing(found, "No approvals."):
            context = await context_of(runtime, approval, "admin", _LISTED_MESSAGES)
            for line in (*describe(approval), *describe_context(approval, context, whole=False)):
                terminal.print(line)
            terminal.print()
    terminal.note_if_full(found, limit)


@command(app)
async def show(terminal: Terminal, config: Config, whose: Reach, id: Id, limit: Limit = 20) -> None:
    """Show a request, the messages that led to it, and what the tool then did."""
    async with reader(config) as runtime:
        approval = await runtime.approval(id, **whose, role="admin")
        context = await context_of(runtime, approval, "admin", checks.whole("--limit", limit))
    if terminal.as_json:
        return terminal.json(approval.to_json() | context.to_json())
    for line in (*describe(approval), *describe_context(approval, context, whole=True)):
        terminal.print(line)


@command(app)
async def approve(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run with these arguments in place of the model's.")
    ] = None,
    allow: Annotated[
        str | None,
        typer.Option(metavar="run|thread", help="Also approve later calls of this tool, this far."),
    ] = None,
    same: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only calls with this argument unchanged. Repeat it for more."),
    ] = None,
    by: By = None,
) -> None:
    """Let a call run. A worker carries its run on."""
    if allow is not None:
        checks.choice("--allow", allow, get_args(core.Reach))
    elif same:
        raise ConfigError("--same narrows a standing approval, so give --allow run or --allow thread too.")
    edited = None if arguments is None else parse_arguments(arguments)
    async with reader(config) as runtime:
        asked = await runtime.approval(id, **whose)
    # Only an edit needs the tool's own code, to check it.
    agents = config.with_sub_agents(asked.agent) if edited and asked.agent in config.agent_names else []
    loaded = [config.agent(name, with_models=False) for name in agents]
    async with Runtime(loaded, db=config.db, worker=False, fleet=fleet_of(config)) as runtime:
        approved = await runtime.approve(
            id, arguments=edited, allow=cast(core.Reach | None, allow), same=same or (), by=by or login()
        )
        await _report(terminal, runtime, approved)
    if allow:
        terminal.note(what_stands(approved.tool, allow, same or []))


@command(app)
async def deny(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Id,
    reason: Annotated[str | None, typer.Option(help="What the model is told.")] = None,
    by: By = None,
) -> None:
    """Refuse a call. The model is told why, and may ask for something else."""
    async with reader(config) as runtime:
        denied = await runtime.deny(id, reason=reason, by=by or login(), **whose)
        await _report(terminal, runtime, denied)


@command(app)
async def standing(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    thread: Thread = None,
    limit: Limit = 100,
    before: Before = None,
) -> None:
    """List the standing approvals that are in force, newest first."""
    async with reader(config) as runtime:
        found = await runtime.standing_approvals(
            **whose, thread=thread, limit=limit, before=before, role="admin"
        )
    for one in terminal.listing(found, "No standing approvals."):
        for text, style in describe_standing(one):
            terminal.print((revealed(text), style))
        terminal.print()
    terminal.note_if_full(found, limit)


@command(app)
async def revoke(terminal: Terminal, config: Config, whose: Reach, id: Id, by: By = None) -> None:
    """Take a standing approval back."""
    async with reader(config) as runtime:
        revoked = await runtime.revoke(id, by=by or login(), **whose)
    terminal.result(revoked.to_json(), f"{revoked.id} is revoked.")


async def _report(terminal: Terminal, runtime: Runtime, approval: Approval) -> None:
    edited = ", with your arguments" if approval.edited is not None else ""
    terminal.result(approval.to_json(), f"{approval.id} is {approval.status}{edited}.")
    run = await runtime.get(approval.run_id)
    if run.approvals:
        terminal.note(f"{run.id} still waits for {', '.join(one.id for one in run.approvals)}.")
    elif run.status == "queued" and not await runtime.has_worker(run.agent):
        terminal.note(
            (f"No worker is alive. `rondel worker --until-idle` carries on with {run.id}.", "yellow")
        )
