"""Checks a message or a decision before it is stored."""
