"""The real world of a run: its models, its tools, and the other runs that the database holds."""

import asyncio
import functools
from typing import Any

from rondel.breaker.small_model import SmallModel
from rondel.common import heavy, jsontext
from rondel.common.errors import ConfigError, NotFound
from rondel.common.secrets import Secrets
from rondel.core.ending import Finished, abandon_calls, finished
from rondel.core.entries import Approver, Identity, Json, RetryOf, RunResumed
from rondel.core.files import File
from rondel.core.history import History, Recording
from rondel.core.journal import End
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.deployment.arrivals import Arrivals
from rondel.deployment.models import window_of
from rondel.deployment.resources import Deployment
from rondel.intake import attachments
from rondel.models.endpoint import Endpoint
from rondel.ring import delegate, hand_off
from rondel.ring.ask import ask
from rondel.ring.context import Context
from rondel.ring.driver import Driver
from rondel.ring.legs import results, steps
from rondel.ring.legs.gate import Checked, Ready, Rule, Verdict
from rondel.ring.legs.steps import WorkflowContext
from rondel.ring.policy import Policy
from rondel.ring.starting import copies, fork, sign_ins
from rondel.ring.starting.start import marks_by_todays_tools, start
from rondel.ring.starting.workspace import attachments_at_start
from rondel.ring.user_code import UserCode
from rondel.ring.window import compaction, finder, own_tools, reader
from rondel.ring.working_agent import WorkingAgent
from rondel.settings.tenant import Tenant
from rondel.settings.tools.schema import same_shape
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.toolset import Notes, Workspace
from rondel.store import bookmarks
from rondel.store.journals import files, recordings
from rondel.store.journals.runs import Where
from rondel.store.journals.threads import history
from rondel.store.journals.waiting import pauses, standing
from rondel.store.journals.writing import commit, mailbox
from rondel.store.journals.writing.writer import StoredJournal
from rondel.store.spend import accounts
from rondel.store.work import leases, write_backs
from rondel.tools.execute import Ending
from rondel.turn import guard_in, stages
from rondel.workflows import retries
from rondel.workflows.driver import WorkflowDriver
from rondel.workflows.function import Parted

_SECONDS_BETWEEN_LOOKS = 0.2


async def drive(
    journal: StoredJournal, deployment: Deployment, draining: asyncio.Event, secrets: Secrets
) -> None:
    """A run shares its `secrets` with its sub-agents."""
    state, world = journal.state, RealWorld(journal, deployment, draining, secrets)
    is_workflow = deployment.agents[state.identity.agent].is_workflow
    if state.started and state.is_workflow != is_workflow:
        kinds = ("a workflow", "an agent") if state.is_workflow else ("an agent", "a workflow")
        raise Parted("It began as {}, and is now {}.".format(*kinds))
    if is_workflow:
        return await WorkflowDriver(journal, world, draining, deployment.agents).drive()
    await Driver(journal, world, draining).drive()


class _Waits(Exception):
    """The run now waits for a sign-in."""


class RealWorld:
    policy: Policy

    def __init__(
        self, journal: StoredJournal, deployment: Deployment, draining: asyncio.Event, secrets: Secrets
    ) -> None:
        self._journal, self._deployment, self._draining = journal, deployment, draining
        self._secrets = secrets
        self._state, self._run, self._db = journal.state, journal.claim.run, journal.db
        key = self._state.origin or self._run.top.identity.id
        self.code = UserCode(journal, deployment.executor, deployment.deps, secrets, key)
        self._asked = deployment.agents[self._state.identity.agent]
        self._reusable: fork.Reusable = {}
        self._has_rested = self._state.started or bool(self._state.retry or self._state.fork)

    async def begin(self) -> Context | End | None:
        try:
            return await self._begin()
        except _Waits:
            return None
        # `Client` and the inbox check no settings, and a deploy may have changed them.
        except ConfigError as error:
            return End("failed", error=str(error))

    async def _begin(self) -> Context | End:
        state, journal = self._state, self._journal
        self._tenant = self._deployment.tenancy.rules(state.identity.tenant)
        if original := await self._recording(state.fork.of) if state.fork else None:
            self._reusable = fork.reusable(original)
        is_fork = bool(state.fork and not state.parent)  # It has its original's history and pack.

        if state.started:
            await self._become(state.shown.agent)
            await self.code.declare_secrets_again(self._asked, self.policy.agent)
            journal.add(RunResumed())
            abandon_calls(journal)
            own = await self._recording(state.identity.id) if is_fork else None
            past = own.history() if own else await self._history(state.shown.turns)
        elif refusal := guard_in.refusal(state, self._asked):
            return refusal
        elif is_fork:
            original = self._whole(original)
            (past := original.history()).images.update((await self._history(range(0))).images)
            if end := await self._start(past, original.turns):
                return end
            copies.pack_for_fork(journal, original)
            past.images.update(copies.for_fork(journal, original, self.policy, window_of(self._endpoints)))
        else:
            turns = range(0) if self._asked.is_workflow else journal.claim.turns
            if end := await self._start(past := await self._history(turns), turns):
                return end

        if self._asked.is_workflow:
            return await self._workflow_context(past)
        await self._place_attachments()
        if state.lacks_pack and (state.shown.handed_at or not is_fork):
            await self._pack(past)
        if state.retry and not state.passes:
            source = await self._tried_before(state.retry)
            past.images.update(copies.for_retry(journal, source, self.policy, window_of(self._endpoints)))
        return Context(state, past)

    async def _workflow_context(self, past: History) -> WorkflowContext:
        state, ids = self._state, [label["id"] for label in self._state.files]
        if state.retry and not state.legs:
            retries.take_over(self._journal, await self._tried_before(state.retry), self.policy)
        stored = await self._db.read(files.read, self._run, ids) if ids else {}
        tools = (await self._agent.toolbox.offered()).tools
        return WorkflowContext(state, past, steps.attached(state, stored), tools)

    async def _tried_before(self, retry: RetryOf) -> Recording:
        source = await self._recording(retry.source)
        if source is None or source.state.input is None:
            raise ConfigError(f"The run {retry.of} can no longer be tried again: its text has been erased.")
        return source

    async def _become(self, agent: str) -> None:
        """Takes up an agent's tools and models, with any change by a fork or by the run's sender."""
        state, deployment, tenant = self._state, self._deployment, self._tenant
        if agent not in deployment.toolboxes:
            raise ConfigError(f"The run was handed to the agent {agent!r}, which is no longer there.")
        if not self._journal.above:  # A sub-agent's embeddings stay on the account of the run at the top.
            accounts.current.set(deployment.account(self._db, self._run, agent))
        toolbox, self._sign_ins = await deployment.toolboxes[agent].of_person(
            self.code.context, deployment.executor
        )
        toolbox = await fork.with_instructions(state, toolbox)
        self._models = deployment.models.of(agent, tenant)
        if chosen := (state.fork and state.fork.model) or (
            state.model and deployment.models.listed(state.model)
        ):
            endpoint = deployment.models.named(chosen, tenant)
            self._models = self._models._replace(main=[endpoint], by_segment={})
            self._secrets.include(endpoint.secrets)
        if tenant.models or chosen:
            await deployment.models.connect(self._models.every(), deployment.executor.threads)
        self.policy = Policy(toolbox.agent, tenant, self._secrets)
        self._workspace = deployment.toolboxes[agent].workspace
        # Not a method, because a cycle would keep all of an ended run in memory until the next collection.
        notes = functools.partial(_notes_in, self._workspace, state.identity, tenant)
        self._agent = WorkingAgent(self._journal, self.policy, toolbox, deployment.agents, self.code, notes)

    async def _place_attachments(self) -> None:
        """At every claim, since this worker's disk may not be the last one's."""
        if self._workspace and self._state.attachments:
            await self._workspace.place(*self._state.identity.person, self._state.attachments, self._file)

    async def _file(self, id: str) -> File | None:
        return (await self._db.read(files.listed, self._state.identity.tenant, [id])).get(id)

    async def _become_signed_in(self, agent: str) -> None:
        await self._become(agent)
        if self._sign_ins or self._state.pauses:
            declined, seq = await self._db.read(pauses.declined_on, self._run.top.thread), self._state.seq
            if not await sign_ins.wait_for(self._journal, self.policy, self._sign_ins, declined):
                raise _Waits
            if self._state.seq > seq and self._sign_ins:  # The person may have signed in just now.
                await self._become(agent)

    async def _start(self, past: History, turns: range) -> End | None:
        state, deployment = self._state, self._deployment
        await self._become_signed_in(hand_off.holder(state, past, deployment.agents, self._tenant))
        briefing = await self._agent.brief()
        if isinstance(briefing, End):
            return briefing
        await start(
            self._journal,
            self.policy,
            self._asked,
            briefing,
            past,
            turns,
            attachments_at_start(state, past, self.policy, deployment.agents),
            window=window_of(self._endpoints),
            traced=deployment.otel is not None,
            marks=await marks_by_todays_tools(state, past, self._tenant, deployment.toolboxes),
        )
        return None

    async def take_over(self, agent: str, context: Context) -> End | None:
        try:
            await self._become_signed_in(agent)
            await self._place_attachments()
        except _Waits:
            return None
        except ConfigError as error:
            return End("failed", error=str(error))
        if end := await self._agent.take_over(context):
            return end
        await self._pack(context.history)
        return None

    async def _history(self, turns: range) -> History:
        if turns.stop or self._state.started or self._state.images_shown([]):
            return await self._db.read(history.read, self._run, self._state, turns)
        return History({}, None, {}, {})

    async def _pack(self, past: History) -> None:
        """Runs a turn's stages 2 to 6, which put memory and knowledge into the prompt."""
        (agent, tenant, _), db, run, crowded = self.policy, self._db, self._run, self._journal.claim.crowded
        sources = self._deployment.sources.of(agent, tenant)
        if crowded or stages.has_stages(agent, sources):
            small_model = self._deployment.small_model(
                self._journal, run, self._holder, stages.REWRITE_SECONDS
            )
            if agent.memory and agent.memory_wait:
                await write_backs.are_done(db, run.identity, agent.memory_wait)
            await stages.Stages(self._journal, agent, sources, small_model).run(past, self._waiting_runs)

    async def _waiting_runs(self) -> list[RunState]:
        return await self._db.read(history.waiting, self._run) if self._journal.claim.crowded else []

    def _whole(self, original: Recording | None) -> Recording:
        assert self._state.fork
        if original is None or original.gap():
            gap = original.gap() if original else "all of it"
            raise ConfigError(
                f"The run {self._state.fork.of} can no longer be forked, because {gap} has been erased."
            )
        return original

    async def _recording(self, id: str) -> Recording | None:
        try:
            return await self._db.read(recordings.read_to_copy, Where(id))
        except NotFound:
            return None

    @property
    def _endpoints(self) -> list[Endpoint]:
        tier = self._state.packed and self._state.packed.tier
        return self._models.by_segment.get(tier or "", self._models.main)

    def window(self, leg: Leg) -> int | None:
        return window_of(self._endpoints)

    async def ask(self, context: Context) -> End | None:
        state = self._state
        # Something may have been forgotten while the run waited, or by its own last call.
        if state.identity.user and (self._has_rested or (self.policy.agent.memory and state.passes)):
            self._has_rested = False
            if shed := await self._db.read(history.forgotten_since, self._run, state):
                self._journal.add(shed)
        caps = self._deployment.spend_caps(self._run, self._holder)
        try:
            return await ask(
                self._journal, context, self.policy, self._endpoints, caps, self._draining, self._summariser
            )
        except mailbox.Unread:
            await self._arrivals.read_mail(context.history, self._deployment.agents)
        try:
            await self._place_attachments()
        except ConfigError as error:
            return End("failed", error=str(error))
        return None

    @property
    def _arrivals(self) -> Arrivals:
        asked = self._deployment.agents[self._run.top.identity.agent]
        return Arrivals(self._journal, self.policy, self.code, asked)

    def _summariser(self) -> SmallModel:
        """The run's own model stands in for a small one that fails."""
        models = list(dict.fromkeys([*self._models.small, *self._endpoints]))
        caps = self._deployment.spend_caps(self._run, self._holder)
        return SmallModel(self._journal, models, caps, self._secrets, compaction.SUMMARY_SECONDS)

    @property
    def _holder(self) -> str:
        """The agent that now has the run at the top."""
        _asked, holder, *_below = self._journal.above or self._state.agents
        return holder

    async def judge(self, leg: Leg, context: Context) -> Verdict | RunState:
        if released := self._deployment.held.get(self._run.top.identity.id):
            await self._journal.flush()
            await released.wait()
        judge = functools.partial(self._agent.judge, context=context, reusable=self._reusable, outside=self)
        verdict = await (self._arrivals.judge(leg, judge) if leg.effect or leg.pause else judge(leg))
        if isinstance(verdict, Finished) and leg.child:
            return await self._journal.write(commit.end_child, leg.child) or verdict
        if isinstance(verdict, Ready) and verdict.checked.tool.effect != "read":
            await self._while_held()
        return verdict

    async def _while_held(self) -> None:
        """Waits while a server holds the run back, because its chat client has left and may yet come back."""
        top = self._run.top.identity
        # A sub-agent does not have its root's terms.
        may_be_held = self._state.terms.may_be_held or bool(self._state.parent)
        while may_be_held and await self._db.read(bookmarks.is_held, top.tenant, top.id):
            await self._journal.flush()
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def consult(self, what: Rule, rule: "functools.partial[Any]", timeout: float) -> asyncio.Future[Ending]:
        return self._deployment.executor.start(rule, timeout, render=what == "preview")

    async def standing(self, call: Checked, approver: Approver) -> str | None:
        leg, tool = call.leg, call.tool
        found = await self._db.read(
            standing.for_tool, self._run.top, self.policy.agent.name, tool.name, approver
        )
        # One that was given before a deploy changed the tool's parameters was given for another tool.
        covering = (
            id for id, same, schema in found if same_shape(schema, tool.signature.schema) and _has(leg, same)
        )
        return next(covering, None)

    def start(self, leg: Leg, ready: Ready, context: Context) -> asyncio.Future[Any]:
        if isinstance(ready.tool, SubAgent):
            return asyncio.create_task(self._delegate(leg, ready.tool.agent, context))
        if own_tools.named(self._state.shown.loaded, leg.call.name):
            return asyncio.create_task(self._answer(leg, ready.checked.arguments, context))
        step = steps.step_of(leg, context)
        ending = self._deployment.executor.start(
            ready.call, ready.tool.timeout, render=(step and step.render) or True
        )
        if not leg.handle:
            return ending
        outcome = asyncio.create_task(self._arrivals.or_early_result(leg, ending))
        outcome.add_done_callback(lambda _: ending.cancel())
        return outcome

    async def _answer(self, leg: Leg, arguments: Json, context: Context) -> Finished:
        """Answers a call of one of the ring's own tools, which search for tools and read long results."""
        state, search = self._state, self._deployment.sources.tool_search
        if leg.call.name == state.shown.loaded.finder and search:
            return await finder.search(state, context, leg, arguments["query"], search(), self._endpoints[0])
        most = results.most_shown(leg, self.policy, self.window(leg))
        return await heavy.run(
            state.identity.person, lambda: reader.page(state, context.history, leg, most, **arguments)
        )

    async def _delegate(self, leg: Leg, agent: str, context: Context) -> RunState | Finished:
        """A sub-agent goes round the same loop, until its run ends or waits."""
        who, queued = delegate.child_of(
            self._state, leg, self._deployment.agents[agent], context, self.code.key
        )
        attached: dict[str, File] = {}
        if (step := steps.step_of(leg, context)) and step.files:
            try:
                whole = attachments.whole_bytes_for(
                    self._deployment.agents[who.agent], self._deployment.agents
                )
                queued.files, attached = await attachments.read(step.files, *who.person, whole)
            except ConfigError as error:
                return finished(leg, "declined", str(error))
            queued.untrusted = [*queued.untrusted, *["file"] * any(file.untrusted for file in step.files)]
        claim = await self._journal.write(leases.child_claim, who, queued, attached)
        if not claim.state.ended:
            await drive(
                StoredJournal(
                    self._db, claim, self._journal.listener, (*self._journal.above, *self._state.agents)
                ),
                self._deployment,
                self._draining,
                self._secrets,
            )
        return claim.state


async def _notes_in(workspace: Workspace | None, who: Identity, tenant: Tenant) -> Notes | None:
    return await workspace.notes(*who.person, tenant.allows) if workspace else None


def _has(leg: Leg, same: Json) -> bool:
    return bool(
        jsontext.canonical({name: leg.arguments.get(name) for name in same}) == jsontext.canonical(same)
    )
