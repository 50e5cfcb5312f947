"""Runs, and what they wait for, for a person to read."""
