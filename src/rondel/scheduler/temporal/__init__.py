"""The scheduler of a large fleet. Temporal says who does what and when, and the tables say what is so."""
