"""Keys that expire: a user's function, or a cloud's library, is asked for one and asked again."""

import asyncio
import inspect
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from rondel.common.errors import ConfigError
from rondel.common.threads import Threads
from rondel.models.failure import ModelFailure
from rondel.settings.model import KeyFunction
from rondel.settings.values.web import check_header

# A token is renewed this many seconds early, so that it does not expire on its way.
MARGIN = 120
_PATIENCE = 30
# A request that is still in flight may hold a token that has since been replaced.
_REMEMBERED = 24


@dataclass(frozen=True, repr=False)
class Token:
    value: str
    expires: float = field(default=math.inf, compare=False)
    # What else a cloud needs to sign or address a request. `secrets` are its parts that must not be shown.
    detail: Any = None
    secrets: tuple[str, ...] = ()


# It is told whether the last token was refused, in which case a cached one is no good.
Fetch = Callable[[bool], Awaitable[Token]]


class Credentials:
    def __init__(self, source: str, fetch: Fetch) -> None:
        """`source` completes "Check ..." in an error."""
        self.source = source
        self.secrets: deque[str] = deque(maxlen=_REMEMBERED)
        self._fetch = fetch
        self._token: Token | None = None
        self._fetching: asyncio.Task[Token] | None = None

    async def token(self, refused: Token | None = None) -> Token:
        """Raises ModelFailure. However many requests need a new token at once, it is fetched once."""
        token = self._token
        if token and token is not refused and time.time() < token.expires - MARGIN:
            return token
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._renew(refused is not None))
            # Everyone who waited for it may have been cancelled by the time that it fails.
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._fetching)

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        self._fetching = None

    async def _renew(self, was_refused: bool) -> Token:
        try:
            async with asyncio.timeout(_PATIENCE):
                self._token = token = await self._fetch(was_refused)
        except TimeoutError:
            raise no_token(f"No token came in {_PATIENCE} seconds. Check {self.source}.") from None
        self.secrets.extend(one for one in (token.value, *token.secrets) if one and one not in self.secrets)
        return token


def no_token(why: str, *, lasting: bool = False) -> ModelFailure:
    return ModelFailure(why, "rejected" if lasting else "transient", billed=False)


async def off_the_loop(function: Callable[[], Any]) -> Any:
    """In a thread of its own, which cannot hold the process open if the function never returns."""
    threads = Threads()
    try:
        return await threads.run(function)
    finally:
        threads.close()


def from_library(source: str, fetch: Callable[[bool], Token]) -> Credentials:
    """`fetch` may block."""

    async def in_a_thread(was_refused: bool) -> Token:
        try:
            token: Token = await off_the_loop(lambda: fetch(was_refused))
        except ModelFailure:
            raise
        except Exception as error:
            said = f"{type(error).__name__}: {str(error)[:600]}"
            raise no_token(f"No token could be had. Check {source}. ({said})") from None
        return token

    return Credentials(source, in_a_thread)


def from_function(function: KeyFunction) -> Credentials:
    async def fetch(was_refused: bool) -> Token:
        try:
            key = await off_the_loop(function)
            key = await key if inspect.isawaitable(key) else key
        except (Exception, SystemExit) as error:
            # The error's own text may hold a key that Rondel never saw, and so could not hide.
            raise no_token(f"The api_key function raised {type(error).__name__}.") from None
        try:
            if key := check_header("What the api_key function returned", key):
                return Token(key)
        except ConfigError as error:
            raise no_token(str(error), lasting=True) from None
        raise no_token("The api_key function returned an empty key.", lasting=True)

    return Credentials("what the api_key function returns", fetch)
