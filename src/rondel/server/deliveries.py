"""The outbox's routes."""

from rondel.server.access import routes

router = routes("deliveries")
