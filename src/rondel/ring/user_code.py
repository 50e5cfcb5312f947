"""Calls an agent's instruction functions, `when`, hooks and validators. Whatever fails, fails closed.

Each runs at least once. What follows from it is journaled, and after a takeover that is what counts.
"""

import copy
import dataclasses
import functools
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Refuse, Retry
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.core.calls.messages import Preamble
from rondel.core.ending import Finished, finished
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg
from rondel.ring.legs.dispatch import tool_context
from rondel.ring.legs.gate import Checked
from rondel.ring.starting.start import Briefing
from rondel.ring.validate import Malformed
from rondel.ring.window import own_tools
from rondel.settings.agent import AgentSettings
from rondel.settings.hooks import LegInfo, UserFunction, code_digest
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.tools.errors import for_the_model, traceback_of
from rondel.tools.execute import Executor, Raised, Returned
from rondel.tools.toolbox import OfferedTools

log = logging.getLogger("rondel")

_MOST_SECONDS, _LEAST_SECONDS = 60, 1
WITHHELD = "The tool ran, and any effect that it had stands. Its result is withheld: a check of it failed."


class Unanswerable(BaseException):
    """The code needs `ctx.deps`, which a replay lacks. No `except Exception` of its own stops this."""


class _Failed(NamedTuple):
    code: UserFunction
    error: BaseException


class UserCode:
    """For one run. `key` is the run whose idempotency keys it uses."""

    def __init__(self, journal: Journal, executor: Executor, deps: Any, secrets: Secrets, key: str) -> None:
        self._journal, self._state = journal, journal.state
        self._executor, self._deps, self._secrets, self.key = executor, deps, secrets, key

    def context(self, *about: object) -> ToolContext:
        return tool_context(self._state, self._deps, digest(self.key, *about), self._secrets)

    async def brief(
        self, agent: AgentSettings, offered: OfferedTools, asked: AgentSettings
    ) -> Briefing | End:
        """Before an agent's first request. The one that was `asked` is heard in every turn."""
        hooks = dict.fromkeys(() if self._state.started else asked.hook_methods.before_run, asked)
        hooks |= {hook: agent for hook in agent.hook_methods.before_run if hook not in hooks}
        conditional = [tool for tool in offered.tools.values() if tool.condition]
        methods, conditions = agent.hook_methods, [tool.condition for tool in conditional if tool.condition]
        first = [*hooks, *agent.instruction_functions, *conditions]
        code = [
            one.source_digest for one in (*first, *methods.before_leg, *methods.after_leg, *agent.validators)
        ]
        if not first:
            return Briefing(offered.preamble, code=code)
        await self._journal.flush()
        times_added = self._secrets.times_added
        for hook, owner in hooks.items():
            if end := await self.before_run(owner, hook):
                return end
        if isinstance(personal := await self.instructions(agent), End):
            return personal
        allowed = [tool.name for tool in conditional if await self.offers(agent, tool)]
        declares = self._secrets.times_added > times_added
        return Briefing(_with_only(offered, allowed), personal, code=code, declares_secrets=declares)

    async def declare_secrets_again(self, *agents: AgentSettings) -> None:
        """No secret is stored, so a run that is resumed learns them from the code that it began with."""
        for agent in dict.fromkeys(agents) if self._state.declares_secrets else ():
            for hook in agent.hook_methods.before_run:
                await self._call(agent, hook, self._state.input or "")
            for function in agent.instruction_functions:
                await self._call(agent, function)

    async def before_run(self, agent: AgentSettings, hook: UserFunction) -> End | None:
        failed = await self._objection(agent, [hook], self._state.input or "")
        return failed and self._end(failed)

    async def before_message(self, text: str, *agents: AgentSettings) -> End | None:
        """Steering and answers are shown to `before_run` too, or they would be a way round it."""
        for hook, agent in {hook: one for one in agents for hook in one.hook_methods.before_run}.items():
            if failed := await self._objection(agent, [hook], text, about=text):
                return self._end(failed)
        return None

    async def instructions(self, agent: AgentSettings) -> str | End:
        texts = []
        for function in agent.instruction_functions:
            if isinstance(text := await self._text_from(agent, function), _Failed):
                return self._end(text)
            texts.append((text or "").strip())
        return self._secrets.redact("\n\n".join(filter(None, texts)))

    async def offers(self, agent: AgentSettings, tool: Tool[..., Any]) -> bool:
        """A replay overrides this, and not the check before each call, which also uses `_holds`."""
        return await self._holds(agent, tool)

    async def _holds(self, agent: AgentSettings, tool: Tool[..., Any]) -> bool:
        assert tool.condition
        answer = await self._call(agent, tool.condition)
        if isinstance(answer, _Failed):
            self._log(answer, f"so {tool.name} is not available")
        return not isinstance(answer, _Failed) and bool(answer)

    async def before_leg(self, agent: AgentSettings, call: Checked) -> Finished | None:
        """The result of a leg that may not start."""
        leg, tool, hooks = call.leg, call.tool, agent.hook_methods.before_leg
        if not (hooks or tool.condition):
            return None
        await self._journal.flush()  # The reply is paid for, and the user's code is about to run.
        if tool.condition and not await self._holds(agent, tool):
            return _denial(leg, f"The tool {tool.name} is no longer available.")
        if not (failed := await self._objection(agent, hooks, _info(call), about=call.fingerprint)):
            return None
        if isinstance(failed.error, Refuse | Retry):
            return _denial(leg, str(failed.error) or "A rule refuses this call.")
        self._log(failed, f"so a call of {tool.name} is denied")
        return _denial(leg, "A check of this call failed.", traceback_of(failed.error, self._secrets))

    def reviews(self, agent: AgentSettings, leg: Leg) -> bool:
        return bool(agent.hook_methods.after_leg) and not own_tools.named(
            self._state.shown.loaded, leg.call.name
        )

    async def after_leg(self, agent: AgentSettings, call: Checked, result: Finished) -> Finished:
        """Each hook sees what the one before it left. Legs end side by side, so this writes nothing."""
        entry, hooks = result.entry, agent.hook_methods.after_leg
        text = original = self._secrets.redact(entry.text)
        trace = None
        for hook in hooks:
            other = await self._text_from(agent, hook, _info(call), text, about=call.fingerprint)
            entry.rewritten |= other is not None
            if isinstance(other, _Failed) and isinstance(other.error, Refuse):
                text = f"{WITHHELD} {other.error}".strip()
            elif isinstance(other, _Failed):
                self._log(other, f"so a result of {call.tool.name} is withheld")
                # Its message may quote the very result that it was to keep out of the journal.
                text, trace = WITHHELD, traceback_of(other.error, self._secrets, messages=False)
            elif other is not None:
                text = other
            if isinstance(other, _Failed):
                break
        entry.rewritten_by = code_digest(hooks) if entry.rewritten else None
        if text == original:
            return result
        frames = entry.traceback and _frames_in(entry.traceback)
        if result.attached or entry.outputs:  # They may hold what the hook took out of the text.
            entry.flags, entry.outputs, entry.about_outputs = [*entry.flags, "files_dropped"], (), ""
        return Finished(
            dataclasses.replace(entry, text=text, value=None, images=(), traceback=trace or frames)
        )

    async def validate(self, agent: AgentSettings, output: Any) -> Malformed | End | None:
        await self._journal.flush()
        if not (
            failed := await self._objection(agent, agent.validators, output, about=len(self._state.passes))
        ):
            return None
        if isinstance(failed.error, Retry):
            return Malformed(str(failed.error) or "The answer was not accepted.")
        return self._end(failed)

    def _end(self, failed: _Failed) -> End:
        if isinstance(failed.error, Refuse):
            return End(
                "refused", "policy", error=self._secrets.redact(str(failed.error)) or "This was refused."
            )
        self._log(failed, "so the run fails")
        error = self._secrets.redact(f"{failed.code.name} failed. {for_the_model(failed.error)}")
        return End("failed", "policy", error=error, traceback=traceback_of(failed.error, self._secrets))

    def _log(self, failed: _Failed, so: str) -> None:
        # The error's message may quote a person, and erasure does not reach a log.
        kind = type(failed.error).__name__
        log.warning("%s: %s raised %s, %s.", self._state.identity.id, failed.code.name, kind, so)

    async def _objection(
        self, agent: AgentSettings, checks: Sequence[UserFunction], value: Any, about: object = None
    ) -> _Failed | None:
        """The first of the checks that raises."""
        unanswered, original = None, repr(value)
        for check in checks:
            try:
                answer = await self._call(agent, check, value, about=about)
            except Unanswerable as error:
                unanswered = error
                continue
            if answer is False:  # Whoever wrote that meant no.
                return _Failed(check, TypeError("It returned False. To say no, raise Refuse or Retry."))
            if answer is not True and type(answer) is type(value) and repr(answer) != original:
                why = "It returned another value, but a check cannot edit. To say no, raise Refuse or Retry."
                return _Failed(check, TypeError(why))
            if isinstance(answer, _Failed):
                return answer
        if unanswered:
            raise unanswered
        return None

    async def _text_from(
        self, agent: AgentSettings, code: UserFunction, *values: Any, about: object = None
    ) -> str | _Failed | None:
        answer = await self._call(agent, code, *values, about=about)
        if answer is None or isinstance(answer, str | _Failed):
            return answer
        return _Failed(code, TypeError(f"It must return text or None, not {type(answer).__name__}."))

    async def _call(
        self, agent: AgentSettings, code: UserFunction, *values: Any, about: object = None
    ) -> Any:
        """What the code returns, or a `_Failed`."""
        if code.takes_ctx:
            ctx = self.context(self._state.depth and self._state.identity.id, code.name, about)
            values = (*values, dataclasses.replace(ctx, agent=agent.name))
        seconds = min(_MOST_SECONDS, max(_LEAST_SECONDS, self._state.seconds_left(time.time())))
        ending = await self._executor.start(functools.partial(code.function, *values), seconds)
        if isinstance(ending, Returned):
            return ending.value
        if not isinstance(ending, Raised):
            return _Failed(code, TimeoutError(f"It did not return within {seconds:.0f} seconds."))
        if isinstance(ending.error, Unanswerable):
            raise ending.error
        return _Failed(code, ending.error)


def _with_only(offered: OfferedTools, allowed: Iterable[str]) -> Preamble:
    """The tools that everyone gets come first, so that all requests start alike."""
    told = {one["name"]: one for one in offered.preamble.tools}
    names = [*(name for name, tool in offered.tools.items() if not tool.condition), *allowed]
    if names == list(told):
        return offered.preamble
    return dataclasses.replace(offered.preamble, tools=[told[name] for name in names])


def _info(call: Checked) -> LegInfo:
    arguments = copy.deepcopy(call.arguments)
    return LegInfo(id=call.leg.id, tool=call.tool.name, effect=call.tool.effect, arguments=arguments)


def _denial(leg: Leg, why: str, traceback: str | None = None) -> Finished:
    result = finished(leg, "denied", f"Not run. {why}")
    result.entry.refused, result.entry.traceback = True, traceback
    return result


def _frames_in(traceback: str) -> str:
    """Without the error's message, which is the result that a hook has replaced."""
    return "\n".join(line for line in traceback.splitlines() if line.startswith('  File "'))
