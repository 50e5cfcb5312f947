"""The job that sends a run's spans."""

from rondel.scheduling.jobs import Kind

KINDS: dict[str, Kind] = {}
