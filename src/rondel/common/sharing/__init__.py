"""Shares a limited thing fairly among callers: a rate, a queue or a pool of processes."""
