"""Finds the call that a server's question is for.

Older servers do not say, and a guess could ask the wrong person.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from mcp import types

from rondel.mcp import questions
from rondel.mcp.calls import McpCall
from rondel.mcp.questions import Unaskable
from rondel.mcp.transport import http

_LOOK_AGAIN_SECONDS = 0.02


class QuestionRouter:
    """The calls that are under way on one connection."""

    def __init__(self) -> None:
        self.people: set[object] = set()  # Up to two of all who have called.
        self._calls: list[McpCall] = []
        self._unplaced: list[object] = []

    @contextlib.contextmanager
    def taking(self, call: McpCall, person: object) -> Iterator[None]:
        if len(self.people) < 2:
            self.people.add(person)
        self._calls.append(call)
        try:
            yield
        finally:
            self._calls.remove(call)

    async def put(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        """Puts the question to its call's person.

        Over HTTP it mostly comes in the response to that very call.
        """
        try:
            question, exchange = questions.read(params), http.exchange.get()
            call = (exchange and exchange.call) or await self._by_elimination()
            if call not in self._calls or call.is_asking:
                raise Unaskable("This client takes one question at a time, during a call.")
            return await call.ask(question)
        except Unaskable as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

    async def _by_elimination(self) -> McpCall:
        """Waits until each call that is left has asked something, and then pairs them off in order."""
        self._unplaced.append(mine := object())
        try:
            while len(self.people) == 1:
                free = [call for call in self._calls if not call.is_asking]
                if self._unplaced.index(mine) >= len(free):
                    break
                if len(self._unplaced) >= len(free) and self._unplaced[0] is mine:
                    return free[0]
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        finally:
            self._unplaced.remove(mine)
        raise Unaskable("Rondel cannot tell whose call this question is for, so nobody is asked.")
