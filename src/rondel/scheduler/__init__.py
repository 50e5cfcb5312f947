"""Decides who drives which run or job, and when."""
