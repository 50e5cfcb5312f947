"""Delivers results and requests for approval."""
