"""Serving MCP: each agent is a tool. The SDK is imported at the first request."""
