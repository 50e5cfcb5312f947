"""Answering, steering and scheduling runs."""
