"""Approvals, questions and reminders."""
