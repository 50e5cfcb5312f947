"""The HTTP tools, and the rules on where any tool may connect."""
