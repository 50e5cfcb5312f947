"""Workflows: runs in which a plain async function takes the model's place."""
