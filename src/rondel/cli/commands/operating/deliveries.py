"""`rondel deliveries`."""

from datetime import datetime
from typing import Annotated, cast, get_args

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Before, Limit, login
from rondel.cli.terminal import Terminal, one_line
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.intake import submission
from rondel.service.operating import deliveries
from rondel.service.operating.deliveries import DeliveryFilter
from rondel.service.runs import Reach
from rondel.settings.delivery import Delivery, DeliveryStatus

app = typer.Typer(help="List and resend what has not reached its target.", no_args_is_help=True)

OfRun = Annotated[str | None, typer.Option("--run", metavar="ID", help="Only those of this run.")]


@command(app, "list")
async def list_deliveries(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    status: Annotated[str | None, typer.Option(help="pending or failed.", show_default="both")] = None,
    run: OfRun = None,
    limit: Limit = 100,
    before: Before = None,
) -> None:
    """List the deliveries that are pending or have failed, newest first."""
    if status is not None:
        checks.choice("--status", status, get_args(DeliveryStatus))
    where = _which(None, whose, run)._replace(status=cast(DeliveryStatus | None, status))
    async with reader(config) as runtime:
        found = await deliveries.search(runtime, where, checks.whole("--limit", limit), before)
    for one in terminal.listing(found, "No deliveries."):
        _show(terminal, one)
    terminal.note_if_full(found, limit)


@command(app)
async def resend(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="All that have failed, in place of one.")] = False,
    run: OfRun = None,
) -> None:
    """Have a worker send a delivery now, under the same id and with all its tries ahead of it."""
    if failed == (id is not None):
        raise ConfigError("Give either a delivery's id or --failed. `rondel deliveries list` shows them.")
    where = _which(id, whose, run)
    async with reader(config) as runtime:
        if failed:
            resent = deliveries.resend_all(runtime, where._replace(status="failed"), login())
            due = [one async for one in resent]
        else:
            due = [await deliveries.resend(runtime, where, login())]
        alive = [await runtime.has_worker(agent) for agent in {one.agent for one in due}]
    if terminal.as_json:
        terminal.json([one.to_json() for one in due] if failed else due[0].to_json())
    elif not due:
        terminal.note("No delivery has failed.")
    for one in () if terminal.as_json else due:
        terminal.print(f"{one.id} is {'due' if one.next_try_at else 'being sent'} now.")
    if not all(alive):
        terminal.note(("No worker is alive. `rondel worker --until-idle` sends what is due.", "yellow"))


def _which(id: str | None, whose: Reach, run: str | None) -> DeliveryFilter:
    return DeliveryFilter(*submission.where(id, **whose)[:3], run)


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
