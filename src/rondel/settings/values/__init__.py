"""The kinds of value that settings hold, each with its checks."""
