"""What a user declares of an MCP server. Nothing here imports the SDK, which is slow to load."""
