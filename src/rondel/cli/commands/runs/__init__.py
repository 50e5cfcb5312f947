"""`rondel runs`."""
