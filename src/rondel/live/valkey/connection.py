"""A process's connections to Valkey. While it does not answer, nobody waits for it."""

import asyncio
import contextlib
import functools
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import valkey.asyncio
from valkey.exceptions import ValkeyError

from rondel.common.errors import ConfigError
from rondel.common.ids import digest, new_id
from rondel.common.secrets import Secrets
from rondel.common.threads import from_thread
from rondel.settings.fleet import Fleet
from rondel.store.signals import WORKERS
from rondel.store.transaction import Signal

log = logging.getLogger("rondel")

T = TypeVar("T")

FAILURES = (ValkeyError, OSError)  # A time-out is an OSError too.
ANSWER_SECONDS = 1.0
RETRY_SECONDS = 0.25
_CONNECTIONS = 8


class Valkey:
    def __init__(self, fleet: Fleet) -> None:
        """Connects nothing."""
        assert fleet.valkey
        self.id = new_id("prc")
        self.shown = _shown(fleet.valkey)
        self.is_up = True
        self.on_back: list[Callable[[], None]] = []  # What was published before may have been lost.
        try:
            self.client = valkey.asyncio.Valkey.from_url(fleet.valkey)
            self.client.connection_pool.make_connection()
        except (ValueError, TypeError, ValkeyError):
            raise ConfigError(
                f"The address of Valkey, {self.shown}, has an unknown or wrong option."
            ) from None
        self._fleet = fleet
        self._word = ""
        self._loop = asyncio.get_running_loop()
        self._connections = asyncio.Semaphore(_CONNECTIONS)
        self._outgoing: list[tuple[str, str]] = []
        self._sending: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def opened(self, word: str) -> AsyncIterator[Self]:
        """`word` is the deployment's secret, from which the names of all keys and channels are made."""
        self._word = word
        try:
            yield self
        finally:
            # A task with work in hand is done at once. One that is not is waiting for Valkey to come back.
            if self._tasks and self.is_up:
                await asyncio.wait(self._tasks, timeout=ANSWER_SECONDS)
            self.is_up = False
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._disconnect()

    def name(self, *parts: object) -> str:
        """Of a key or a channel. Without the database, nobody can tell whose it is."""
        return _name(self._word, *parts)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The task ends with the connections, if not before."""
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def ask(self, question: Callable[[], Awaitable[T]]) -> T | None:
        """None if Valkey is down, or turns out to be."""
        async with self._connections:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    return await question() if self.is_up else None
            except FAILURES as error:
                self.failed(error)
                return None

    def failed(self, error: Exception) -> None:
        if self.is_up:
            self.is_up = False
            log.warning(
                "%s Runs go on. Until it is back, text is not streamed between processes, "
                "and each process keeps the limits by itself.",
                _explain(self._fleet, error),
            )
            self.start(self._wait_until_back())

    async def try_out(self) -> None:
        """Raises unless it takes each kind of command. A replica, or a user with few rights, would not."""
        async with asyncio.timeout(ANSWER_SECONDS), self.client.pipeline(transaction=False) as pipeline:
            pipeline.eval("return redis.call('SET', KEYS[1], '', 'PX', 1)", 1, self.name("trial"))
            await pipeline.publish(self.name("trial"), "").execute()

    async def _wait_until_back(self) -> None:
        while not self.is_up:
            await asyncio.sleep(RETRY_SECONDS)
            with contextlib.suppress(*FAILURES):
                await self.try_out()
                self.is_up = True
        log.info("Valkey is back at %s.", self.shown)
        for callback in self.on_back:
            callback()

    async def _disconnect(self) -> None:
        with contextlib.suppress(*FAILURES):
            async with asyncio.timeout(ANSWER_SECONDS):
                await self.client.aclose()

    def signal(self, signals: Sequence[Signal]) -> None:
        """For the store, which calls it from a thread once a transaction has committed."""
        for to, note in _wanted(self._fleet, signals):
            from_thread(self._loop, functools.partial(self.publish, to, [note]))

    def publish(self, to: str, notes: Sequence[Sequence[Any]]) -> None:
        """Notes arrive in order, or are lost in an outage."""
        if self.is_up:
            self._outgoing.append((self.name(to), json.dumps(notes)))
            if self._sending is None or self._sending.done():
                self._sending = self.start(self._send())

    async def _send(self) -> None:
        while self._outgoing:
            pipeline, batch, self._outgoing = self.client.pipeline(transaction=False), self._outgoing, []
            for channel, payload in batch:
                pipeline.publish(channel, payload)
            await self.ask(pipeline.execute)


def signal_at_once(fleet: Fleet, word: str, signals: Sequence[Signal]) -> None:
    """For a writer that keeps no connection. It blocks. A failure only makes the others a second late."""
    timeouts = {"socket_timeout": ANSWER_SECONDS, "socket_connect_timeout": ANSWER_SECONDS}
    try:
        with valkey.Valkey.from_url(fleet.valkey or "", **timeouts) as client:
            for to, note in _wanted(fleet, signals):
                client.publish(_name(word, to), json.dumps([note]))
    except (*FAILURES, ValueError, TypeError) as error:  # The last two are for an option in the address.
        log.warning("%s", _explain(fleet, error))


def _wanted(fleet: Fleet, signals: Sequence[Signal]) -> list[Signal]:
    """Temporal itself tells a worker what to do."""
    return [(to, note) for to, note in signals if not (fleet.temporal and to == WORKERS)]


def _explain(fleet: Fleet, error: Exception) -> str:
    said = Secrets(fleet.secrets).redact(str(error)).rstrip(".") or f"no answer in {ANSWER_SECONDS:g} s"
    return f"Valkey cannot be used at {_shown(fleet.valkey or '')}: {said}."


def _name(word: str, *parts: object) -> str:
    return f"rondel:{digest(word, *parts)}"


def _shown(url: str) -> str:
    """With no user, password or option."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


async def verify(fleet: Fleet) -> str:
    """What `rondel check` says of it."""
    async with Valkey(fleet).opened("") as server:
        try:
            await server.try_out()
            async with asyncio.timeout(ANSWER_SECONDS), server.client.pubsub() as listener:
                await listener.subscribe(server.name("trial"))
                await listener.get_message(timeout=ANSWER_SECONDS)
        except FAILURES as error:
            raise ConfigError(f"{_explain(fleet, error)} Check valkey under [fleet].") from None
    return f"{server.shown} answers, and takes scripts and subscriptions"
