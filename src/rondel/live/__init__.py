"""Carries a run's text and news to those who follow it, in this process or another."""
