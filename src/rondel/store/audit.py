"""The audit: who did what, under pseudonyms and with no message text."""

from collections.abc import Mapping
from typing import Any

from rondel.store.transaction import Transaction


def record(
    tx: Transaction,
    action: str,
    *,
    tenant: str,
    user: str | None = None,
    by: str | None = None,
    run_id: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> None:
    """`user` is whom it concerns, and `by` is who did it."""
