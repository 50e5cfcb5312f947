"""The documents that everyone shares."""
