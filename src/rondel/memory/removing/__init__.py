"""Forgetting and correcting, with all that repeats what goes."""
