"""What every layer may use: errors, limits, ids, JSON text and threads."""
