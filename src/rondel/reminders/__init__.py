"""Reminders: messages that wait in a table of their own, and become runs when they are due."""
