"""A command's settings, and runtimes that work on nothing."""

import contextlib
import os
from pathlib import Path
from typing import Any

import typer

from rondel.cli.options import ConfigPath
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.runtime import Runtime
from rondel.service.operating import databases
from rondel.service.operating.databases import MEMORY
from rondel.settings.fleet import Fleet

_DEFAULT_CONFIG = Path("rondel.toml")


def read_config(context: typer.Context, config: ConfigPath = None) -> Config:
    """`--config` may come before the command or after it. `--tenant` or `--region` chooses the database."""
    path = config or context.obj
    settings = Config.read(path or _DEFAULT_CONFIG) if path or _DEFAULT_CONFIG.exists() else Config.built_in()
    # The process is ours, so tools may read .env through os.environ. The path in RONDEL_DB is relative
    # to the file that it is in, which only Config knows.
    os.environ.update({name: settings.env[name] for name in settings.dotenv if name != "RONDEL_DB"})
    settings.choose_region(context.params.get("region"), context.params.get("tenant"))
    return settings


def only_agent(config: Config, agent: str | None) -> str | None:
    """For a command that works with one agent."""
    if agent is None and len(config.agent_names) > 1:
        raise ConfigError(
            f"Choose an agent with --agent. {config.name} has: {', '.join(config.agent_names)}."
        )
    return agent


def fleet_of(config: Config) -> Fleet | None:
    """For a command that works on nothing. It needs none of the fleet's secrets, but is slower without."""
    with contextlib.suppress(ConfigError):
        return config.fleet() if "://" in config.db else None
    return None


def require_database(config: Config) -> None:
    """In the wrong folder, a command would act on an empty database, and seem to have worked."""
    if not databases.exists(config.db):
        raise ConfigError(
            f"There is no database at {config.db}. Go to the project's folder, or give --config."
        )


def reader(config: Config) -> Runtime:
    """Works on nothing, imports no tool, and makes no database where there is none."""
    db = config.db if databases.exists(config.db) else MEMORY
    return Runtime([], db=db, worker=False, fleet=fleet_of(config))


def writer(config: Config) -> Runtime:
    """Works on nothing and imports no tool. It has the embedder, for memory and knowledge."""
    return Runtime(
        [], db=config.db, worker=False, embedder=config.embedder(), env=config.env, fleet=fleet_of(config)
    )


def light_runtime(config: Config, *, with_agents: bool = False) -> Runtime:
    """Needs no model's key and no webhook's secret. The agents say where the workspaces are."""
    require_database(config)
    light: dict[str, Any] = {
        "worker": False,
        "triggers": [],
        "channels": [],
        "server": None,
        "embedder": None,
    }
    return Runtime(**config.runtime_arguments(light if with_agents else light | {"agents": []}))
