"""Makes a client's own repeat of a request join the run that the request started.

OpenAI's clients send a request again after a time-out, a lost connection or a 5xx. They send no idempotency
key, but they number their attempts. So a first attempt is always a new call, and a later one belongs to a
recent call with the same caller and the same bytes.
"""

import asyncio
import hashlib
import re
import time

from fastapi import Request

from rondel.common.ids import digest
from rondel.service import receipts
from rondel.service.runtime import Service

_ATTEMPT = "x-stainless-retry-count"
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")
_LONGEST_WAIT = 86_400
# Beyond its time-out, a client pauses for up to two minutes, and some of its attempts may reach no server.
_PAUSES = 300
_SMALL_BODY = 256_000
_REFUSALS_KEPT = 10_000


class Repeats:
    def __init__(self) -> None:
        # The requests whose first attempt the rate limit refused, and when. That must cost no write.
        self._turned_away: dict[str, float] = {}

    async def key(self, request: Request, runtime: Service, owner: receipts.Owner) -> str | None:
        """The idempotency key that all attempts at this call share.

        None for a client that does not number them.
        """
        if (number := _whole(request, _ATTEMPT)) is None:
            return None
        sent = await _fingerprint(request)
        fingerprint = digest(sent, owner.user)  # A header may name the user, and leave the body the same.
        waits = next(filter(None, (_whole(request, name) for name in _TIMEOUTS)), None)
        refused_at = self._turned_away.pop(sent, None) if number else None
        attempt = receipts.Attempt(
            fingerprint,
            number,
            seconds=min(_LONGEST_WAIT if waits is None else waits, _LONGEST_WAIT) + _PAUSES,
            abandoned=await request.is_disconnected(),
            turned_away=refused_at is not None and time.monotonic() - refused_at < _PAUSES,
        )
        call = await receipts.arrive(runtime, owner, attempt)
        request.scope["rondel.call"] = (owner.tenant, fingerprint, call)
        return call.key

    async def note_answered(self, request: Request, runtime: Service) -> None:
        if (call := request.scope.get("rondel.call")) and not await request.is_disconnected():
            await receipts.answer(runtime, *call)

    async def note_turned_away(self, request: Request) -> None:
        """Notes a first attempt that the rate limit refused.

        Its repeat is then not taken for that of an identical call which has been answered.
        """
        if _whole(request, _ATTEMPT) == 0 and 0 < (_whole(request, "content-length") or 0) <= _SMALL_BODY:
            self._turned_away[await _fingerprint(request)] = time.monotonic()
            if len(self._turned_away) > _REFUSALS_KEPT:
                del self._turned_away[next(iter(self._turned_away))]


async def _fingerprint(request: Request) -> str:
    caller, body = request.scope["rondel.caller"], await request.body()
    small = len(body) <= _SMALL_BODY
    content = hashlib.sha256(body) if small else await asyncio.to_thread(hashlib.sha256, body)
    return digest(caller.id, caller.tenant, caller.user, request.scope["path"], content.hexdigest())


def _whole(request: Request, header: str) -> int | None:
    """The header's number, rounded up."""
    found = re.fullmatch(r"([0-9]{1,9})(\.[0-9]+)?", request.headers.get(header, ""))
    return found and int(found[1]) + bool(float(found[2] or 0))
