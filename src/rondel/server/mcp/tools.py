"""What an MCP client is offered: a tool for each agent that it may reach, and nothing that decides."""

import re
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from rondel.server import intake
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.schema import output_schema
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.workflow import WorkflowSettings

_ABOUT = (
    "Each tool is an agent. A call may come to wait for a person's approval, which you cannot give. Tell the "
    "person, and later make the same call again: it starts nothing new, and gives the outcome."
)
_THREAD = {
    "type": "string",
    "minLength": 1,
    "maxLength": 200,
    "description": "Any name. Calls with the same one are one conversation. Without it, a call stands alone.",
}


def agents_by_tool(api: Api, caller: Caller) -> dict[str, AgentSettings]:
    """The caller's agents by the names of their tools, which have no spaces and no letters outside ASCII."""
    named: dict[str, AgentSettings] = {}
    for agent in sorted(intake.agents_of(api, caller), key=lambda name: name != _mcp_tool_name(name)):
        name = _mcp_tool_name(agent)
        while name in named:
            name += "_"
        named[name] = api.runtime.agents[agent]
    return named


def _mcp_tool_name(agent: str) -> str:
    return re.sub("[^A-Za-z0-9_.-]", "_", agent)


def structure_of(agent: AgentSettings) -> dict[str, Any] | None:
    """The output schema to declare, if any.

    Older clients take only an object, and after a hand-off the answer may have another agent's type.
    """
    schema = None if agent.handoffs else output_schema(agent.output)
    return schema if schema and schema.get("type") == "object" else None


def _described(name: str, agent: AgentSettings) -> types.Tool:
    is_workflow = isinstance(agent, WorkflowSettings)
    tool = agent.as_tool() if isinstance(agent, WorkflowSettings) else SubAgent(agent.name, agent.description)
    schema = tool.signature.schema
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema={
            **schema,
            "properties": schema["properties"] | ({} if is_workflow else {"thread": _THREAD}),
        },
        output_schema=structure_of(agent),
    )


def server_for(api: Api, caller: Caller, on_call: Any) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*one) for one in agents_by_tool(api, caller).items()])

    server = Server(
        "rondel",
        version=version("rondel"),
        instructions=_ABOUT,
        on_list_tools=list_tools,
        on_call_tool=on_call,
    )
    server.middleware.clear()  # Its spans would carry errors' text, past Rondel's own tracing.
    return server
