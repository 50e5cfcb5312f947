"""Tools from Model Context Protocol servers."""

from rondel.mcp.settings.toolset import MCP

__all__ = ["MCP"]
