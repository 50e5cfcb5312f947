"""The sessions that people have with one server: a bounded number, each closed once it is idle."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from rondel.common.errors import ToolError
from rondel.mcp.calls import McpCall
from rondel.mcp.server import McpServer

Person = tuple[str, str | None, str | None]  # A tenant, a user, and for no user the digest of a token.

_LOOK_AGAIN_SECONDS = 0.05


@dataclass(eq=False)
class Session:
    server: McpServer
    run_id: str  # The latest that used it, by which an erasure is noticed.
    users: list[McpCall | None] = field(default_factory=list)  # None stands for a listing.
    idle: asyncio.TimerHandle | None = None


class Sessions:
    def __init__(self, name: str, most: int, idle_seconds: float) -> None:
        self._name, self._most, self._idle_seconds = name, most, idle_seconds
        self._open: dict[Person, Session] = {}  # The least recently used first.
        self._closing: set[asyncio.Task[None]] = set()
        self._admitting = asyncio.Lock()  # Those who need a new session get one in the order of their coming.

    def of(self, person: Person) -> Session | None:
        return self._open.get(person)

    @contextlib.asynccontextmanager
    async def using(
        self, person: Person, run_id: str, call: McpCall | None, new: Callable[[], McpServer], deadline: float
    ) -> AsyncIterator[McpServer]:
        if person not in self._open:
            try:
                async with asyncio.timeout_at(deadline), self._admitting:
                    await self._free_a_place(person)
                    if person not in self._open:
                        self._open[person] = Session(new(), run_id)
            except TimeoutError:
                raise ToolError(
                    f"Not run. All {self._most} sessions of the MCP server {self._name} are busy "
                    "(max_sessions)."
                ) from None
        session = self._open[person] = self._open.pop(person)
        session.run_id = run_id
        session.users.append(call)
        if session.idle:
            session.idle.cancel()
        try:
            yield session.server
        finally:
            session.users.remove(call)
            if not session.users and self._open.get(person) is session:
                session.idle = asyncio.get_running_loop().call_later(self._idle_seconds, self.end, person)

    def end(self, person: Person) -> None:
        if session := self._open.pop(person, None):
            if session.idle:
                session.idle.cancel()
            for call in filter(None, session.users):
                call.task.cancel()
            self._closing.add(closing := asyncio.create_task(session.server.close()))
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for person in list(self._open):
            self.end(person)
        if self._closing:
            await asyncio.wait(self._closing)

    async def _free_a_place(self, person: Person) -> None:
        """Closes sessions until there is a place.

        One that is closing still counts, and one with an open question goes last.
        """
        while person not in self._open and len(self._open) + len(self._closing) >= self._most:
            if not self._closing and (idlest := self._least_needed()):
                self.end(idlest)
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def _least_needed(self) -> Person | None:
        if idle := next((person for person, one in self._open.items() if not one.users), None):
            return idle
        users = (call for one in self._open.values() for call in one.users)
        return next(iter(self._open)) if all(call and call.is_parked for call in users) else None
