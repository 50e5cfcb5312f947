"""A user's code in a replay. It runs afresh, unless it reaches outside through `ctx.deps`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from rondel.common.secrets import Secrets
from rondel.core import entries as e
from rondel.core.ending import Finished
from rondel.core.history import Recording
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg
from rondel.ring.legs.gate import Checked
from rondel.ring.starting import copies
from rondel.ring.user_code import Unanswerable, UserCode
from rondel.ring.validate import Malformed
from rondel.settings.agent import AgentSettings
from rondel.settings.hooks import UserFunction, code_digest
from rondel.settings.tools.tool import Tool
from rondel.tools.execute import Executor


class _NoDeps:
    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unanswerable

    __getattr__ = __getitem__ = __setitem__ = __call__ = __contains__ = __iter__ = __bool__ = _refuse
    __len__ = __str__ = __enter__ = __exit__ = __aenter__ = __aexit__ = __setattr__ = _refuse


class ReplayedCode(UserCode):
    """Code that touches `ctx.deps` is stopped there, and answers as it did unless its source has changed."""

    def __init__(
        self,
        journal: Journal,
        executor: Executor,
        secrets: Secrets,
        record: Recording,
        cannot_try: Callable[[str, str, str], NoReturn],
    ) -> None:
        super().__init__(journal, executor, _NoDeps(), secrets, record.identity.id)
        self._record, self._then, self._cannot_try = record, record.state, cannot_try
        self._results = {entry.leg: entry for entry in record.of_kind(e.LegFinished)}

    async def _call(
        self, agent: AgentSettings, code: UserFunction, *values: Any, about: object = None
    ) -> Any:
        try:
            return await super()._call(agent, code, *values, about=about)
        except Unanswerable:
            briefed = [one for one in self._record.entries if isinstance(one, e.RunStarted | e.RunHandedOff)]
            # A run that was ended as an agent was briefed has no record of that agent's code.
            is_briefing = self._state.handing or not self._state.started
            if (self._briefing() or not is_briefing) and not any(
                code.source_digest in one.code for one in briefed
            ):
                why = "It is new or changed, and needs ctx.deps, so a replay cannot try it."
                self._cannot_try(code.name, "The code that the run had.", why)
            raise

    def _briefing(self) -> e.RunStarted | e.RunHandedOff | None:
        """The recorded entry with the instructions and tools of the agent that the replay is now starting."""
        passes = 0
        for entry in self._record.entries:
            passes += isinstance(entry, e.ModelReplied)
            if isinstance(entry, e.RunStarted | e.RunHandedOff) and passes == len(self._state.passes):
                return entry
        return None

    def _ended_here(self) -> End | None:
        then = self._then
        is_here = then.reason == "policy" and len(then.passes) == len(self._state.passes)
        return End(then.status, then.reason, error=then.error) if is_here else None

    async def before_run(self, agent: AgentSettings, hook: UserFunction) -> End | None:
        try:
            return await super().before_run(agent, hook)
        except Unanswerable:
            return self._ended_here()

    async def instructions(self, agent: AgentSettings) -> str | End:
        try:
            return await super().instructions(agent)
        except Unanswerable:
            return briefing.personal if (briefing := self._briefing()) else self._ended_here() or ""

    async def offers(self, agent: AgentSettings, tool: Tool[..., Any]) -> bool:
        try:
            return await super().offers(agent, tool)
        except Unanswerable:
            briefing = self._briefing()
            told = self._record.history().preambles[briefing.preamble].tools if briefing else ()
            return any(one["name"] == tool.name for one in told)

    async def before_leg(self, agent: AgentSettings, call: Checked) -> Finished | None:
        try:
            return await super().before_leg(agent, call)
        except Unanswerable:
            leg, was = call.leg, self._results[call.leg.id]
            is_last_time = len(leg.requests) == len(self._then.legs[leg.id].requests)
            return copies.as_recorded(was, self._record) if was.refused and is_last_time else None

    def reviews(self, agent: AgentSettings, leg: Leg) -> bool:
        return super().reviews(agent, leg) or self._results[leg.id].rewritten

    async def after_leg(self, agent: AgentSettings, call: Checked, result: Finished) -> Finished:
        """Runs the hooks afresh.

        The result that a hook replaced was never stored, so a hook that has changed since must give the
        stored text again.
        """
        was = self._results[call.leg.id]
        entry = replace(result.entry, text=was.text, outputs=was.outputs, about_outputs=was.about_outputs)
        as_it_was = result._replace(entry=entry)
        if was.refused or was.rewritten_by == code_digest(agent.hook_methods.after_leg):
            return as_it_was
        try:
            today = await super().after_leg(agent, call, result)
        except Unanswerable:
            return as_it_was
        if was.rewritten and not (today.entry.rewritten and today.entry.text == was.text):
            why = "The hook is another, or gone, and the tool's own result was not stored to try it on."
            self._cannot_try(f"the after_leg hook that replaced a result of {call.tool.name}", was.text, why)
        return today

    async def validate(self, agent: AgentSettings, output: Any) -> Malformed | End | None:
        try:
            return await super().validate(agent, output)
        except Unanswerable:
            problem = self._then.passes[len(self._state.passes) - 1].problem
            return self._ended_here() if problem is None else Malformed(problem)
