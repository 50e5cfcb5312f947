"""How messages reach an MCP server and come back: over HTTP, or through the pipes of a child process."""
