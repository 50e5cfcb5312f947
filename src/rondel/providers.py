"""For a provider of your own: `Model("acme:large", via=provider)`. Budgets and retries still apply."""

from rondel.core.calls.provider import Finish, Message, Provider, ProviderError, Reasoning, Request, ToolCall

__all__ = ["Finish", "Message", "Provider", "ProviderError", "Reasoning", "Request", "ToolCall"]
