"""One go at one case: a new person, their turns, and the checks on each."""

import time
from typing import NamedTuple

from rondel.common.ids import new_id
from rondel.core.run import Run
from rondel.evaluation.cases import Case, CaseTurn
from rondel.evaluation.expect import Called, TurnResult
from rondel.evaluation.results import Trial
from rondel.evaluation.stage import Scene, Stage
from rondel.intake import submission
from rondel.runtime import Runtime
from rondel.service.base import parts_of
from rondel.service.evals import has_learned, run_as_webhook
from rondel.tools.execute import Executor

_CAPPED = "The dollar cap left no room to finish it."


class TrialRunner(NamedTuple):
    runtime: Runtime
    stage: Stage
    executor: Executor
    agent: str
    tenant: str | None

    async def play(self, case: Case, repeat: int) -> Trial:
        runtime, trial, start = self.runtime, Trial(case.name, repeat), time.monotonic()
        person, thread = new_id("eval"), new_id("thr")
        if case.profile:
            await runtime.memory.set_profile(case.profile, user=person, tenant=self.tenant)
        if case.memory:
            await runtime.memory.add(case.memory, user=person, tenant=self.tenant)
        for number, turn in enumerate(case.turns, 1):
            thread = new_id("thr") if turn.new_thread else thread
            self.stage.scenes[person] = scene = Scene(case.user, turn.stand_ins)
            run = await self._to_rest(turn, person, thread)
            trial.turns.append(seen := TurnResult(run, await self._calls(run.id)))
            # The write-back is waited for, so that what the next turn remembers is no matter of speed.
            is_last = number == len(case.turns)
            if run.reason == "spend_cap" or not (is_last or await has_learned(runtime, run)):
                trial.capped = True
                trial.problems.append(_CAPPED)
                break
            where = f"turn {number}, " if len(case.turns) > 1 else ""
            for problem in (*scene.problems, *await turn.expect.problems(seen, self.executor)):
                trial.problems.append(where + parts_of(runtime).secrets.redact(problem))
        trial.seconds = time.monotonic() - start
        return trial

    async def _to_rest(self, turn: CaseTurn, person: str, thread: str) -> Run:
        runtime = self.runtime
        run = await self._start(turn, person, thread)
        while run.status == "waiting" and turn.approvals != "wait" and run.approvals:
            for approval in await runtime.approvals(run_id=run.id):
                await (runtime.approve if turn.approvals == "approve" else runtime.deny)(approval.id)
            run = await runtime.wait(run.id)
        return run

    async def _start(self, turn: CaseTurn, person: str, thread: str) -> Run:
        if not turn.untrusted:
            return await self.runtime.run(
                self.agent, turn.input, user=person, tenant=self.tenant, thread=thread, context=turn.context
            )
        who = submission.identity(self.agent, user=person, tenant=self.tenant, thread=thread)
        return await run_as_webhook(self.runtime, who, turn.input, turn.context)

    async def _calls(self, run_id: str) -> list[Called]:
        """In the order in which they were written, each sub-agent's after the call that gave it its task."""
        legs: dict[str, Called] = {}
        children: dict[str, str] = {}
        for event in await self.runtime.journal(run_id):
            data = event.data
            if event.type in ("approval.requested", "leg.started", "leg.finished") and "via" not in data:
                outcome = data.get("outcome", "waiting")
                legs[data["leg"]] = Called(data["tool"], data["arguments"], outcome, data.get("result"))
                if "child" in data:
                    children[data["leg"]] = data["child"]
        calls = []
        for leg in sorted(legs, key=lambda leg: [*map(int, leg.split("."))]):
            calls += [legs[leg], *(await self._calls(children[leg]) if leg in children else ())]
        return calls
