"""`rondel deliveries`."""

from datetime import datetime
from typing import Annotated, cast, get_args

import typer

from rondel.cli.commands.approvals import login
from rondel.cli.options import AsJson, ConfigPath, Tenant, User, read_config, reader
from rondel.cli.terminal import Terminal, command, one_line
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.intake import submission
from rondel.service import deliveries
from rondel.service.deliveries import Which
from rondel.settings.delivery import Delivery, DeliveryStatus

app = typer.Typer(help="List and resend what has not reached its target.", no_args_is_help=True)

OfRun = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only those of this run.")]

_MOST_RESENT = 10_000


@app.command("list")
def list_deliveries(
    context: typer.Context,
    status: Annotated[str | None, typer.Option(help="pending or failed.", show_default="both")] = None,
    run: OfRun = None,
    limit: Annotated[int, typer.Option(help="How many at most.")] = 100,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Only those older than this one.")] = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List the deliveries that are pending or have failed, newest first."""

    async def work(terminal: Terminal) -> int:
        if status is not None:
            checks.choice("--status", status, get_args(DeliveryStatus))
        where = _which(None, user, tenant, run)._replace(status=cast(DeliveryStatus | None, status))
        async with reader(read_config(context, config)) as runtime:
            found = await deliveries.search(runtime, where, checks.whole("--limit", limit), before)
        if as_json:
            terminal.json([one.to_json() for one in found])
        elif not found:
            terminal.note("No deliveries.")
        for one in () if as_json else found:
            _show(terminal, one)
        if len(found) == limit:
            terminal.note((f"There may be more. Add --before {found[-1].id}, or raise --limit.", "dim"))
        return 0

    command(work, as_json)


@app.command()
def resend(
    context: typer.Context,
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="All that have failed, in place of one.")] = False,
    run: OfRun = None,
    user: User = None,
    tenant: Tenant = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Have a worker send a delivery now, under the same id and with all its tries ahead of it."""

    async def work(terminal: Terminal) -> int:
        if failed == (id is not None):
            raise ConfigError("Give either a delivery's id or --failed. `rondel deliveries list` shows them.")
        where = _which(id, user, tenant, run)
        async with reader(read_config(context, config)) as runtime:
            if failed:
                due = await deliveries.resend_failed(runtime, where, _MOST_RESENT, login())
            else:
                due = [await deliveries.resend(runtime, where, login())]
            alive = [await runtime.has_worker(agent) for agent in {one.agent for one in due}]
        if as_json:
            terminal.json([one.to_json() for one in due] if failed else due[0].to_json())
        elif not due:
            terminal.note("No delivery has failed.")
        for one in () if as_json else due:
            terminal.print(f"{one.id} is {'due' if one.next_try_at else 'being sent'} now.")
        if len(due) == _MOST_RESENT:
            terminal.note(("There may be more. Run this again.", "dim"))
        if not all(alive):
            terminal.note(("No worker is alive. `rondel worker --until-idle` sends what is due.", "yellow"))
        return 0

    command(work, as_json)


def _which(id: str | None, user: str | None, tenant: str | None, run: str | None) -> Which:
    return Which(*submission.where(id, user, tenant)[:3], run)


def _show(terminal: Terminal, one: Delivery) -> None:
    if one.status == "failed":
        state = ("failed", "red")
    elif one.next_try_at:
        state = (f"next try {datetime.fromtimestamp(one.next_try_at).astimezone():%b %d %H:%M:%S}", "yellow")
    else:
        state = ("being sent", "yellow")
    terminal.print((one.id, "bold"), f"  {one.event} to {one.target}  ", state)
    whose = f"agent {one.agent} · tenant {one.tenant} · user {one.user or '-'} · {one.run_id}"
    terminal.print((f"  {whose} · failed tries: {one.failures}", "dim"))
    if one.error:
        terminal.print(f"  {one_line(one.error, 300)}")
    terminal.print()
