"""A webhook request: verify it, store it, acknowledge it. It knows no web framework."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rondel.common import jsontext
from rondel.common.errors import ConfigError, StoreError, ThreadFull
from rondel.common.ids import digest
from rondel.store.database import Database
from rondel.triggers import firings
from rondel.triggers.firings import Firing
from rondel.triggers.senders import SENDERS, Sender
from rondel.triggers.settings import Trigger

log = logging.getLogger("rondel")


class Receipt(NamedTuple):
    """The HTTP answer: a status, and a body to send as JSON."""

    status: int
    body: dict[str, Any]


def refusal(status: int, detail: object) -> Receipt:
    return Receipt(status, {"detail": jsontext.well_formed(str(detail)[: firings.SHOWN_CHARS])})


async def receive(
    db: Database,
    trigger: Trigger,
    max_chars: int,
    headers: Mapping[str, str],
    body: bytes,
    wake: Callable[[], None],
    stamp: str,
) -> Receipt:
    """Raises `Unverified`."""
    assert trigger.webhook
    read = await asyncio.to_thread(_read, trigger, max_chars, SENDERS[trigger.webhook], headers, body)
    if isinstance(read, Receipt):
        return read
    try:
        fired = await db.write(firings.fire, trigger, read, stamp)
    except StoreError as error:
        log.error("The trigger %s could not store an event. %s", trigger.name, error)
        return refusal(503, "The event could not be stored. Send it again later.")
    finally:
        wake()  # The run is stored even if the sender has hung up and this task is cancelled.
    if fired.error:
        # The reason may quote the payload, so it stays out of the log.
        log.warning("The trigger %s kept an event that could not become a run: %s", trigger.name, read.key)
        return refusal(429 if isinstance(fired.error, ThreadFull) else 422, fired.error)
    duplicate = fired.outcome == "duplicate"
    return Receipt(200 if duplicate else 202, {"run_id": fired.run_id, "duplicate": duplicate})


def _read(
    trigger: Trigger, max_chars: int, sender: Sender, given: Mapping[str, str], body: bytes
) -> Firing | Receipt:
    headers = {name.lower(): jsontext.well_formed(value) for name, value in given.items()}
    sender.verify(trigger.secrets, headers, body)
    try:
        event = sender.read(headers, body)
    except ValueError as error:
        text = body.decode("utf-8", "surrogateescape")
        problem = ConfigError(f"The payload is not valid JSON: {error}.")
        return Firing(digest("unread", text), time.time(), problem, text)
    if event.reply is not None:
        return Receipt(200, event.reply)

    text = jsontext.dumps(event.payload)
    # Whoever has seen a request could send it again under a new id, unless the id is signed.
    key = digest("id", event.id) if event.id and trigger.trust_delivery_id else digest("payload", text)
    variables = {"payload": event.payload, "event": event.names[0]}
    names = [*event.names, *(one for one in trigger.events or () if one == event.alias)]
    try:
        if not trigger.wants(names, variables):
            return Receipt(200, {"ignored": "filtered"})
        return Firing(key, time.time(), trigger.message(variables, max_chars), text)
    except ConfigError as error:
        user = None
        with contextlib.suppress(ConfigError):  # Erasure finds the kept payload by its user.
            user = trigger.user_of(variables)
        return Firing(key, time.time(), error, text, user)
