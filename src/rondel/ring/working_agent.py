"""What the agent that has a run is told, and which of its legs may start. A run and its replay share it."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from rondel.core import places
from rondel.core.ending import Finished
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg
from rondel.ring import hand_off
from rondel.ring.context import Context
from rondel.ring.legs import dispatch, pauses, steps
from rondel.ring.legs.gate import Checked, Gate, Outside, Ready, Verdict
from rondel.ring.policy import Policy
from rondel.ring.starting import fork, workspace
from rondel.ring.starting.start import Briefing
from rondel.ring.user_code import UserCode
from rondel.ring.window import own_tools
from rondel.settings.agent import MEMORY_TOOLS, AgentSettings
from rondel.settings.tenant import DEFAULT_TENANT, Tenant
from rondel.settings.tools.sub_agent import HandOff, SubAgent
from rondel.settings.tools.toolset import Notes
from rondel.tools.toolbox import OfferedTools, Toolbox

_WITHOUT_RULES = Tenant(DEFAULT_TENANT)


class WorkingAgent(NamedTuple):
    journal: Journal
    policy: Policy
    toolbox: Toolbox
    agents: Mapping[str, AgentSettings]
    code: UserCode
    read_notes: Callable[[], Awaitable[Notes | None]]

    async def brief(self) -> Briefing | End:
        asked = self.agents[self.journal.state.identity.agent]
        files = () if self.journal.state.started else self.journal.state.files
        if files and (why := workspace.why_refused(files, self.policy, self.agents)):
            return End("refused", "input", error=why)
        briefing = await self.code.brief(self.policy.agent, await self._offered(), asked)
        if isinstance(briefing, End):
            return briefing._replace(agent=self.policy.agent.name)
        if notes := await self.read_notes():
            briefing = briefing._replace(**workspace.from_notes(notes, self.policy.secrets))
        return briefing.apart_from(self.toolbox.own) if self.toolbox.own else briefing

    async def take_over(self, context: Context) -> End | None:
        name = self.policy.agent.name
        # A deploy may have come between the leg and this, and a retry copies the leg unjudged.
        if name not in hand_off.within_reach(self.journal.state, self.agents, self.policy.tenant):
            return End("failed", error=f"This conversation can no longer be handed to {name}.")
        if isinstance(briefing := await self.brief(), End):
            return briefing
        hand_off.take_over(self.journal, self.policy, briefing, context.history)
        return None

    async def _allowed(self) -> OfferedTools:
        offered, agent = await self.toolbox.offered_to(self.policy.tenant), self.policy.agent
        if self.journal.state.in_group and agent.memory:
            return offered.without({name for name in MEMORY_TOOLS if name not in agent.tools})
        return offered

    async def _offered(self) -> OfferedTools:
        """The model is not told of a hand-off that the run could not take."""
        offered, (agent, tenant, _) = await self._allowed(), self.policy
        if not (self.journal.state.by_user and agent.handoffs):
            return offered
        reach = hand_off.within_reach(self.journal.state, self.agents, tenant)
        return offered.without({tool.name for tool in agent.hand_offs if tool.agent not in reach})

    async def judge(
        self,
        leg: Leg,
        context: Context,
        reusable: fork.Reusable,
        outside: Outside,
        *,
        preview_changed: bool | None = None,
    ) -> Verdict:
        """Scope, then the user's code, then a fork's rules, then the gate."""
        journal, state, policy = self.journal, self.journal.state, self.policy
        if own := own_tools.named(state.shown.loaded, leg.call.name):
            call = dispatch.check(journal, leg, own, context.preamble, _WITHOUT_RULES, self.agents)
            return call if isinstance(call, Finished) else Ready(call, own)
        step = steps.step_of(leg, context)
        tool = step.tool if step else (await self._allowed()).tools.get(leg.call.name)
        given = step.arguments_of(leg) if step else None
        # A tool that is not loaded yet may be called all the same, and that loads it.
        call = dispatch.check(journal, leg, tool, context.catalog, policy.tenant, self.agents, given)
        if isinstance(call, Finished):
            # A result that came during a wait has not been through the hooks.
            if tool and pauses.result_after(leg) and self.code.reviews(policy.agent, leg):
                return await self.code.after_leg(
                    policy.agent, Checked(leg, tool, leg.arguments, leg.fingerprint), call
                )
            return call
        # A leg that was running when its worker died has been let through, unless it has waited since.
        if leg.effect is None or leg.child or leg.is_paused:
            if isinstance(tool, HandOff) and (
                result := hand_off.refusal(state, leg, tool, policy, self.agents)
            ):
                return result
            if result := await self.code.before_leg(policy.agent, call):
                return result
        if state.fork and (result := fork.in_place_of(state, policy.agent, reusable, call)):
            return result
        # Two equal steps are two calls, so a step's idempotency key comes from its place.
        ctx = functools.partial(self.code.context, places.step_at(leg.id) if step else call.fingerprint)
        starts_steps = isinstance(tool, SubAgent) and self.agents[tool.agent].is_workflow
        gate = Gate(journal, context, policy, call, ctx, outside, starts_steps=starts_steps)
        return await gate.judge(preview_changed=preview_changed)
