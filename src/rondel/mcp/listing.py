"""Reads a server's list of tools. One that breaks the protocol is left out, and the rest stay."""

from dataclasses import dataclass, field
from typing import Any

from mcp import Client

from rondel.common.secrets import Secrets
from rondel.mcp import limits
from rondel.mcp.catalog import ListedTool

_SHOWN_PROBLEMS = 20
# Until `read` takes them out, the tools that are left out travel under this key of the page's `_meta`.
_LEFT_OUT = "rondel/left-out"


@dataclass
class Listing:
    tools: list[ListedTool] = field(default_factory=list)  # In the order of their names.
    problems: list[str] = field(default_factory=list)


async def read(client: Client, server: str, secrets: Secrets) -> Listing:
    found: dict[str, ListedTool] = {}
    problems: list[str] = []
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        for tool in page.tools:
            description = secrets.redact(tool.description or "")
            found.setdefault(tool.name, ListedTool(tool.name, description, tool.input_schema))
        for name, why in (page.meta or {}).get(_LEFT_OUT, ()):
            problems.append(f"The tool {name!r} of the MCP server {server} is left out. {why}")
        del problems[_SHOWN_PROBLEMS:]
        more = page.next_cursor not in cursors
        if len(found) > limits.TOOLS or (more and len(cursors) == limits.PAGES):
            problems.append(
                f"The MCP server {server} lists more than {limits.TOOLS:,} tools or {limits.PAGES} pages. "
                "The rest are left out."
            )
        elif more:
            cursors.append(page.next_cursor)
            continue
        return Listing([found[name] for name in sorted(found)[: limits.TOOLS]], problems)


async def drop_broken_tools(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which refuses a whole page for any fault in one tool."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    kept, left_out = [], []
    for listed in result["tools"]:
        tool = listed if isinstance(listed, dict) else {}
        if why := _fault(tool):
            left_out.append((str(tool.get("name", ""))[:200], why))
        else:
            # Its other fields, such as an output schema or annotations, are never used, so none can be wrong.
            texts = (tool.get(key) for key in ("description", "title"))
            description = next((text for text in texts if text and isinstance(text, str)), "")
            kept.append(
                {"name": tool["name"], "description": description, "inputSchema": tool["inputSchema"]}
            )
    return {**result, "tools": kept, "_meta": {_LEFT_OUT: left_out[:_SHOWN_PROBLEMS]}}


def _fault(tool: dict[str, Any]) -> str | None:
    schema = tool.get("inputSchema")
    if not isinstance(tool.get("name"), str):
        return "It has no name."
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return 'Its inputSchema lacks "type": "object".'
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not (
        isinstance(properties, dict) and all(isinstance(one, dict | bool) for one in properties.values())
    ):
        return "Its schema is not valid: `properties` must hold a schema for each name."
    if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
        return "Its schema is not valid: `required` must be a list of names."
    if not isinstance(schema.get("$schema", ""), str):
        return "Its schema is not valid: `$schema` must be an address."
    return None
