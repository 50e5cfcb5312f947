"""`rondel keys`."""

from typing import Annotated, cast

import typer

from rondel.cli.options import AsJson, ConfigPath, Tenant, User, read_config, reader
from rondel.cli.terminal import Terminal, command
from rondel.common.clock import iso
from rondel.runtime import Runtime
from rondel.service import keys
from rondel.service.keys import Key
from rondel.settings.server import Role

app = typer.Typer(help="Make, list and revoke keys for the HTTP API.", no_args_is_help=True)

RegionName = Annotated[str | None, typer.Option("--region", help="A region has keys of its own.")]


@app.command()
def create(
    context: typer.Context,
    role: Annotated[str, typer.Option(help="admin, service, approver or user.")],
    tenant: Tenant = None,
    user: User = None,
    name: Annotated[str | None, typer.Option(help="Whose it is. Their decisions record it.")] = None,
    region: RegionName = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, once. An admin key without --tenant spans all tenants."""

    async def work(terminal: Terminal) -> int:
        settings = read_config(context, config)
        async with Runtime([], db=settings.db, worker=False) as runtime:
            key, secret = await keys.create(runtime, cast(Role, role), tenant=tenant, user=user, name=name)
        if as_json:
            terminal.json({"id": key.id, "key": secret})
        else:
            terminal.print(secret)
            terminal.note(f"{_describe(key)}\nKeep the key now. It cannot be shown again.")
        return 0

    command(work, as_json)


@app.command("list")
def list_keys(
    context: typer.Context,
    tenant: Tenant = None,
    region: RegionName = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List keys, with the revoked ones."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            found = await keys.every(runtime, tenant)
        if as_json:
            terminal.json([key.to_json() for key in found])
        elif not found:
            terminal.note("No keys. Make one with: rondel keys create --role service")
        for key in () if as_json else found:
            terminal.print((_describe(key), "dim" if key.revoked_at else ""))
        return 0

    command(work, as_json)


@app.command()
def revoke(
    context: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID")],
    region: RegionName = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Stop a key from working, in every running server. Its open streams end."""

    async def work(terminal: Terminal) -> int:
        async with reader(read_config(context, config)) as runtime:
            key = await keys.revoke(runtime, id)
        if as_json:
            terminal.json(key.to_json())
        else:
            terminal.print(_describe(key))
        return 0

    command(work, as_json)


def _describe(key: Key) -> str:
    facts = [
        key.name,
        key.role,
        f"tenant {key.tenant}" if key.tenant else "all tenants",
        key.user and f"user {key.user}",
        f"revoked {iso(key.revoked_at)[:10]}" if key.revoked_at else f"made {iso(key.created_at)[:10]}",
    ]
    return f"{key.id}  {' · '.join(filter(None, facts))}"
