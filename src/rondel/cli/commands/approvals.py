"""`rondel approvals`, and how a request is shown to the person who decides."""

import getpass
import json
from typing import Annotated, Any

import typer

from rondel.cli.options import AsJson, ConfigPath, Tenant, User, read_config, reader
from rondel.cli.terminal import Terminal, command
from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError
from rondel.core.approval import Approval
from rondel.runtime import Runtime

app = typer.Typer(help="List and decide the calls that wait for a person.", no_args_is_help=True)

ApprovalId = Annotated[str, typer.Argument(metavar="ID")]
By = Annotated[str | None, typer.Option(help="Who decides, for the record.", show_default="your login")]

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@app.command("list")
def list_approvals(
    context: typer.Context,
    every: Annotated[bool, typer.Option("--all", help="The decided ones too.")] = False,
    limit: Annotated[int, typer.Option(help="How many at most.")] = 100,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Only those older than this one.")] = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List open approvals, newest first."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            found = await runtime.approvals(
                user=user,
                tenant=tenant,
                status=None if every else "open",
                limit=limit,
                before=before,
                role="admin",
            )
        if as_json:
            terminal.json([approval.to_json() for approval in found])
        elif not found:
            terminal.note("No approvals.")
        for approval in () if as_json else found:
            for line in describe(approval):
                terminal.print(line)
            terminal.print()
        if len(found) == limit:
            terminal.note((f"There may be more. Add --before {found[-1].id}, or raise --limit.", "dim"))
        return 0

    command(work, as_json)


@app.command()
def approve(
    context: typer.Context,
    id: ApprovalId,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run with these arguments in place of the model's.")
    ] = None,
    by: By = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Let a call run. A worker carries its run on."""

    async def work(terminal: Terminal) -> int:
        settings = read_config(context, config)
        edited = None if arguments is None else parse_arguments(arguments)
        async with reader(settings) as runtime:
            asked = await runtime.approval(id, user=user, tenant=tenant)
        # Only an edit needs the tool's own code, to check it.
        agents = (
            settings.with_sub_agents(asked.agent) if edited and asked.agent in settings.agent_names else []
        )
        loaded = [settings.agent(name, with_models=False) for name in agents]
        async with Runtime(loaded, db=settings.db, worker=False) as runtime:
            await _report(terminal, runtime, await runtime.approve(id, arguments=edited, by=by or login()))
        return 0

    command(work, as_json)


@app.command()
def deny(
    context: typer.Context,
    id: ApprovalId,
    reason: Annotated[str | None, typer.Option(help="What the model is told.")] = None,
    by: By = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a call. The model is told why, and may ask for something else."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            denied = await runtime.deny(id, reason=reason, by=by or login(), user=user, tenant=tenant)
            await _report(terminal, runtime, denied)
        return 0

    command(work, as_json)


async def _report(terminal: Terminal, runtime: Runtime, approval: Approval) -> None:
    if terminal.as_json:
        terminal.json(approval.to_json())
    else:
        edited = ", with your arguments" if approval.edited is not None else ""
        terminal.print(f"{approval.id} is {approval.status}{edited}.")
    run = await runtime.get(approval.run_id)
    if run.approvals:
        terminal.note(f"{run.id} still waits for {', '.join(one.id for one in run.approvals)}.")
    elif run.status == "queued" and not await runtime.has_worker(run.agent):
        terminal.note(
            (f"No worker is alive. `rondel worker --until-idle` carries on with {run.id}.", "yellow")
        )


def describe(approval: Approval) -> list[tuple[str, str]]:
    """Lines and their styles. Nothing is shortened, since this is what the person agrees to."""
    whose = f"agent {approval.agent} · tenant {approval.tenant} · user {approval.user or '-'}"
    state = f"expires {approval.expires_at.astimezone():%b %d %H:%M}"
    if approval.status != "open":
        state = approval.status + (f" by {approval.by}" if approval.by else "")
    lines = [
        (f"{approval.id}  {approval.tool}  ({state})", "bold"),
        (f"  {whose} · {approval.run_id}", "dim"),
        (f"  {approval.why}" + (" It needs the user's own consent." * (approval.approver == "user")), "dim"),
        *(
            (f"  {jsontext.dumps(name)[1:-1]}: {jsontext.dumps(value)}", "")
            for name, value in approval.arguments.items()
        ),
    ]
    for name, schema in approval.schema.get("properties", {}).items():
        if name not in approval.arguments and isinstance(schema, dict) and "default" in schema:
            lines.append((f"  {name}: {jsontext.dumps(schema['default'])} (the default)", ""))
    preview = (approval.preview or "").splitlines()
    lines += [(f"  | {line}", _DIFF_STYLES.get(line[:1], "")) for line in preview]
    if approval.done_before:
        lines.append(("  Earlier turns of this thread gave no answer, but had already called:", "yellow"))
    for call in approval.done_before:
        made = f"{call['tool']} {jsontext.dumps(call['arguments'])}"
        lines.append((f"    {made} ({call['outcome']}, in {call['run_id']})", "yellow"))
    return lines


def parse_arguments(text: str) -> dict[str, Any]:
    try:
        return checks.table("The arguments", jsontext.parse(text))
    except ValueError as error:
        example = json.dumps({"amount": 20})
        raise ConfigError(f"The arguments are not valid JSON: {error}. Write them as {example}.") from None


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "command line"
