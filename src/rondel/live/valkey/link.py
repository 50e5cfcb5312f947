"""Carries short notes between processes, by Valkey's channels. They are never stored."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from rondel.live.notes import Note, notes_in
from rondel.live.valkey.connection import ANSWER_SECONDS, FAILURES, RETRY_SECONDS, Valkey

_QUIET_SECONDS = 5


class ValkeyLink:
    """Notes arrive in order, or are lost. `on_joined` follows any such loss."""

    def __init__(
        self,
        server: Valkey,
        channels: Sequence[str],
        on_joined: Callable[[], None],
        on_notes: Callable[[list[Note]], None],
    ) -> None:
        self._server = server
        self._channels = [*map(server.name, channels)]
        self._on_joined, self._on_notes = on_joined, on_notes
        self._joined = False
        self._listening = asyncio.create_task(self._keep_listening())
        server.on_back.append(lambda: on_joined() if self._joined else None)

    def send(self, by_channel: Mapping[str, list[Note]]) -> None:
        for channel, notes in by_channel.items():
            self._server.publish(channel, notes)

    async def aclose(self) -> None:
        # The library may take a cancel for a time-out of its own.
        while not self._listening.done():
            self._listening.cancel()
            await asyncio.wait([self._listening], timeout=RETRY_SECONDS)

    async def _keep_listening(self) -> None:
        while True:
            try:
                if self._server.is_up:
                    await self._listen()
            except FAILURES as error:
                self._server.failed(error)
            finally:
                self._joined = False
            await asyncio.sleep(RETRY_SECONDS)

    async def _listen(self) -> None:
        async with self._server.client.pubsub() as listener:
            async with asyncio.timeout(ANSWER_SECONDS):
                await listener.subscribe(*self._channels)
            is_asked = True
            while True:
                message = await listener.get_message(timeout=_QUIET_SECONDS)
                if message is None and is_asked:
                    raise TimeoutError
                if is_asked := message is None:  # A silent connection is quiet too.
                    await listener.ping()
                elif message["type"] == "message":
                    self._on_notes(notes_in(message["data"]))
                # This comes again if the library has made a new connection by itself.
                elif message["type"] == "subscribe" and message["data"] == len(self._channels):
                    self._joined = True
                    self._on_joined()
