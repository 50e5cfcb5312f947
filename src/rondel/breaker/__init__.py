"""The breaker. Every model call is reserved, sent and settled here."""
