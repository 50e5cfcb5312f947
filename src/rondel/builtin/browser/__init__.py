"""The browser tools."""
