"""Tools from Model Context Protocol servers."""

from rondel.mcp.toolset import MCP

__all__ = ["MCP"]
