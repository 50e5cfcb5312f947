"""`rondel erase`, `export`, `retention` and `audit`."""

import json
from typing import Annotated, Any, get_args

import typer

from rondel.cli.command import command
from rondel.cli.opening import light_runtime
from rondel.cli.options import AgentName, By, Tenant, User, Yes, login
from rondel.cli.terminal import Terminal, one_line
from rondel.common import checks, moments
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.records import formats
from rondel.service.runs import Person

app = typer.Typer()

Moment = Annotated[str | None, typer.Option(metavar="TIME", help=f"In UTC, such as {moments.EXAMPLES}.")]


@command(app)
async def erase(
    terminal: Terminal,
    config: Config,
    user: User = None,
    tenant: Tenant = None,
    thread: Annotated[str | None, typer.Option(help="Delete only this conversation.")] = None,
    agent: AgentName = None,
    yes: Yes = False,
    compact: Annotated[bool, typer.Option(help="Then rewrite a SQLite file, so that no byte stays.")] = True,
    by: By = None,
) -> int:
    """Remove everything about one person, for good."""
    if thread is None and (user is None or agent is not None):
        raise ConfigError(
            "Name a person with --user, or one conversation with --thread. --agent needs --thread."
        )
    runtime = light_runtime(config, with_agents=True)
    what = f"everything about {user!r}" if thread is None else f"the thread {thread!r}"
    if not (yes or terminal.confirm(f"Erase {what} in the tenant {tenant or 'default'!r}?", is_final=True)):
        terminal.note("Nothing was erased.")
        if terminal.as_json:
            terminal.json({"error": "Nothing was erased."})
        return 4
    whose: dict[str, Any] = {"user": user, "tenant": tenant, "by": by or login()}
    async with runtime:
        if thread is None:
            report = await runtime.records.erase(**whose, compact=compact)
        else:
            report = await runtime.records.delete_thread(thread, agent=agent, **whose)
            if compact:
                await runtime.records.compact()
    if terminal.as_json:
        terminal.json(report)
        return 0
    counted = _counted(report)
    terminal.print(f"Erased. {counted}" if counted else "Nothing was stored. Check the user and the tenant.")
    if "pseudonym" in report:
        terminal.print(f"The audit has this under {report['pseudonym']}. Keep that as the receipt.")
    return 0


@command(app)
async def export(
    terminal: Terminal,
    config: Config,
    person: Person,
    role: Annotated[str, typer.Option(metavar="user|service|admin", help="Who is to see it.")] = "service",
    by: By = None,
) -> None:
    """Print everything that is stored about one person, as JSON."""
    asked: dict[str, Any] = {**person, "role": role, "by": by or login()}
    async with light_runtime(config, with_agents=True) as runtime:
        terminal.print(json.dumps(await runtime.records.export(**asked), indent=2))


@command(app)
async def retention(
    terminal: Terminal,
    config: Config,
    tenant: Tenant = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
    compact: Annotated[bool, typer.Option("--compact", help="Then shrink a SQLite file.")] = False,
) -> None:
    """Remove the runs and memories that are past their tenant's retention. Workers do this too."""
    async with light_runtime(config, with_agents=True) as runtime:
        reports = await runtime.records.sweep(tenant=tenant, dry_run=dry_run)
        if compact and not dry_run:
            await runtime.records.compact()
    if terminal.as_json:
        terminal.json(reports)
        return
    if not reports:
        terminal.note('No retention is set. Put retention = { runs = "90d" } under [tenants.default].')
    for report in reports:
        held = report.pop("held_back")
        terminal.print(
            (one_line(report["tenant"], 100), "bold"),
            f"  {'Would remove' if dry_run else 'Removed'}: {_counted(report) or 'nothing.'}",
            f" Held back by a job or by a run under way: {held:,}." if held else "",
        )


@command(app)
async def audit(
    terminal: Terminal,
    config: Config,
    format: Annotated[str, typer.Option(metavar="jsonl|csv", help="JSON Lines or CSV.")] = "jsonl",
    tenant: Tenant = None,
    user: Annotated[str | None, typer.Option(help="Only what concerns this person.")] = None,
    by: Annotated[str | None, typer.Option(help="Only what this person did.")] = None,
    pseudonym: Annotated[str | None, typer.Option(help="Only the rows with this pseudonym.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as erase, approval or approval.denied.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's.")] = None,
    since: Moment = None,
    until: Moment = None,
    after: Annotated[int, typer.Option(metavar="ID", help="Only the rows after this one.")] = 0,
) -> None:
    """Print who did what, oldest first."""
    checks.choice("--format", format, get_args(formats.Format))
    if terminal.as_json and format == "csv":
        raise ConfigError("Give --json or --format csv, not both.")
    async with light_runtime(config) as runtime:
        rows = runtime.records.audit(
            tenant=tenant,
            user=user,
            by=by,
            pseudonym=pseudonym,
            action=action,
            run_id=run,
            since=moments.parse("--since", since),
            until=moments.parse("--until", until),
            after=after,
        )
        if terminal.as_json:
            terminal.json([row async for row in rows])
            return
        async for line in formats.lines(rows, "csv" if format == "csv" else "jsonl"):
            terminal.answer(line)


def _counted(report: dict[str, Any]) -> str:
    counts = {name.replace("_", " "): count for name, count in report.items() if isinstance(count, int)}
    listed = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
    return listed and f"{listed.capitalize()}."
