"""What comes before a run's first pass."""
