"""Checks a fork and stores it as a run. ring/starting/fork.py has what a worker then does with it."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rondel.common import checks, limits
from rondel.common.errors import ConfigError, Conflict
from rondel.common.ids import new_id
from rondel.core.entries import Fork
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.deployment.models import AgentModels, require_price
from rondel.intake import submission
from rondel.models.endpoint import Endpoint
from rondel.replay.replaying import whole
from rondel.ring.starting.copies import before, last_pass_to_fork_at
from rondel.service.base import database_of, parts_of
from rondel.service.runtime import Service
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant
from rondel.store.journals import files, recordings, runs
from rondel.store.journals.runs import Where


async def fork(
    runtime: Service,
    id: str,
    *,
    at: int,
    model: str | None = None,
    instructions: str | None = None,
    results: Mapping[str, str] | None = None,
    user: str | None = None,
    tenant: str | None = None,
) -> Run[Any]:
    """Starts a new run that keeps the passes before `at`, and asks the model again from there.

    `model` is a name, so that any worker can find it. `results` gives other text for kept legs, by their ids,
    such as "1.1". Returns the queued run, as `submit` does.
    """
    original = await whole(runtime, id, user, tenant, "forked")
    then, db, parts = original.state, database_of(runtime), parts_of(runtime)
    if then.is_workflow:
        raise Conflict(f"{id} is a workflow's run, which has no pass to fork at. Retry it, or start it anew.")
    _check_pass(then, checks.whole("at", at))
    if await db.read(recordings.holds_forgotten, original):
        raise Conflict(
            f"The run {id} cannot be forked: it was shown something that has since been forgotten or "
            "corrected, and a fork would show that to a model again. It can still be replayed."
        )
    who = then.identity._replace(id=new_id("run"), thread=new_id("thr"))
    parts.name_of(who.agent)
    rules = await parts.tenancy.find(who.tenant)
    if (model := submission.name("model", model)) and (endpoint := parts.work.model_named(model, rules)):
        _check_model(endpoint, runtime.agents[who.agent], rules)

    kept = RunState.fold(then.identity, before(original, at))
    changes = {
        "instructions": None if instructions is None else _text("instructions", instructions),
        "agent": None if instructions is None or kept.shown.agent == who.agent else kept.shown.agent,
        "results": _results(kept, {} if results is None else results) or None,
    }
    labels, attached = await db.read(lambda tx: files.copies(tx, runs.find(tx, Where(id)), then.files))
    queued = replace(
        then.queued_again(time.time(), labels),
        fork=Fork(id, at, then.fork.history_of if then.fork else id, model),
        fork_changes={name: value for name, value in changes.items() if value is not None},
        retried_turns=then.retried_turns,
        in_group=then.in_group,
        untrusted=then.input_sources,
        risky_calls=kept.risky_calls.to_json(),
    )
    return parts.view((await parts.work.submit(db, who, queued, None, attached, tenant=rules)).state)


def _check_pass(then: RunState, at: int) -> None:
    id = then.identity.id
    if then.parent:
        raise Conflict(f"{id} is a sub-agent's run. Fork the run that it works for, {then.parent}.")
    if not then.started:
        raise Conflict(f"The run {id} has not started, so there is nothing to fork. It is {then.status}.")
    if at > (most := last_pass_to_fork_at(then)):
        choices = "pass 1 only" if most == 1 else f"passes 1 to {most}"
        raise ConfigError(f"The run {id} can be forked at {choices}, not at {at}.")


def _check_model(endpoint: Endpoint, agent: AgentSettings, tenant: Tenant) -> None:
    if agent.budget.usd is not None or agent.spend or tenant.spend:
        require_price("This fork", [AgentModels([endpoint], [], {})])


def _results(kept: RunState, given: object) -> dict[str, str]:
    legs = list(kept.legs)
    results = checks.table("results", given)
    for leg in results:
        if leg not in legs:
            raise ConfigError(
                f"The fork keeps no leg {leg[:100]!r}, so its result cannot be edited. "
                f"Fork at a pass after the call. The legs that it keeps: {', '.join(legs) or 'none'}."
            )
    return {leg: _text(f"The result of {leg}", text) for leg, text in results.items()}


def _text(name: str, value: object) -> str:
    if len(text := checks.text(name, value)) > limits.INPUT_CHARS:
        raise ConfigError(f"{name} may have at most {limits.INPUT_CHARS:,} characters.")
    return text
