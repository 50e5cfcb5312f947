"""Agents as models, for OpenAI's clients."""
