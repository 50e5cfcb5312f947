"""A tool as its author declares it, and as a model is told of it."""
