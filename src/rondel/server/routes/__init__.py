"""Rondel's own API."""
