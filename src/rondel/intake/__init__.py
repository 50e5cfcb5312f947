"""Checks a message, a decision or a request in the same way for a runtime and for a `Client`."""
