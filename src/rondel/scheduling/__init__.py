"""Who works on which run, and who is told."""
