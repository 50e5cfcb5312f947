"""`rondel keys`."""

from typing import Annotated, cast

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import Id, Tenant
from rondel.cli.terminal import Terminal
from rondel.common.clock import iso
from rondel.config import Config
from rondel.runtime import Runtime
from rondel.service.operating import keys
from rondel.service.operating.keys import Key
from rondel.service.runs import Reach
from rondel.settings.server import Role

app = typer.Typer(help="Make, list and revoke keys for the HTTP API.", no_args_is_help=True)

RegionName = Annotated[str | None, typer.Option("--region", help="A region has keys of its own.")]


@command(app)
async def create(
    terminal: Terminal,
    config: Config,
    whose: Reach,
    role: Annotated[str, typer.Option(help="admin, service, approver or user.")],
    name: Annotated[str | None, typer.Option(help="Whose it is. Their decisions record it.")] = None,
    region: RegionName = None,
) -> None:
    """Make a key and print it, once. An admin key without --tenant spans all tenants."""
    async with Runtime([], db=config.db, worker=False) as runtime:
        key, secret = await keys.create(runtime, cast(Role, role), **whose, name=name)
    note = f"{_describe(key)}\nKeep the key now. It cannot be shown again."
    terminal.result({"id": key.id, "key": secret}, secret, note)


@command(app, "list")
async def list_keys(
    terminal: Terminal, config: Config, tenant: Tenant = None, region: RegionName = None
) -> None:
    """List keys, with the revoked ones."""
    async with reader(config) as runtime:
        found = await keys.every(runtime, tenant)
    for key in terminal.listing(found, "No keys. Make one with: rondel keys create --role service"):
        terminal.print((_describe(key), "dim" if key.revoked_at else ""))


@command(app)
async def revoke(terminal: Terminal, config: Config, id: Id, region: RegionName = None) -> None:
    """Stop a key from working, in every running server. Its open streams end."""
    async with reader(config) as runtime:
        key = await keys.revoke(runtime, id)
    terminal.result(key.to_json(), _describe(key))


def _describe(key: Key) -> str:
    facts = [
        key.name,
        key.role,
        f"tenant {key.tenant}" if key.tenant else "all tenants",
        key.user and f"user {key.user}",
        f"revoked {iso(key.revoked_at)[:10]}" if key.revoked_at else f"made {iso(key.created_at)[:10]}",
    ]
    return f"{key.id}  {' · '.join(filter(None, facts))}"
