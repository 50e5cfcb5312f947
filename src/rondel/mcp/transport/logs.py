"""Redacts what the SDK logs on our behalf, which includes URLs and whole messages, and lowers it to DEBUG."""

import logging
from contextvars import ContextVar

from rondel.common.secrets import Secrets

log = logging.getLogger("rondel")

_LOUD = ("client", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher", "httpx2")
_secrets: ContextVar[Secrets | None] = ContextVar("secrets", default=None)


def divert(secrets: Secrets) -> None:
    """Diverts the SDK's logs in this task and those that it starts.

    The application's own use is left alone.
    """
    _secrets.set(secrets)
    for name in _LOUD:
        logging.getLogger(name).addFilter(_passes)


def _passes(record: logging.LogRecord) -> bool:
    if (secrets := _secrets.get()) is None:
        return True
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s: %s", record.name, secrets.redact(record.getMessage())[:1000])
    return False
