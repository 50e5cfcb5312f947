"""Storing what is learned or imported."""
