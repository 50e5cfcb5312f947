"""Rondel: a runtime for AI agents that you can leave running."""

from typing import TYPE_CHECKING

from rondel.agent import Agent, Workflow, workflow
from rondel.client import Client
from rondel.common.errors import (
    ConfigError,
    Conflict,
    NotFound,
    OutcomeUnknown,
    Refuse,
    Retry,
    RondelError,
    RunError,
    StoreError,
    ThreadFull,
    ToolError,
)
from rondel.core.bulk import BulkResult
from rondel.core.costs.bill import Bill
from rondel.core.costs.budget import Budget
from rondel.core.costs.money import Price
from rondel.core.costs.usage import Usage
from rondel.core.feedback import Feedback
from rondel.core.files import File
from rondel.core.outputs import OutputFile
from rondel.core.run import Citation, Event, Run
from rondel.core.waits.agent_pause import AgentPause
from rondel.core.waits.approval import Approval, StandingApproval
from rondel.core.waits.pauses import Deferred, Question, Wait
from rondel.core.waits.reminder import Reminder
from rondel.runtime import Runtime
from rondel.settings.channel import Channel
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.hooks import LegInfo
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.spend import Spend
from rondel.settings.tenant import Region, Tenant
from rondel.settings.tools.tool import Tool, ToolContext, tool
from rondel.triggers.settings import Trigger
from rondel.workflows.flow import Flow

if TYPE_CHECKING:
    from rondel.server.auth.caller import Caller
else:

    def __getattr__(name):
        # Only a program that serves HTTP should pay for importing the server.
        if name != "Caller":
            raise AttributeError(f"module 'rondel' has no attribute {name!r}")
        from rondel.server.auth.caller import Caller

        return Caller


__all__ = [
    "Agent",
    "AgentPause",
    "Approval",
    "Bill",
    "Budget",
    "BulkResult",
    "Caller",
    "Channel",
    "Citation",
    "Client",
    "ConfigError",
    "Conflict",
    "Deferred",
    "Embedder",
    "Event",
    "Feedback",
    "File",
    "Fleet",
    "Flow",
    "Knowledge",
    "LegInfo",
    "Model",
    "NotFound",
    "Otel",
    "OutcomeUnknown",
    "OutputFile",
    "Price",
    "Question",
    "Refuse",
    "Region",
    "Reminder",
    "Retry",
    "RondelError",
    "Run",
    "RunError",
    "Runtime",
    "Server",
    "Spend",
    "StandingApproval",
    "StoreError",
    "Tenant",
    "ThreadFull",
    "Tool",
    "ToolContext",
    "ToolError",
    "Trigger",
    "Usage",
    "Wait",
    "Workflow",
    "tool",
    "workflow",
]
