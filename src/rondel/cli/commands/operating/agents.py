"""`rondel agents`."""

import shlex
from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import light_runtime, reader, require_database
from rondel.cli.options import By, login
from rondel.cli.terminal import Terminal, one_line
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.core.waits.agent_pause import AgentPause
from rondel.settings.agent import AgentSettings

app = typer.Typer(help="List, pause and resume agents.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The agent's name.")]
ForTenant = Annotated[str | None, typer.Option("--tenant", help="Only for this tenant.", show_default="all")]


@command(app, "list")
async def agents_list(terminal: Terminal, config: Config, tenant: ForTenant = None) -> None:
    """List the agents, with their pauses and whether they have a worker."""
    async with reader(config) as runtime:
        pauses = await runtime.paused(tenant=tenant)
        names = list(dict.fromkeys([*config.agent_names, *(one.agent for one in pauses)]))
        has_worker = {name: await runtime.has_worker(name) for name in names}
    by_agent = {name: [one for one in pauses if one.agent == name] for name in names}
    if terminal.as_json:
        return terminal.json(
            [
                {
                    "name": name,
                    "paused": any(one.tenant in (None, tenant) for one in own),
                    "pauses": [one.to_json() for one in own],
                    "has_worker": has_worker[name],
                }
                for name, own in by_agent.items()
            ]
        )
    for name, own in by_agent.items():
        state = "; ".join(map(_in_words, own)) or ("active" if has_worker[name] else "no worker")
        style = "green" if state == "active" else "yellow"
        terminal.print((name.ljust(max(map(len, names)) + 2), "bold"), (state, style))


def _in_words(pause: AgentPause) -> str:
    return f"paused for {_whom(pause.tenant)} since {pause.since.astimezone():%b %d %H:%M}"


def _whom(tenant: str | None) -> str:
    return f"the tenant {one_line(tenant, 100)}" if tenant else "all tenants"


@command(app)
async def pause(
    terminal: Terminal, config: Config, name: Name, tenant: ForTenant = None, by: By = None
) -> None:
    """Stop an agent's runs before their next leg or model call, on every worker. New ones queue."""
    require_database(config)
    async with reader(config) as runtime:
        try:
            made = await runtime.pause(_declared(config, name), tenant=tenant, by=by or login())
        except ConfigError:
            # Only the agents' code names a sub-agent that has had no run. It is not imported for the others,
            # since it may be what is broken.
            async with light_runtime(config, with_agents=True) as with_agents:
                made = await with_agents.pause(name, tenant=tenant, by=by or login())
    undo = shlex.join(["rondel", "agents", "resume", name, *(["--tenant", tenant] if tenant else [])])
    note = f"A call that is under way will finish. To go on: {undo}"
    terminal.result(made.to_json(), f"{name} is {_in_words(made)}.", note)


@command(app)
async def resume(
    terminal: Terminal, config: Config, name: Name, tenant: ForTenant = None, by: By = None
) -> None:
    """Let a paused agent's runs go on from where they stopped."""
    require_database(config)
    async with reader(config) as runtime:
        was_paused = await runtime.resume(_declared(config, name), tenant=tenant, by=by or login())
        left = [one for one in await runtime.paused(tenant=tenant) if one.agent == name]
    line = f"{name} is resumed for {_whom(tenant)}." if was_paused else f"{name} was not paused."
    note = " ".join(f"It is still {_in_words(one)}." for one in left)
    terminal.result({"agent": name, "was_paused": was_paused}, line, note)


def _declared(config: Config, name: str) -> AgentSettings | str:
    """Any other name is checked against the database."""
    return AgentSettings(name) if name in config.agent_names else name
