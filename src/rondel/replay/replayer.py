"""The ring's own driver, with the record in place of the model, the tools, the people and the clock.

Today's code builds each request, judges each call, cuts each result and checks each answer. Crashes, retries,
decisions and what ran out of time or money came from outside, so they are taken as they were recorded.
"""

import asyncio
import functools
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, cast

from rondel.breaker.reserve import Reservation, reserve
from rondel.core.budget import Budget
from rondel.core.ending import End, Finished, end_run
from rondel.core.files import Output
from rondel.core.journal import Entry, Identity
from rondel.core.state import Leg, RunState
from rondel.replay import differences
from rondel.replay.differences import Difference, Kind
from rondel.ring import delegate, fork
from rondel.ring.begin import start
from rondel.ring.context import Context
from rondel.ring.crew import Crew
from rondel.ring.decide import decide
from rondel.ring.dispatch import Ready, dispatch
from rondel.ring.driver import Driver
from rondel.ring.gate import Gated
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.tool import Tool
from rondel.store.journals.journal import RunRef
from rondel.store.journals.recordings import Recording
from rondel.store.journals.writer import Journal
from rondel.store.work.leases import Claim
from rondel.tools.execute import Ending, Executor, Returned
from rondel.turn import guard_in
from rondel.turn.session import History

_OUTSIDE_CAPS = ("tokens", "usd", "seconds", "spend_cap")
_NO_DEADLINE = 86_400
_ASKS = "The model is asked for another reply."


class Diverged(Exception):
    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class Replayer(Driver):
    def __init__(self, recording: Recording, crew: Crew, who: Identity, queued: Entry) -> None:
        self._record = recording
        self._scratch = _Scratch(recording, who, queued)
        super().__init__(self._scratch, crew, asyncio.Event())
        self.requests = 0
        self._unread = deque(recording.entries)
        self._then = RunState(recording.identity)  # The recorded run, as far as the replay has come.
        self._results = {entry.data["leg"]: entry for entry in recording.of_type("leg.finished")}
        self._approvals = _by_leg(recording.of_type("approval.requested"))

    @property
    def state(self) -> RunState:
        return self._state

    async def replay(self) -> None:
        """Raises Diverged at the first difference."""
        await self.drive()
        asked_again = any(_is_own_request(entry) for entry in self._unread)
        recorded = [_ASKS] if asked_again else differences.ending(self._record.state)
        if recorded != (today := differences.ending(self._state)):
            self._differ("ending", len(self._state.passes), "ends otherwise", recorded, today)

    async def _begin(self) -> Context | End:
        record, state = self._record, self._state
        if record.pin is None and (end := _from_outside(record.state)):
            return end
        self._crew = await fork.with_instructions(self._crew, state.fork and state.fork.instructions)
        if refusal := guard_in.refusal(state, self._crew.agent):
            return refusal
        pin = (await self._crew.kit()).pin
        await start(self._journal, self._crew, pin, self._session(), record.turns)
        state.budget = Budget(passes=state.budget.passes, seconds=_NO_DEADLINE)
        for entry in record.entries:
            if entry.type == "turn.packed" or "copied" in entry.data:
                self._journal.add(entry.type, entry.data, entry.body)
        return Context(pin, state, self._session())

    def _session(self) -> History:
        return History(self._record.earlier, self._record.summary, dict(self._record.images))

    async def _ask(self) -> None:
        """Compares one request, and takes what came back."""
        request, number = self._next_request(), len(self._state.passes) + 1
        if request is None and (end := _from_outside(self._record.state)):
            return await self._journal.end(end)
        endpoint = self._crew.endpoints[0]
        planned = reserve(self._state, endpoint, self._context.draft(0, endpoint), time.time())
        if not isinstance(planned, Reservation):
            if request:
                self._unread.appendleft(request)
            return await self._end(End("stopped", planned))
        if request is None:
            self._differ("ending", number, "goes on", differences.ending(self._record.state), [_ASKS])

        last = request.data["last"] if request.data.get("last") in _OUTSIDE_CAPS else planned.last
        self._compare(request, self._tools_off(last))
        self._journal.add(request.type, request.data | {"last": last})
        outcome = next(entry for entry in self._unread if entry.type in ("model.replied", "model.failed"))
        self._journal.add(outcome.type, outcome.data, outcome.body)

    def _next_request(self) -> Entry | None:
        while self._unread:
            self._then.apply(entry := self._unread.popleft())
            if _is_own_request(entry):
                return entry
            if entry.type == "context.shed" and "copied" not in entry.data:
                self._shed(entry.data)
        return None

    def _compare(self, request: Entry, tools_off: bool) -> None:
        pin = self._record.pin
        assert pin
        was = pin, Context(pin, self._then, self._session()).messages(), request.data.get("tools_off", False)
        now = self._context.pin, self._context.messages(), tools_off
        if (was[0].hash, *was[1:]) == (now[0].hash, *now[1:]):
            self.requests += 1
            return
        recorded, today = differences.request_parts(*was), differences.request_parts(*now)
        part = next((part for part in recorded if recorded[part] != today[part]), "the messages")
        number = len(self._state.passes) + 1
        self._differ("request", number, f"has a request that differs in {part}", recorded[part], today[part])

    async def _judge(self, leg: Leg) -> Ready | Gated | Finished:
        """The gate must say today what it said then."""
        then, finished = self._record.state.leg(leg.id), self._results[leg.id]
        asked = self._approvals[leg.id].popleft() if self._approvals[leg.id] else None
        if then.outcome == "skipped" and not asked:
            return self._result(leg)
        tool, crew = (await self._crew.kit()).tools.get(leg.call.name), self._crew
        reused = {(crew.agent.name, then.fingerprint): [self._result(leg)]}
        crew = crew._replace(
            executor=cast(Executor, _Rules(crew.executor, tool, asked is not None)),
            recorded=reused if "reused" in finished.data and not asked else {},
        )
        changed = bool(asked and asked.data.get("again"))
        verdict = await dispatch(self._journal, leg, self._context.pin, crew, preview_changed=changed)

        if asked:
            recorded = _waits(asked.data)
        else:
            recorded = "runs" if then.effect else _unstarted(self._result(leg), "reused" in finished.data)
        match verdict:
            case Ready():
                today = "runs" if verdict.fingerprint == then.fingerprint else "runs with other arguments"
            case Gated(data):
                today = _waits(data)
            case Finished():
                today = _unstarted(verdict, "reused" in verdict.data)
        # Why a call is not run is for the model to read, so a change in that shows in the next request.
        if recorded.partition(":")[0] != today.partition(":")[0]:
            call = f"The call {leg.id}, {leg.call.name} {leg.call.arguments}"
            what = f"treats a call of {leg.call.name} otherwise"
            self._differ("call", len(self._state.passes), what, [call, recorded], [call, today])
        return verdict

    async def _execute(self, ready: list[tuple[Leg, Ready]]) -> None:
        """One after another, so that the first difference is always the same one."""
        await self._announce(ready)
        children = {leg.id: self._child(leg, verdict.tool) for leg, verdict in ready}
        for leg, _ in ready:
            if child := children[leg.id]:
                try:
                    await child.replay()
                finally:
                    self.requests += child.requests
                self._returned(leg, child.state)
            else:
                self._finish(leg, self._result(leg))

    def _child(self, leg: Leg, tool: Tool[..., Any]) -> "Replayer | None":
        record = self._record.children.get(self._record.state.leg(leg.id).child or "")
        if not (record and isinstance(tool, SubAgent) and "child" in self._results[leg.id].data):
            return None
        crew = self._crew.others[tool.agent]
        return Replayer(record, crew, *delegate.child_of(self._state, leg, crew, 1))

    def _result(self, leg: Leg) -> Finished:
        result = fork.as_recorded(self._results[leg.id], self._record)
        if leg.effect and not leg.child:  # Today's guard reads it afresh.
            return result._replace(data={name: one for name, one in result.data.items() if name != "flags"})
        return result

    def _finish(self, leg: Leg, result: Finished) -> None:
        self._crew.endpoints[0].window = self._results[leg.id].data.get("window")
        super()._finish(leg, result)

    def _differ(self, kind: Kind, at: int, what: str, recorded: list[str], today: list[str]) -> NoReturn:
        who = self._record.identity
        whose = f"The sub-agent {who.agent}" if self._state.parent else f"The agent {who.agent}"
        summary = f"{whose} {what}" + (
            f", at pass {at} of {who.id}." if at else f", at the start of {who.id}."
        )
        diff = differences.diff(*([*map(self._crew.secrets.redact, side)] for side in (recorded, today)))
        raise Diverged(
            Difference(run_id=who.id, agent=who.agent, at=at, kind=kind, summary=summary, diff=diff)
        )


class _Scratch(Journal):
    """A journal that has no database, and knows each decision beforehand."""

    def __init__(self, recording: Recording, who: Identity, queued: Entry) -> None:
        claim = Claim(RunRef(0, 0, who), 0, RunState.fold(who, [queued]), recording.turns)
        super().__init__(cast(Any, None), claim, cast(Any, None))
        self._recorded = recording.state
        self._decisions = _by_leg(recording.of_type("approval.decided"))

    async def flush(self) -> None:
        await asyncio.sleep(0)

    async def wait(self) -> None:
        for id, asked in list(self.state.asked.items()):
            if not (decisions := self._decisions[asked.data["leg"]]):
                return await self.end(_from_outside(self._recorded) or End("cancelled"))
            decided = decisions.popleft()
            self.add(decided.type, decided.data | {"approval": id}, decided.body)

    async def end(self, how: End) -> None:
        end_run(self.state, how)


class _Rules:
    """Runs an approval rule that reads only its arguments. One that takes `ctx` may reach outside, so it
    answers as it did. No preview is made."""

    def __init__(self, executor: Executor, tool: Tool[..., Any] | None, asked: bool) -> None:
        self._executor, self._tool, self._asked = executor, tool, asked

    def start(
        self, call: Callable[[], Any], timeout: float, *, render: bool = False
    ) -> asyncio.Future[Ending]:
        assert self._tool and isinstance(call, functools.partial)
        rule = self._tool.approval
        # A partial of a partial is flattened into one.
        if (
            not render
            and callable(rule)
            and call.func is functools.partial(rule).func
            and "ctx" not in call.keywords
        ):
            return self._executor.start(call, timeout)
        answer: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        answer.set_result(Returned(Output("") if render else self._asked))
        return answer


def _from_outside(state: RunState) -> End | None:
    """The recorded ending, if it was not the ring that decided on it."""
    broke = state.status == "failed" and not isinstance(decide(replace(state, crashes=0), 0), End)
    if broke or state.status == "cancelled" or (state.status == "stopped" and state.reason in _OUTSIDE_CAPS):
        return End(state.status, state.reason, error=state.error)
    return None


def _is_own_request(entry: Entry) -> bool:
    return entry.type == "model.requested" and "copied" not in entry.data


def _by_leg(entries: list[Entry]) -> dict[str, deque[Entry]]:
    """Without those that a sub-agent passed up, which its own replay meets."""
    found: dict[str, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        if "via" not in entry.data:
            found[entry.data["leg"]].append(entry)
    return found


def _waits(asked: dict[str, Any]) -> str:
    return f"waits for approval by {'the user' if asked['approver'] == 'user' else 'staff'}: {asked['why']}"


def _unstarted(result: Finished, reused: bool) -> str:
    return (
        "reuses the original's result" if reused else f"is not run: {result.text.removeprefix('Not run. ')}"
    )
