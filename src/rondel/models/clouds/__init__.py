"""Azure, Bedrock and Vertex. Each module has `wire_for(model, env)`, and is imported on first use."""
