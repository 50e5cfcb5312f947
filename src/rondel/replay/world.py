"""A recording as the ring's world, in place of the model, the tools, the people and the clock.

Today's code builds each request, judges each call, cuts each result and checks each answer. Crashes, retries,
decisions and what ran out of time or money came from outside, so they are taken as they were recorded.
"""

import asyncio
import copy
import functools
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeVar

from rondel.breaker.reserve import Reservation, reserve
from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets
from rondel.core import entries as e
from rondel.core.attachments import SAVED_SOURCE
from rondel.core.calls.messages import Preamble
from rondel.core.costs.budget import Budget, Plan, Spendable, SpendCap
from rondel.core.ending import Finished, end_run
from rondel.core.files import File, Output
from rondel.core.history import Recording
from rondel.core.journal import Appender, End
from rondel.core.legs import Leg
from rondel.core.outputs import ATTACH_TOOL
from rondel.core.state import RunState
from rondel.core.waits import reminder
from rondel.models.endpoint import Endpoint
from rondel.replay import differences, workflows
from rondel.replay.differences import Difference, Kind
from rondel.replay.user_code import ReplayedCode
from rondel.ring import delegate, hand_off
from rondel.ring.context import Context
from rondel.ring.decide import decide
from rondel.ring.driver import Driver
from rondel.ring.legs import steps
from rondel.ring.legs.gate import Checked, Ready, Rule, Verdict
from rondel.ring.legs.steps import WorkflowContext
from rondel.ring.policy import Policy
from rondel.ring.starting import copies, fork
from rondel.ring.starting.start import marks_by_todays_tools, start
from rondel.ring.starting.workspace import NOTES_SOURCE
from rondel.ring.user_code import UserCode
from rondel.ring.window import loading
from rondel.ring.working_agent import WorkingAgent
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.toolset import Notes
from rondel.tools.execute import Ending, Executor, Returned
from rondel.tools.toolbox import Toolbox
from rondel.turn import guard_in
from rondel.workflows.function import Parted

T = TypeVar("T")
OfALeg = TypeVar("OfALeg", e.ApprovalRequested, e.ApprovalDecided)

_OUTSIDE_CAPS = ("tokens", "usd", "seconds", "spend_cap", "batch")
_NO_DEADLINE = 86_400
_ASKS = "The model is asked for another reply."


class Diverged(Exception):
    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class Today(NamedTuple):
    """The code and the settings that a recording is held to."""

    agents: Mapping[str, AgentSettings]
    toolboxes: Mapping[str, Toolbox]
    tenant_named: Callable[[str], Awaitable[Tenant]]
    secrets: Secrets
    executor: Executor  # For the user's rules and hooks. No tool runs.
    endpoint: Endpoint  # The breaker asks a model for its limits. This one is never connected.


class RecordedWorld:
    policy: Policy

    def __init__(self, recording: Recording, today: Today, who: e.Identity, queued: e.Entry) -> None:
        self.state = RunState.fold(who, [queued])
        self.requests = 0
        self._record, self._today = recording, today
        self._journal = _UnstoredJournal(self.state, recording)
        self._secrets = today.secrets.copy()
        self.code: UserCode = ReplayedCode(
            self._journal, today.executor, self._secrets, recording, self._cannot_try
        )
        self._by_agent = deque(copies.by_agent(recording))
        self._unread = deque(recording.entries)
        self._then = RunState(recording.identity)  # The recorded run, as far as the replay has come.
        self._results = {entry.leg: entry for entry in recording.of_kind(e.LegFinished)}
        self._approvals = _by_leg(recording.of_kind(e.ApprovalRequested))
        self._standing = {one.leg: one.standing for one in recording.of_kind(e.LegStarted) if one.standing}
        self._one_child_at_a_time = asyncio.Lock()  # So that the first difference is always the same one.

    async def replay(self) -> None:
        """Raises Diverged at the first difference."""
        if self._today.agents[self.state.identity.agent].is_workflow:
            await self._follow_steps()
        else:
            await Driver(self._journal, self, asyncio.Event()).drive()
        asked_again = any(isinstance(entry, e.ModelRequested) and not entry.copied for entry in self._unread)
        recorded = [_ASKS] if asked_again else differences.ending(self._record.state)
        if recorded != (today := differences.ending(self.state)):
            self._differ("ending", len(self.state.passes), "ends otherwise", recorded, today)

    async def _follow_steps(self) -> None:
        if isinstance(begun := await self.begin(), End):
            return await self._journal.end(begun)
        files = steps.attached(self.state, self._record.images)
        context = WorkflowContext(
            self.state, begun.history, files, (await self._agent.toolbox.offered()).tools
        )

        async def judge(leg: Leg) -> None:
            verdict = await self.judge(leg, context)
            if isinstance(verdict, Ready) and (child := self._record.state.legs[leg.id].child):
                leg.child = child
                await self.start(leg, verdict, context)

        try:
            end = await workflows.follow(
                self._record, self._journal, context, self.policy, self._today.agents, judge
            )
        except Parted as parted:
            self._differ("call", 0, "asks for other steps", ["The recorded steps."], [str(parted)])
        await self._journal.end(end)

    async def begin(self) -> Context | End:
        record, state, today = self._record, self.state, self._today
        try:
            tenant = await today.tenant_named(state.identity.tenant)
        except ConfigError as error:
            return End("failed", error=str(error))
        if record.preamble is None and (end := _from_outside(record.state)):
            return end
        asked, past = today.agents[state.identity.agent], record.history()
        if refusal := guard_in.refusal(state, asked):
            return refusal
        # A run that never started has no record of its thread, but its end says who held it.
        holder = (
            hand_off.holder(state, past, today.agents, tenant)
            if record.preamble
            else record.state.shown.agent
        )
        await self._become(holder if holder in today.toolboxes else asked.name, tenant)
        if isinstance(briefing := await self._agent.brief(), End):
            return briefing
        marks = await marks_by_todays_tools(state, past, tenant, today.toolboxes)
        attachments = next((started.attachments for started in record.of_kind(e.RunStarted)), ())
        await start(self._journal, self.policy, asked, briefing, past, record.turns, attachments, marks=marks)
        state.budget = Budget(passes=state.budget.passes, seconds=_NO_DEADLINE)
        if not asked.is_workflow:
            self._take_pack_and_copies()
        return Context(state, past)

    async def take_over(self, agent: str, context: Context) -> End | None:
        if not self._by_agent and (end := _from_outside(self._record.state)):
            return end
        if agent not in self._today.toolboxes:
            return End("failed", error=f"There is no agent {agent!r} to hand off to.")
        await self._become(agent, self.policy.tenant)
        if end := await self._agent.take_over(context):
            return end
        self._take_pack_and_copies()
        return None

    async def _become(self, agent: str, tenant: Tenant) -> None:
        briefed = (one for one in self._record.entries if isinstance(one, e.RunStarted | e.RunHandedOff))
        told = list({tool["name"]: tool for one in briefed for tool in one.personal_tools}.values())
        toolbox = await fork.with_instructions(
            self.state, await self._today.toolboxes[agent].as_recorded(told)
        )
        # Rondel adds this tool by itself, so a run from before it did is no sign that the agent has changed.
        if ATTACH_TOOL not in toolbox.agent.tools and self._was_not_offered(ATTACH_TOOL):
            toolbox = await toolbox.without(ATTACH_TOOL)
        self.policy = Policy(toolbox.agent, tenant, self._secrets)
        self._agent = WorkingAgent(
            self._journal, self.policy, toolbox, self._today.agents, self.code, self._notes
        )

    def _briefed_then(self) -> e.RunStarted | e.RunHandedOff | None:
        """The recorded entry with the instructions and tools of the agent that is about to take the run."""
        entries = self._by_agent[0] if self._by_agent else ()
        return next((one for one in entries if isinstance(one, e.RunStarted | e.RunHandedOff)), None)

    def _was_not_offered(self, tool: str) -> bool:
        then = self._briefed_then()
        preamble = self._record.history().preambles.get(then.preamble) if then else None
        return bool(
            then and preamble and all(one["name"] != tool for one in (*preamble.tools, *then.personal_tools))
        )

    async def _notes(self) -> Notes | None:
        """AGENTS.md came from outside, so it is as it was then."""
        then = self._briefed_then()
        return Notes(then.notes, NOTES_SOURCE in then.untrusted) if then and then.notes else None

    def _take_pack_and_copies(self) -> None:
        for entry in self._by_agent.popleft() if self._by_agent else ():
            if isinstance(entry, e.TurnPacked) or entry.copied:
                self._journal.add(replace(entry))

    async def ask(self, context: Context) -> End | None:
        """Compares one request, and takes what came back."""
        request, endpoint = self._next_request(), self._today.endpoint
        if request is None and (end := _from_outside(self._record.state)):
            return end
        if request and (switched := loading.as_set_today(self.state, context, self.policy.agent, endpoint)):
            self._journal.add(switched)
        planned = reserve(self.state, endpoint, context.draft(0, endpoint), time.time())
        if not isinstance(planned, Reservation):
            if request:
                self._unread.appendleft(request)
            return End("stopped", planned)
        if request is None:
            self._differ(
                "ending",
                len(self.state.passes) + 1,
                "goes on",
                differences.ending(self._record.state),
                [_ASKS],
            )
        last = request.last if request.last in _OUTSIDE_CAPS else planned.last
        self._compare(request, context, context.tools_off(last))
        self._journal.add(replace(request, last=last))
        self._journal.add(
            replace(next(one for one in self._unread if isinstance(one, e.ModelReplied | e.ModelFailed)))
        )
        return None

    def _next_request(self) -> e.ModelRequested | None:
        while self._unread:
            self._then.apply(entry := self._unread.popleft())
            if isinstance(entry, e.ModelRequested) and not entry.copied:
                return entry
            if (
                isinstance(entry, e.ContextShed | e.ContextCompacted | e.ToolsLoaded | e.RunSteered)
                and not entry.copied
            ):
                self._journal.add(replace(entry))
        return None

    def _compare(self, request: e.ModelRequested, context: Context, tools_off: bool) -> None:
        then = Context(self._then, self._record.history())
        was, now = (
            (then.preamble, then.messages(), request.tools_off),
            (context.preamble, context.messages(), tools_off),
        )
        if (was[0].hash, *was[1:]) == (now[0].hash, *now[1:]):
            self.requests += 1
            return
        recorded, today = differences.request_parts(*was), differences.request_parts(*now)
        part = next((part for part in recorded if recorded[part] != today[part]), "the messages")
        number = len(self.state.passes) + 1
        self._differ("request", number, f"has a request that differs in {part}", recorded[part], today[part])

    async def judge(self, leg: Leg, context: Context) -> Verdict:
        """The gate must say today what it said then."""
        then, reused = self._record.state.legs[leg.id], self._results[leg.id].reused
        asked = self._approvals[leg.id].popleft() if self._approvals[leg.id] else None
        if then.outcome == "skipped" and not asked:
            return self._result(leg)
        reusable = (
            {(self.policy.agent.name, then.fingerprint): [self._result(leg)]} if reused and not asked else {}
        )
        outside = _RecordedGateAnswers(
            self._today.executor, asked is not None, None if asked else self._standing.get(leg.id)
        )
        verdict = await self._agent.judge(
            leg, context, reusable, outside, preview_changed=bool(asked and asked.again)
        )

        if asked:
            recorded = _waits(asked)
        else:
            recorded = "runs" if then.effect else _unstarted(self._results[leg.id])
        match verdict:
            case Ready():
                today = (
                    "runs" if verdict.checked.fingerprint == then.fingerprint else "runs with other arguments"
                )
            case e.ApprovalRequested():
                today = _waits(verdict)
            case Finished():
                today = _unstarted(verdict.entry)
        # Why a call is not run is for the model to read, so a change in that shows in the next request.
        if recorded.partition(":")[0] != today.partition(":")[0]:
            call = f"The call {leg.id}, {leg.call.name} {leg.call.arguments}"
            what = f"treats a call of {leg.call.name} otherwise"
            self._differ("call", len(self.state.passes), what, [call, recorded], [call, today])
        return verdict

    def start(self, leg: Leg, ready: Ready, context: Context) -> asyncio.Future[Any]:
        record = self._record.children.get(self._results[leg.id].child or "")
        child = None
        if record and isinstance(ready.tool, SubAgent):
            agent = self._today.agents[ready.tool.agent]
            who, queued = delegate.child_of(self.state, leg, agent, context, self.code.key)
            if leg.step:  # The step's fingerprint has shown that they are the same files.
                queued.files, queued.untrusted = record.state.files, record.state.input_sources
            child = RecordedWorld(record, self._today, who, queued)
        task = asyncio.create_task(self._ending(leg, child))
        # The driver leaves at the first difference, and hears of no other.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _ending(self, leg: Leg, child: "RecordedWorld | None") -> Finished | RunState:
        if child is None:
            return self._result(leg)
        async with self._one_child_at_a_time:
            try:
                await child.replay()
            finally:
                self.requests += child.requests
        return child.state

    def _result(self, leg: Leg) -> Finished:
        result = copies.as_recorded(self._results[leg.id], self._record)
        # Today's guard reads it afresh, and today's tool says whose it is.
        if leg.effect and not (leg.child or result.entry.answered):
            result.entry.flags = ()
            carried = reminder.TRIGGER, SAVED_SOURCE
            result.entry.untrusted = [one for one in result.entry.untrusted if one in carried]
        return result

    def window(self, leg: Leg) -> int | None:
        return self._results[leg.id].window

    def _cannot_try(self, what: str, recorded: str, why: str) -> NoReturn:
        self._differ("call", len(self.state.passes), f"has changed {what}", recorded.split("\n"), [why])

    def _differ(self, kind: Kind, at: int, what: str, recorded: list[str], today: list[str]) -> NoReturn:
        who = self._record.identity
        agent = self.state.shown.agent
        whose = f"The sub-agent {agent}" if self.state.parent else f"The agent {agent}"
        summary = f"{whose} {what}" + (
            f", at pass {at} of {who.id}." if at else f", at the start of {who.id}."
        )
        if self.state.is_workflow:
            summary = f"The workflow {agent} {what}, in {who.id}."
        diff = differences.diff(*([*map(self._secrets.redact, side)] for side in (recorded, today)))
        raise Diverged(Difference(run_id=who.id, agent=agent, at=at, kind=kind, summary=summary, diff=diff))


class _RecordedGateAnswers(NamedTuple):
    """Answers the gate's questions about one call as they were answered then."""

    executor: Executor
    was_asked: bool
    standing_then: str | None

    async def consult(self, what: Rule, rule: "functools.partial[Any]", timeout: float) -> Ending:
        """A rule that takes `ctx` may reach outside, so it answers as it did. No preview is made."""
        if what == "approval" and "ctx" not in rule.keywords:
            return await self.executor.start(rule, timeout)
        return Returned(Output("") if what == "preview" else self.was_asked or bool(self.standing_then))

    async def standing(self, call: Checked, approver: e.Approver) -> str | None:
        return self.standing_then


class _UnstoredJournal(Appender):
    """A `Journal` that has no database and no followers, and knows each decision beforehand."""

    job = ""
    is_paused = False

    def __init__(self, state: RunState, recording: Recording) -> None:
        super().__init__(state)
        self._recorded = recording.state
        self._decisions = _by_leg(recording.of_kind(e.ApprovalDecided))

    def keep(self, *, preamble: Preamble | None = None, files: Mapping[str, File] | None = None) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    async def flush(self) -> None:
        await asyncio.sleep(0)

    async def hold(self, caps: Sequence[SpendCap], plan: Plan[T]) -> T:
        return plan(Spendable())[0]

    async def wait(self) -> None:
        for id, asked in list(self.state.waits.items()):
            if not (decisions := self._decisions[asked.leg]):
                return await self.end(_from_outside(self._recorded) or End("cancelled"))
            self.add(replace(decisions.popleft(), approval=id))

    async def look(self) -> None:
        pass

    async def end(self, how: End) -> None:
        end_run(self, how)


def _from_outside(state: RunState) -> End | None:
    """The recorded ending, if it was not the ring that decided on it."""
    without_crashes = copy.copy(state)
    without_crashes.crashes = 0
    broke = (
        state.status == "failed"
        and state.reason != "policy"
        and not isinstance(decide(without_crashes, 0), End)
    )
    if broke or state.status == "cancelled" or (state.status == "stopped" and state.reason in _OUTSIDE_CAPS):
        return End(state.status, state.reason, error=state.error)
    return None


def _by_leg(entries: Iterable[OfALeg]) -> dict[str, deque[OfALeg]]:
    """Without those that a sub-agent passed up, which its own replay meets."""
    found: dict[str, deque[OfALeg]] = defaultdict(deque)
    for entry in entries:
        if not entry.via:
            found[entry.leg].append(entry)
    return found


def _waits(asked: e.ApprovalRequested) -> str:
    return f"waits for approval by {'the user' if asked.approver == 'user' else 'staff'}: {asked.why}"


def _unstarted(result: e.LegFinished) -> str:
    return (
        "reuses the original's result"
        if result.reused
        else f"is not run: {result.text.removeprefix('Not run. ')}"
    )
