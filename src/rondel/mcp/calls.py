"""One call of a tool, from its first request to its result, through any questions and sign-ins.

Under the 2026-07-28 protocol a server ends the request to ask, and is sent the answers with its state, so
any worker can go on. An older server asks while the request is open. Such a call is parked in this process.
"""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from dataclasses import asdict, dataclass, field
from typing import Any

from mcp import types

from rondel.common.errors import OutcomeUnknown, RondelError, ToolError
from rondel.common.ids import new_id
from rondel.core.entries import Json
from rondel.core.files import Output
from rondel.core.waits.pauses import Pause, Resumed
from rondel.mcp import questions

PARKED_SECONDS = 3600.0
_TO_RESUME_SECONDS = 60.0  # After the question's deadline, for its run to come back and tell the server.


class ServerError(RondelError):
    """The server answered that the call failed. It may have done part of the work first."""


@dataclass
class CallProgress:
    """How far a call has come. It is kept in the journal while the run waits."""

    begun: bool = False  # The server has taken the call up, and may have acted on it.
    request_state: str | None = None
    unanswered: dict[str, Json] = field(default_factory=dict)  # Questions, by the server's keys.
    responses: dict[str, Json] = field(default_factory=dict)
    refused_first: bool = False  # Those questions came with a refusal of the call, and take no responses.
    parked: str | None = None  # The id of a request that is still open,
    asked: Json | None = None  # its latest question,
    answered: list[list[Json]] = field(default_factory=list)  # and each earlier one with its response.

    @classmethod
    def after(cls, resumed: Resumed | None) -> "CallProgress":
        if resumed is None:
            return cls()
        progress = cls(**copy.deepcopy(resumed.state["progress"]))
        if progress.asked:
            progress.answered.append([progress.asked, questions.response_to(progress.asked, resumed)])
            progress.asked = None
        elif progress.unanswered:
            key = next(iter(progress.unanswered))
            progress.responses[key] = questions.response_to(progress.unanswered.pop(key), resumed)
        if progress.parked or resumed.status == "answered":
            return progress
        if resumed.status == "expired":
            raise ServerError("The call stopped part of the way, because its person did not respond in time.")
        if progress.refused_first or "server" in resumed.state:
            raise ServerError("The call stopped, because its person declined what the server asked.")
        return progress

    @property
    def state(self) -> Json:
        return {"progress": asdict(self)}

    def pause_for_a_question(self) -> None:
        for question in self.unanswered.values():
            raise questions.pause_for(question, self.state)
        if self.refused_first:
            self.responses, self.refused_first = {}, False


class McpCall:
    """One call under way.

    It has a task of its own, so that it can stay open while its run waits for an answer.
    """

    def __init__(self, work: Callable[["McpCall"], Coroutine[Any, Any, Output]]) -> None:
        self.id = new_id("call")
        self.is_parked = False
        self._asked: list[tuple[Json, asyncio.Future[Json]]] = []
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(work(self))
        self.task.add_done_callback(self._ended)

    @property
    def is_asking(self) -> bool:
        return any(not response.done() for _, response in self._asked)

    async def ask(self, question: Json) -> types.ElicitResult:
        response: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._asked.append((question, response))
        self._changed.set()
        return types.ElicitResult(**await response)

    def respond(self, response: Json) -> None:
        """Answers the question that `next` gave. The server may have withdrawn it since."""
        _, future = self._asked.pop(0)
        if not future.done():
            future.set_result(response)

    async def next(self) -> Output | Json:
        """Its result, or its next question."""
        while not self.task.done():
            self._asked = [one for one in self._asked if not one[1].done()]
            if self._asked:
                return self._asked[0][0]
            self._changed.clear()
            await self._changed.wait()
        if self.task.cancelled():
            raise OutcomeUnknown("the MCP server's session was closed")
        return self.task.result()

    def _ended(self, task: asyncio.Task[Output]) -> None:
        self._changed.set()
        for _, response in self._asked:
            if not response.done():
                response.set_result({"action": "cancel"})
        if not task.cancelled():
            task.exception()  # The run of a parked call may never come back for it.


class McpCalls:
    def __init__(self, server: str) -> None:
        self._server = server
        self._parked: dict[str, tuple[McpCall, asyncio.TimerHandle]] = {}

    async def run_to_end(
        self,
        progress: CallProgress,
        work: Callable[[McpCall], Coroutine[Any, Any, Output]],
        timeout: float,
        *,
        may_repeat: bool,
    ) -> Output:
        """Raises Pause if the server asks something that the person has not answered yet."""
        progress.pause_for_a_question()
        known: list[list[Json]] = []
        if call := self._unpark(progress.parked):
            call.respond(progress.answered[-1][1])
        elif progress.parked and not may_repeat:
            raise OutcomeUnknown(f"the connection on which the MCP server {self._server} asked was lost")
        else:
            call, known = McpCall(work), list(progress.answered)
        progress.parked = None
        try:
            async with asyncio.timeout(timeout):
                while not isinstance(outcome := await call.next(), Output):
                    if not (known and known[0][0] == outcome):
                        raise self._park(call, progress, outcome)
                    call.respond(known.pop(0)[1])
            return outcome
        except TimeoutError:
            raise OutcomeUnknown(f"the time-out of {timeout:g} seconds passed") from None
        except ToolError as error:
            if not progress.begun:
                raise
            why = str(error).removeprefix("Not run. ")
            raise ServerError(f"The call stopped part of the way. {why}") from None
        finally:
            if not call.is_parked:
                call.task.cancel()

    def close(self) -> None:
        for id in list(self._parked):
            self._drop(id)

    def _park(self, call: McpCall, progress: CallProgress, question: Json) -> Pause:
        call.is_parked, progress.parked, progress.asked = True, call.id, question
        timer = asyncio.get_running_loop().call_later(
            PARKED_SECONDS + _TO_RESUME_SECONDS, self._drop, call.id
        )
        self._parked[call.id] = call, timer
        return questions.pause_for(question, progress.state, PARKED_SECONDS)

    def _unpark(self, id: str | None) -> McpCall | None:
        if id is None or id not in self._parked:
            return None
        call, timer = self._parked.pop(id)
        timer.cancel()
        call.is_parked = False
        return call

    def _drop(self, id: str) -> None:
        if call := self._unpark(id):
            call.task.cancel()
