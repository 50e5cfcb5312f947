"""Following a reply until its run ends or waits: as events, or as the steps that a chat shows."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NamedTuple

from rondel.core.run import Event, Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question, Wait
from rondel.server.fronts.conversation import Conversation, Reply


class NewPass(NamedTuple):
    """The model is asked. What follows belongs together."""

    number: int


class Text(NamedTuple):
    text: str


class Withdrawn(NamedTuple):
    """The text since the last call, or the last withdrawal, is no part of the answer."""


class Paused(NamedTuple):
    """An operator has paused the agent, and nothing follows until it is resumed."""


class Unpaused(NamedTuple):
    """It comes right after `Paused`, when that is over."""


class Call(NamedTuple):
    id: str
    tool: str
    arguments: Any


class Result(NamedTuple):
    id: str  # Of its call.
    outcome: str
    text: str | None  # None for a role that sees no results.


class Waiting(NamedTuple):
    wait: Wait
    call: Call | None  # A sign-in may come before any call.
    is_shown: bool  # Whether the client has been told of that call.
    asked: Approval | Question | None


class Rested(NamedTuple):
    """The last step: the run has ended or waits."""

    run: Run[Any]
    waits: list[Waiting]
    is_news: bool = True  # False where the client has been told of this very wait.


Step = NewPass | Text | Withdrawn | Paused | Unpaused | Call | Result | Rested


async def events(talk: Conversation, run: Run[Any]) -> AsyncGenerator[Event]:
    """A run's events from its start, until it ends or waits. The last one holds the run."""
    runtime, view = talk.api.runtime, talk.caller.view
    # Reading the run afresh is not enough to know an old wait, since the run may be in a later one.
    waited = [] if run.id in talk.listening else await waits_of(talk, run)
    last_wait = max((event.id for event in waited), default=0)
    async with contextlib.aclosing(talk.listening.get(run.id) or runtime.events(run.id, **view)) as followed:
        async for event in followed:
            if event.type == "run.paused":
                if (await talk.current(run)).paused:  # A pause that is over is no news.
                    yield event
            elif event.type != "run.waiting":
                yield event
            elif event.id >= last_wait:
                now = await talk.current(run)
                if now.status == "waiting" and all(w.id in event.data["approvals"] for w in now.waiting_for):
                    yield Event(event.type, event.id, run.id, run=now)
                    return


async def waits_of(talk: Conversation, run: Run[Any]) -> list[Event]:
    """An event for each time that the run has come to wait."""
    stored = await talk.api.runtime.journal(run.id, **talk.caller.view)
    return [event for event in stored if event.type == "run.waiting"]


async def steps(talk: Conversation, reply: Reply, *, goes_on: bool = False) -> AsyncGenerator[Step]:
    """A reply as the steps that a chat shows.

    `goes_on` says that the client adds them to a message which already has the calls before `reply.after`.
    """
    maker, is_paused = _StepMaker(reply.run.id), False
    async with contextlib.aclosing(events(talk, reply.run)) as followed:
        async for event in followed:
            if is_paused != (event.type == "run.paused" and event.id > reply.after):
                is_paused = not is_paused
                yield Paused() if is_paused else Unpaused()
            told = list(maker.steps_of(event))
            if event.id > reply.after or event.run:
                for step in told:
                    is_known = goes_on and event.id <= reply.after
                    yield step._replace(is_news=False) if isinstance(step, Rested) and is_known else step
            elif goes_on:
                maker.shown.update(call.id for call in maker.calls.values())
            else:
                maker.shown.clear()


async def questions_by_call(talk: Conversation, run: Run[Any]) -> dict[str, str]:
    """The id of the call that asks each of the run's questions."""
    stored = await talk.api.runtime.journal(run.id, **talk.caller.view) if run.questions else []
    return {one.data["wait"]: _call_id(run.id, one.data["leg"]) for one in stored if one.type == "leg.paused"}


def _call_id(run_id: str, part: str) -> str:
    return f"{run_id}:{part}"


class _StepMaker:
    def __init__(self, run_id: str) -> None:
        self.calls: dict[str, Call] = {}  # By the id of the wait that holds each up.
        self.shown: set[str] = set()
        self._run_id = run_id
        self._has_text = False

    def steps_of(self, event: Event) -> Iterator[Step]:
        data = event.data
        match event.type:
            case "model.requested":
                yield from self._withdraw()
                yield NewPass(event.id)
            case "text.delta":
                self._has_text = True
                yield Text(event.text)
            case "text.reset":
                yield from self._withdraw()
            case "leg.started":
                yield from self._show(self._call(data["leg"], data))
            case "leg.finished":
                yield from self._show(call := self._call(data["leg"], data))
                yield Result(call.id, data["outcome"], data.get("result"))
            case "leg.paused" if data["leg"]:
                self.calls[data["wait"]] = self._call(data["leg"], data)
            case "approval.requested":
                # A sub-agent's call has no leg in this run. It is shown under the id of its approval.
                self._has_text, id = False, data["approval"]["id"]
                self.calls[id] = self._call(id if data.get("via") else data["leg"], data)
            case "approval.decided" if data.get("via"):
                yield from self._show(call := self.calls[data["approval"]])
                yield Result(call.id, "approved" if data["decision"] == "approved" else "denied", None)
        if event.run:
            yield Rested(event.run, [self._waiting(event.run, wait) for wait in event.run.waiting_for])

    def _withdraw(self) -> Iterator[Step]:
        if self._has_text:
            self._has_text = False
            yield Withdrawn()

    def _call(self, part: str, data: dict[str, Any]) -> Call:
        return Call(_call_id(self._run_id, part), data["tool"], data.get("arguments") or {})

    def _show(self, call: Call) -> Iterator[Step]:
        self._has_text = False  # What the model said before a call stays.
        if call.id not in self.shown:
            self.shown.add(call.id)
            yield call

    def _waiting(self, run: Run[Any], wait: Wait) -> Waiting:
        call = self.calls.get(wait.id)
        asked: list[Approval | Question] = [*run.approvals, *run.questions]
        return Waiting(
            wait,
            call,
            bool(call and call.id in self.shown),
            next((a for a in asked if a.id == wait.id), None),
        )
