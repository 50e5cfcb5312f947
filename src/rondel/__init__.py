"""Rondel: a runtime for AI agents that you can leave running."""

from rondel.client import Client
from rondel.core.agent import Agent
from rondel.core.approval import Approval
from rondel.core.budget import Budget
from rondel.core.embedder import Embedder
from rondel.core.errors import (
    ConfigError,
    Conflict,
    NotFound,
    OutcomeUnknown,
    RondelError,
    RunError,
    StoreError,
    ThreadFull,
    ToolError,
)
from rondel.core.files import File
from rondel.core.knowledge import Knowledge
from rondel.core.model import Model
from rondel.core.money import Price
from rondel.core.otel import Otel
from rondel.core.run import Citation, Event, Run, Usage
from rondel.core.server import Server
from rondel.core.spend import Spend
from rondel.core.tenant import Region, Tenant
from rondel.core.tool import Tool, ToolContext, tool
from rondel.runtime import Runtime
from rondel.triggers.settings import Trigger

__all__ = [
    "Agent",
    "Approval",
    "Budget",
    "Citation",
    "Client",
    "ConfigError",
    "Conflict",
    "Embedder",
    "Event",
    "File",
    "Knowledge",
    "Model",
    "NotFound",
    "Otel",
    "OutcomeUnknown",
    "Price",
    "Region",
    "RondelError",
    "Run",
    "RunError",
    "Runtime",
    "Server",
    "Spend",
    "StoreError",
    "Tenant",
    "ThreadFull",
    "Tool",
    "ToolContext",
    "ToolError",
    "Trigger",
    "Usage",
    "tool",
]
