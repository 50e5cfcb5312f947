"""Runs a suite against each model or configuration in turn, in a database that keeps nothing."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError, nearest
from rondel.config import Config
from rondel.deployment.models import PriceUnknown
from rondel.evaluation.allowance import Allowance
from rondel.evaluation.cases import Suite
from rondel.evaluation.results import Score, Trial, total
from rondel.evaluation.stage import Stage
from rondel.evaluation.trials import TrialRunner
from rondel.runtime import Runtime
from rondel.service.operating.databases import MEMORY
from rondel.settings.agent import MEMORY_TOOLS, AgentSettings, under
from rondel.settings.tenant import Region
from rondel.tools.execute import Executor
from rondel.tools.site import site_of


class Variant(NamedTuple):
    """`model` is a name or a `Model`, in place of the agent's."""

    name: str
    config: Config
    model: Any = None


class _Candidate:
    """A variant, loaded. All that could reach the real database or send anything out is left behind here."""

    def __init__(self, variant: Variant, suite: Suite) -> None:
        config, self.name = variant.config, variant.name
        if suite.agent is None and len(config.require_agents()) > 1:
            names = ", ".join(config.agent_names)
            raise ConfigError(
                f"Choose an agent with --agent, or in the eval file. {config.name} has: {names}."
            )
        config.choose_region(None, suite.tenant)
        given = {"db": MEMORY, "model": variant.model, "triggers": [], "otel": None, "drain_seconds": 0}
        given["fleet"] = None
        self._arguments = config.runtime_arguments(given, only=suite.agent or config.agent_names[0])
        self._arguments["regions"] = [_unstored(region) for region in self._arguments["regions"]]
        with site_of(config.db) as site:
            self.stage = Stage(suite.live, site.private)
        self._arguments["agents"] = staged = [self.stage.agent(one) for one in self._arguments["agents"]]
        self.root = staged[0]
        self.agents = under(self.root, {agent.name: agent for agent in staged})

    def runtime(self, allowance: Allowance) -> Runtime:
        self.root.spend = allowance  # A sub-agent spends its root's money.
        try:
            return Runtime(**self._arguments)
        except PriceUnknown as error:
            if not allowance:
                raise
            raise ConfigError(f"{error} An eval has a cap of its own, which --usd none removes.") from None


def _unstored(region: Region) -> Region:
    region = copy.copy(region)
    region.db = MEMORY
    return region


async def evaluate(
    suite: Suite, variants: Sequence[Variant], on_trial: Callable[[Trial], None] = lambda _: None
) -> list[Score]:
    candidates = [_Candidate(variant, suite) for variant in variants]
    # Equal shares, so that the first cannot starve the second.
    share = None if suite.usd is None else suite.usd / len(candidates)
    for candidate in candidates:
        candidate.runtime(Allowance(share))  # What is wrong with the last is said before the first spends.
    remembers = any(one.memory for candidate in candidates for one in candidate.agents)
    if any(case.memory for case in suite.cases) and not remembers:
        raise ConfigError(
            f"{suite.name} gives memories, but the agent would not see them. Set memory = true."
        )

    scores = []
    for number, candidate in enumerate(candidates, 1):
        # A toolset says what it offers only once it is open.
        unopened = any(agent.toolsets for later in candidates[number:] for agent in later.agents)
        scores.append(await _score(suite, candidate, share, on_trial, [] if unopened else candidates))
    return scores


async def _score(
    suite: Suite,
    candidate: _Candidate,
    cap: Decimal | None,
    on_trial: Callable[[Trial], None],
    every: Sequence[_Candidate],
) -> Score:
    score = Score(candidate.name)
    plan = [(case, repeat) for repeat in range(1, suite.repeat + 1) for case in suite.cases]
    done: dict[int, Trial] = {}

    async def play(runner: TrialRunner, allowance: Allowance, pending: list[int]) -> None:
        while pending and not allowance.lapsed:
            trial = await runner.play(*plan[at := pending.pop()])
            if not allowance.lapsed:
                done[at] = trial
                on_trial(trial)

    # Once, unless the allowance lapses.
    while pending := [at for at in reversed(range(len(plan))) if at not in done]:
        allowance = Allowance(None if cap is None else max(Decimal(0), cap - (score.usd or 0)))
        executor = Executor()
        async with candidate.runtime(allowance) as runtime:
            if every:
                _check_tools(suite, every)
            runner = TrialRunner(runtime, candidate.stage, executor, candidate.root.name, suite.tenant)
            width = min(suite.concurrency, len(pending))
            tasks = [asyncio.create_task(play(runner, allowance, pending)) for _ in range(width)]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                await executor.close()
            await runtime.idle()
            spent = [None if row["unpriced"] else Decimal(row["usd"]) for row in await runtime.spend()]
            score.usd = total([score.usd, *spent])
    score.trials = [done[at] for at in sorted(done, key=lambda at: (at % len(suite.cases), at))]
    return score


def _check_tools(suite: Suite, candidates: Sequence[_Candidate]) -> None:
    """Checks the tools that the file names.

    A misspelt one would be a check that cannot fail, or a stand-in that lets the real tool run.
    """
    agents: list[AgentSettings] = [agent for candidate in candidates for agent in candidate.agents]
    replaceable = {name for candidate in candidates for name in candidate.stage.replaceable}
    known = replaceable | {name for agent in agents for name in agent.tools}
    known |= set(MEMORY_TOOLS if any(agent.memory for agent in agents) else ())
    if unknown := sorted(suite.tools - known):
        raise ConfigError(
            f"{suite.name} names a tool {unknown[0]!r}, which the agent lacks. {nearest(unknown[0], known)}"
        )
    if fixed := sorted(
        {name for case in suite.cases for turn in case.turns for name in turn.stand_ins} - replaceable
    ):
        raise ConfigError(
            f"{suite.name}: {fixed[0]} can have no stand-in. Stand in for a sub-agent's own tools, and give "
            "the memory tools a starting memory."
        )
