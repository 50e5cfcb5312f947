"""The `reminders` tools."""
