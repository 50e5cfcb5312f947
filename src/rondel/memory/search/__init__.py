"""Finding the memories that fit a query."""
