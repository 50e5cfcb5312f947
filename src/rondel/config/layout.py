"""What rondel.toml may hold. Each table's keys are the fields of the class that is made from it."""

import dataclasses
from typing import Annotated, Any

from rondel.common.checks import Pause, Seconds, Whole
from rondel.common.declare import setting, settings, written
from rondel.core.costs.budget import Budget
from rondel.settings.agent import AgentSettings
from rondel.settings.channel import Channel
from rondel.settings.delivery import Function, Targets, Webhook
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.spend import SpendSetting
from rondel.settings.tenant import Region, Tenant
from rondel.settings.workflow import OnUnknown
from rondel.triggers.settings import Trigger

# Toolsets are named by text, so that only a file that uses one imports it.
MCP = "rondel.mcp:MCP"
BUILT_IN_TOOLS = {
    name: f"rondel.builtin:{name.title()}"
    for name in ("shell", "files", "http", "browser", "reminders", "ask")
}


@settings
class WorkflowTable:
    """A key that is left out keeps what `@workflow` was given."""

    function: str = dataclasses.field(metadata={"description": "The workflow, as file.py:name."})
    description: str = setting(None, "What an agent's model is told of it.")
    agents: list[str] = setting(None, "The agents and workflows that it runs.")
    tools: list[str] = setting(None, "The toolsets whose tools its steps call by name.")
    hooks: list[str] = setting(None, "Objects with before_run, before_leg or after_leg.")
    budget: Annotated[Any, written(Budget)] = setting(None, "The most that one run may use, with its agents.")
    spend: SpendSetting = setting(None, "Daily and monthly caps on all its runs together.")
    deliver: Targets = setting(None, "Where its results and approval requests are sent.")
    on_unknown: OnUnknown = setting(None, "Whether an interrupted write step raises, or staff are asked.")
    approval_seconds: Seconds = setting(None, "The seconds until an approval or a question expires.")
    max_input_chars: Whole = setting(None, "The longest input.")
    public: bool = setting(None, "Whether callers with the role user may reach it.")


@settings
class TopLevel:
    db: str = setting("rondel.db", "A SQLite file, :memory:, or a postgresql:// address.")
    deps: str = setting(None, "The code that opens what tools get as ctx.deps, as file.py:name.")
    deps_per_call: str = setting(None, "The code that opens ctx.deps for each call, such as a session.")
    find_tenant: str = setting(None, "The function that finds a tenant which is not listed, as file.py:name.")
    secrets: list[str] = setting(None, "More values to keep out of results, answers and logs.")
    lease_seconds: Seconds = setting(None, "How soon a dead worker's runs are taken over.")
    drain_seconds: Pause = setting(None, "How long a shutdown waits for work in flight.")
    concurrency: Whole = setting(None, "The most runs at once.")
    tones: dict[str, str] = setting(None, "A tone for each segment of the profile.")
    timezone: str = setting(None, "The IANA time zone of a person whose profile names none.")
    embedder: Embedder = setting(None, "The model that turns text into vectors.")
    server: Server = setting(None, "The HTTP service.")
    fleet: Fleet = setting(None, "Temporal and Valkey, for a large fleet.")
    otel: Otel = setting(None, "Where OpenTelemetry spans are sent.")
    models: dict[str, Annotated[Any, written(Model)]] = setting(None, "Models, by the names that agents use.")
    mcp: dict[str, Annotated[Any, written(MCP)]] = setting(None, "MCP servers, for tools such as mcp:NAME.")
    builtin: Annotated[Any, written(BUILT_IN_TOOLS)] = setting(None, "For tools such as builtin:shell.")
    knowledge: dict[str, Annotated[Any, written(Knowledge)]] = setting(None, "Bodies of documents, by name.")
    triggers: dict[str, Annotated[Any, written(Trigger)]] = setting(None, "Schedules and webhooks, by name.")
    channels: dict[str, Annotated[Any, written(Channel)]] = setting(None, "Chat services, by name.")
    regions: dict[str, Annotated[Any, written(Region)]] = setting(None, "Regions to pin tenants to, by name.")
    tenants: dict[str, Annotated[Any, written(Tenant)]] = setting(None, "Tenants and their rules, by name.")
    agents: dict[str, Annotated[Any, written(AgentSettings)]] = setting(None, "Agents, by name.")
    workflows: dict[str, Annotated[Any, written(WorkflowTable)]] = setting(None, "Workflows, by name.")


def keys_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    """A table's heading gives its `name`, except for a provider's model and for a target of `deliver`."""
    named_by_key = cls in (Model, Embedder, Webhook, Function)
    return {one.name: one for one in dataclasses.fields(cls) if one.name != "name" or named_by_key}
