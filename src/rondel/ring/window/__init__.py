"""Keeps a long run inside its model's window: compaction, reading stored results again, and tool search."""
