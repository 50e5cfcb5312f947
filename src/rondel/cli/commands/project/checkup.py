"""`rondel check`. It downloads nothing, makes no database, and calls a model only for `--live`."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple

import typer

from rondel.agent import Agent
from rondel.cli.commands.project.exposure import Exposure
from rondel.cli.commands.project.tryout import try_model
from rondel.cli.opening import read_config
from rondel.cli.options import ConfigPath
from rondel.cli.terminal import Terminal
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.common.secrets import Secrets
from rondel.common.wording import dollars
from rondel.config import Config
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.runtime import Runtime
from rondel.service.operating import databases
from rondel.service.waits.misfits import misfits
from rondel.service.work import endpoints_of
from rondel.settings import channel
from rondel.settings.agent import MEMORY_TOOLS, AgentSettings
from rondel.settings.tenancy import Tenancy
from rondel.settings.tenant import Tenant
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import Toolset
from rondel.tools import deps
from rondel.tools.site import site_of
from rondel.triggers.settings import Trigger, by_name


class Finding(NamedTuple):
    subject: str
    ok: bool
    message: str
    warning: bool = False  # It needs a look, but does not fail the check.


class _Findings(list[Finding]):
    @contextlib.contextmanager
    def about(self, subject: str) -> Iterator[Callable[[str], None]]:
        """Records an error as a finding, once, so that one wrong thing does not hide the next."""
        try:
            yield lambda message: self.append(Finding(subject, True, message))
        except RondelError as error:
            if not any(finding.message == str(error) for finding in self):
                self.append(Finding(subject, False, str(error)))


async def check(
    terminal: Terminal,
    context: typer.Context,
    offline: Annotated[bool, typer.Option("--offline", help="Contact no provider or chat service.")] = False,
    live: Annotated[
        bool,
        typer.Option("--live", help="Try streaming, tools, a schema and usage on each model. It is billed."),
    ] = False,
    config: ConfigPath = None,
) -> int:
    """Check the settings, models, tools and database, and say how to mend what is wrong."""
    if live and offline:
        raise ConfigError("--live calls your models, so it cannot go with --offline.")
    findings, settings = _Findings(), None
    with findings.about("settings") as ok:
        settings = read_config(context, config)
        Runtime([], db=settings.db, worker=False, **settings.worker_settings())
        settings.require_agents()
        ok(settings.name)
    if settings:
        reachable = await _check_parts(findings, settings, offline)
        if live:
            await _try_live(findings, settings, reachable)

    passed = all(finding.ok for finding in findings)
    if terminal.as_json:
        terminal.json({"ok": passed, "checks": [finding._asdict() for finding in findings]})
    for subject, good, message, warning in findings:
        mark = ("warn   ", "yellow") if warning else ("ok     ", "green") if good else ("wrong  ", "red")
        (terminal.note if terminal.as_json else terminal.print)(mark, (f"{subject}: ", "bold"), message)
    return 0 if passed else 2


async def _check_parts(findings: _Findings, config: Config, offline: bool) -> list[Endpoint]:
    """Gives the models in which it found nothing wrong."""
    declared, agents = _load_agents(findings, config)
    tools = await _check_toolsets(findings, config, declared)
    _check_knowledge(findings, config)
    triggers: list[Trigger] = []
    tenants: list[Tenant] = []
    with findings.about("triggers"):
        by_name(triggers := config.triggers(), config.agent_names)
    await _check_channels(findings, config, offline)
    with findings.about("tenants"):
        tenants = config.tenants(with_models=False)
        config.tenant_finders()
    exposure = Exposure(tools, triggers, tenants)
    for agent in declared:
        findings.append(Finding(f"untrusted text in {agent.name}", True, exposure.describe(agent)))
    with findings.about("server"):
        config.server()
    endpoints, dbs = await _check_regions(findings, config, agents)
    with findings.about("secrets"):
        config.secrets()
    reachable = []
    for endpoint in endpoints:
        with findings.about(f"model {endpoint.name}") as ok:
            ok(await _check_model(endpoint, offline))
            reachable.append(endpoint)
    with findings.about("deps") as ok:
        if opener := config.deps():
            async with deps.opened(opener, Secrets(listed=config.secrets())):
                ok("opens")
    await _check_databases(findings, config, dbs, agents)
    await _check_fleet(findings, config)
    return reachable


def _load_agents(findings: _Findings, config: Config) -> tuple[list[Agent], list[Agent]]:
    """Those that load without their models, and those that also load with them."""
    without_models, with_models = [], []
    for name in config.model_names:
        with findings.about(f"model {name}"):
            config.model(name)
    for name in config.agent_names:
        with findings.about(f"agent {name}") as ok:
            without_models.append(agent := config.agent(name, with_models=False))
            ok(", ".join(f"{tool.name} ({tool.effect})" for tool in agent.tools.values()) or "no functions")
            with_models.append(config.agent(name))
    return without_models, with_models


async def _check_toolsets(
    findings: _Findings, config: Config, agents: list[Agent]
) -> dict[AgentSettings, list[Tool[..., Any]]]:
    """Gives each agent's tools, with those of its toolsets that opened."""
    offered: dict[Toolset, Sequence[Tool[..., Any]]] = {one: () for agent in agents for one in agent.toolsets}
    for toolset in offered:
        with findings.about(f"tools of {toolset!r}") as ok, site_of(config.db) as site:
            ok(await toolset.check(site))
            async with toolset.open(site.shared_by(offered)) as catalog:
                offered[toolset] = await catalog()
    return {
        agent: [*agent.tools.values(), *(tool for one in agent.toolsets for tool in offered[one])]
        for agent in agents
    }


def _check_knowledge(findings: _Findings, config: Config) -> None:
    for name in config.knowledge_names:
        with findings.about(f"knowledge {name}") as ok:
            if missing := [path for path in config.knowledge(name).paths if not path.exists()]:
                raise ConfigError(f"There is no folder or file {missing[0]}.")
            ok("its paths exist")
    with findings.about("embedder"):
        config.embedder()


async def _check_regions(
    findings: _Findings, config: Config, agents: list[Agent]
) -> tuple[list[Endpoint], dict[str, str]]:
    """Gives every model that a worker of any region could call, and what to call each database."""
    endpoints: dict[tuple[str, str], Endpoint] = {}
    dbs = {}
    for region in (*config.region_names, None):
        with findings.about(f"region {region}" if region else "tenants"):
            config.choose_region(region)
            dbs[config.db] = f"database of {region}" if region else "database"
            tenancy = Tenancy(config.tenants(), config.regions(), region)
            await _check_tool_names(tenancy, agents, config.db)
            for agent in agents:
                with findings.about(f"model of {agent.name}"):
                    found = endpoints_of(agent, config.env, tenancy)
                    endpoints |= {(one.name, one.target.base_url): one for one in found}
    return list(endpoints.values()), dbs


async def _check_databases(
    findings: _Findings, config: Config, dbs: Mapping[str, str], agents: list[Agent]
) -> None:
    for db, subject in dbs.items():
        with findings.about(subject) as ok:
            Runtime([], db=db, worker=False, fleet=config.fleet())  # This checks the address and the fleet.
            ok(await asyncio.to_thread(databases.check, db))
            stranded, warnings = await misfits(db, agents, config.agent_names)
            findings += (Finding("waiting runs", False, one) for one in stranded)
            findings += (Finding("waiting runs", True, one, warning=True) for one in warnings)


async def _check_fleet(findings: _Findings, config: Config) -> None:
    with findings.about("temporal") as ok:
        if (fleet := config.fleet()) and fleet.temporal:
            from rondel.scheduler.temporal import check as temporal

            said, is_fair = await temporal.verify(fleet)
            ok(f"{said}, and its fairness is on" if is_fair else said)
            if not is_fair:
                findings.append(Finding("temporal", True, temporal.UNFAIR, warning=True))
    with findings.about("valkey") as ok:
        if (fleet := config.fleet()) and fleet.valkey:
            from rondel.service import valkey

            ok(await valkey.check(fleet))


async def _check_channels(findings: _Findings, config: Config, offline: bool) -> None:
    sound: list[channel.Channel] = []
    for name in config.channel_names:
        from rondel.service.chat import channels

        with findings.about(f"channel {name}") as ok:
            channel.by_name([*sound, one := config.channel(name)], config.agent_names)
            sound.append(one)
            if not config.tenant_finders():
                config.choose_region(None, one.tenant)
                config.choose_region(None)
            ok(await channels.check(one, offline=offline))


async def _try_live(findings: _Findings, config: Config, endpoints: list[Endpoint]) -> None:
    async def one(endpoint: Endpoint) -> _Findings:
        found = _Findings()
        with found.about(f"model {endpoint.name}"):
            for subject, good, message in await try_model(endpoint.model, config.env, config.secrets()):
                found.append(Finding(f"{subject} on {endpoint.name}", good, message))
        return found

    for found in await asyncio.gather(*map(one, endpoints)):
        findings += found


async def _check_tool_names(tenancy: Tenancy, agents: list[Agent], db: str) -> None:
    """Checks the tools that tenants name.

    A misspelt one under `approval` would let the real tool run unasked.
    """
    listed = [(name, one) for one in tenancy.served.values() for name in (*one.approval, *(one.tools or ()))]
    if not (listed and agents):
        return
    known = {name for agent in agents for name in (*agent.tools, *(MEMORY_TOOLS if agent.memory else ()))}
    with site_of(db) as site:
        for toolset in {toolset for agent in agents for toolset in agent.toolsets}:
            async with toolset.open(site) as catalog:
                known |= {tool.name for tool in await catalog()}
    for name, tenant in listed:
        if not any(fnmatchcase(tool, name) for tool in known):
            raise ConfigError(
                f"The tenant {tenant.name} names {name!r}, which is no tool. {nearest(name, known)}"
            )


async def _check_model(endpoint: Endpoint, offline: bool) -> str:
    if endpoint.is_local:
        return local.check(endpoint.gguf)
    if not offline:
        endpoint.connect()
        try:
            if problem := await endpoint.probe():
                raise ConfigError(Secrets(endpoint.secrets).redact(problem))
        finally:
            await endpoint.close()
    rates = endpoint.tariff.rates(0, time.time())
    price = "no known price"
    if rates:
        input, output = (dollars(rate * 10**6) for rate in rates[:2])
        price = f"{input} in and {output} out per million tokens"
    if endpoint.model.via:
        return f"has a provider of your own, which only --live calls; {price}"
    return f"{endpoint.target.origin} {'was not contacted' if offline else 'answers'}; {price}"
