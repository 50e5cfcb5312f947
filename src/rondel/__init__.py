"""Rondel: a runtime for AI agents that you can leave running."""

from rondel.core.agent import Agent
from rondel.core.budget import Budget
from rondel.core.errors import (
    ConfigError,
    Conflict,
    NotFound,
    RondelError,
    RunError,
    StoreError,
    ThreadFull,
    ToolError,
)
from rondel.core.model import Model
from rondel.core.money import Price
from rondel.core.run import Event, Run, Usage
from rondel.core.tool import Tool, ToolContext, tool
from rondel.runtime import Runtime

__all__ = [
    "Agent",
    "Budget",
    "ConfigError",
    "Conflict",
    "Event",
    "Model",
    "NotFound",
    "Price",
    "RondelError",
    "Run",
    "RunError",
    "Runtime",
    "StoreError",
    "ThreadFull",
    "Tool",
    "ToolContext",
    "ToolError",
    "Usage",
    "tool",
]
