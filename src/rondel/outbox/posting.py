"""One try at a webhook, signed as Standard Webhooks."""

import asyncio
import contextlib
import io
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rondel.common.errors import RondelError
from rondel.common.network import cause_of, proxy_for
from rondel.common.times.retry_after import NotBefore, retry_after
from rondel.settings.delivery import Occasion, Webhook
from rondel.settings.values import signing

if TYPE_CHECKING:
    import aiohttp

_RESPONSE_BYTES = 65_536
_RESPONSE_SECONDS = 1
_LONGEST_WAIT = 86_400


class Gone(RondelError):
    """The receiver wants no more tries."""


async def post(target: Webhook, id: str, event: Occasion, body: bytes) -> None:
    """Raises unless the answer is a 2xx. No error repeats the URL or the response, which may echo it."""
    headers = await asyncio.to_thread(_headers, target, id, event, body)
    status, wait = await _answer(target, headers, body, await asyncio.to_thread(proxy_for, target.url))
    if status == 410:
        raise Gone(f"{target.label} answered 410 Gone, which asks for no more tries.")
    if 300 <= status < 400:
        raise RondelError(f"{target.label} answered {status}. No redirect is followed: give the final URL.")
    if not 200 <= status < 300 and wait:
        wait = min(wait, _LONGEST_WAIT)
        raise NotBefore(f"{target.label} answered {status}, and asked for a wait ({wait:.0f} seconds).", wait)
    if not 200 <= status < 300:
        raise RondelError(f"{target.label} answered {status}.")


async def _answer(
    target: Webhook, headers: dict[str, str], body: bytes, proxy: str | None
) -> tuple[int, float | None]:
    """The status, and the wait that comes with it."""
    import aiohttp

    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=target.timeout), auto_decompress=False
            ) as session,
            session.post(
                target.url, data=io.BytesIO(body), headers=headers, proxy=proxy, allow_redirects=False
            ) as response,
        ):
            await _let_it_finish(response)
            return response.status, retry_after(response.headers)
    except TimeoutError:
        raise RondelError(f"{target.label} did not answer within {target.timeout:g} seconds.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise RondelError(f"The request to {target.label} failed ({cause_of(error)}).") from None


async def _let_it_finish(response: "aiohttp.ClientResponse") -> None:
    """Reads a little of the body, because some servers abort a handler whose client hangs up."""
    import aiohttp

    with contextlib.suppress(aiohttp.ClientError, OSError, asyncio.IncompleteReadError):
        async with asyncio.timeout(_RESPONSE_SECONDS):
            await response.content.readexactly(_RESPONSE_BYTES)


def _headers(target: Webhook, id: str, event: Occasion, body: bytes) -> dict[str, str]:
    import standardwebhooks

    now = datetime.now(UTC).replace(microsecond=0)
    headers = {
        "content-type": "application/json",
        "user-agent": "rondel",
        "rondel-event": event,
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    keys = [key for secret in target.secrets for key in signing.standard_keys(secret)]
    signatures = [standardwebhooks.Webhook(key).sign(id, now, body) for key in keys]
    return headers | ({"webhook-signature": " ".join(signatures)} if signatures else {})
