"""The SDK logs addresses and whole messages. What it logs on our behalf is redacted, and for debugging."""

import logging
from contextvars import ContextVar

from rondel.common.secrets import Secrets

log = logging.getLogger("rondel")

_LOUD = ("client", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher", "httpx2")
_secrets: ContextVar[Secrets | None] = ContextVar("secrets", default=None)


def divert(secrets: Secrets) -> None:
    """For this task and those that it starts. The application's own use of the SDK is logged as ever."""
    _secrets.set(secrets)
    for name in _LOUD:
        logging.getLogger(name).addFilter(_keep)


def _keep(record: logging.LogRecord) -> bool:
    if (secrets := _secrets.get()) is None:
        return True
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s: %s", record.name, secrets.redact(record.getMessage())[:1000])
    return False
