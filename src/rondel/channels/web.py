"""HTTP for the built-in services. No error repeats an address, since Telegram's holds its token."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from rondel.channels.protocol import Rejected
from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.common.network import cause_of, proxy_for
from rondel.common.times.retry_after import NotBefore, retry_after
from rondel.triggers.payloads import at

FILE_BYTES = 20_000_000  # Of one message's files together.
TOO_LARGE = f"The files of one message may have {FILE_BYTES // 10**6} MB together."
NO_SUCH_METHOD = (404, 405, 501)
_ANSWER_BYTES = 30_000_000
_SECONDS = 120


class ServiceClient:
    def __init__(self, service: str) -> None:
        self._service = service
        self._session: aiohttp.ClientSession | None = None

    @contextlib.asynccontextmanager
    async def session(self, url: str) -> AsyncIterator[tuple[aiohttp.ClientSession, str | None]]:
        """The shared session, and the proxy for this address."""
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=_SECONDS), cookie_jar=aiohttp.DummyCookieJar()
        )
        try:
            yield self._session, await asyncio.to_thread(proxy_for, url)
        except TimeoutError:
            raise RondelError(f"{self._service} did not answer in time.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise RondelError(f"A request to {self._service} failed ({cause_of(error)}).") from None

    async def _exchange(self, verb: str, url: str, most: int, **options: Any) -> tuple[Any, bytes]:
        """The response, and up to one byte more than `most` of its body. No redirect is followed."""
        async with (
            self.session(url) as (session, proxy),
            session.request(verb, url, proxy=proxy, allow_redirects=False, **options) as response,
        ):
            try:
                return response, await response.content.readexactly(most + 1)
            except asyncio.IncompleteReadError as whole:
                return response, whole.partial

    async def call(self, url: str, **options: Any) -> tuple[int, dict[str, Any]]:
        """The status, and the JSON that came with it. An unknown method may have none."""
        response, body = await self._exchange("POST", url, _ANSWER_BYTES, **options)
        try:
            answer = jsontext.parse(body.decode())
        except ValueError:
            answer = None
        if response.status in NO_SUCH_METHOD:
            return response.status, answer if isinstance(answer, dict) else {}
        self._raise_if_temporary(response, at(answer, "parameters", "retry_after"))
        if not isinstance(answer, dict):
            raise RondelError(f"{self._service} answered {response.status}, with no JSON.")
        return response.status, answer

    async def transfer(self, verb: str, url: str, most: int, **options: Any) -> bytes:
        """Fetches or sends a file."""
        response, body = await self._exchange(verb, url, most, **options)
        self._raise_if_temporary(response)
        if response.status != 200:
            raise Rejected(f"{self._service} answered {response.status} for a file.")
        if len(body) > most:
            raise Rejected(TOO_LARGE)
        return body

    def _raise_if_temporary(self, response: Any, wait: object = None) -> None:
        if response.status == 429:
            seconds = wait if isinstance(wait, int | float) else retry_after(response.headers)
            raise NotBefore(f"{self._service} asked for a wait.", seconds or 1)
        if response.status >= 500:
            raise RondelError(f"{self._service} answered {response.status}.")

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()
