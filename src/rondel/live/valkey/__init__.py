"""Valkey carries a fleet's live text and wake-ups, and holds its limits. No result depends on it."""

from rondel.common.errors import missing_extra

try:
    import limits  # noqa: F401
    import valkey  # noqa: F401
except ImportError:
    raise missing_extra("Valkey", "valkey") from None
