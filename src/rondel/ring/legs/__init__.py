"""A tool's call, from its checks and the gate to its result."""
