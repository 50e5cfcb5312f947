"""Runs, their journals, their threads and what they wait for."""
