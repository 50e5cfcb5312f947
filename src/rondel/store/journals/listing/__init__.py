"""Finding runs and their calls by filter."""
