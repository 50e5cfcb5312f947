"""A sub-agent's run: a thread of its own, under its parent's identity, flags, budget and claim."""

import time
from decimal import Decimal
from typing import Any

from rondel.common.ids import digest, new_id
from rondel.core.costs.budget import Budget
from rondel.core.ending import Finished, child_result
from rondel.core.entries import Fork, Identity, RunQueued
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.ring.context import Context
from rondel.ring.legs.untrusted import Provenance
from rondel.settings.agent import AgentSettings
from rondel.settings.workflow import as_text
from rondel.turn.session import answer_of

# A sub-agent gets this share of the time left. The rest is for its parent to answer in.
_SHARE_OF_TIME = 0.9


def child_of(
    state: RunState, leg: Leg, agent: AgentSettings, context: Context, key: str
) -> tuple[Identity, RunQueued]:
    """Who the child is, and its first entry. `agent` is the child's, and `key` is `UserCode.key`."""
    assert leg.child
    task = as_text(leg.arguments["input"])
    siblings = sum(bool(state.legs[id].child) for id in leg.group)
    queued = RunQueued(
        seq=1,
        at=time.time(),
        parent=state.identity.id,
        depth=state.depth + 1,
        flags=state.shared_flags,
        untrusted=leg.marked_by,
        handed_down=Provenance(state, context).to_hand_down(task) if leg.marked_by else {},
        budget=(leg.step and leg.step.budget) or _allowance(state, agent.budget, siblings),
        fork=state.fork and Fork(state.fork.of, state.fork.at),
        origin=_origin(state, leg, agent, key),
        by_user=state.by_user,
        in_group=state.in_group,
        batch=state.batch,
        input=task,
        context=state.context,
        risky_calls=state.risky_calls.to_json(),
        done_before=state.done_before,
        attachments=state.attachments,
    )
    return state.identity._replace(id=leg.child, agent=agent.name, thread=new_id("thr")), queued


def _origin(state: RunState, leg: Leg, agent: AgentSettings, key: str) -> str | None:
    """Each step's sub-agent, and each call of a workflow, has idempotency keys of its own."""
    if leg.step or agent.is_workflow:
        return digest(key, leg.id if leg.step else leg.fingerprint)
    return state.origin


def result_of(leg: Leg, child: RunState) -> Finished:
    result = child_result(leg, child)
    if child.citations:
        result.text = answer_of(child)
    return Finished(result)


def _allowance(state: RunState, own: Budget, siblings: int) -> Budget:
    """A pass's sub-agents and their parent get equal shares of what is left, so no sum can pass it."""
    budget, usage, shares = state.budget, state.usage, siblings + 1
    tokens = usd = None
    if state.tokens_left is not None:
        tokens = max(1, state.tokens_left // shares)
    if budget.usd is not None:
        usd = Decimal(0) if usage.usd is None else max(Decimal(0), budget.usd - usage.usd) / shares
    return Budget(
        passes=min(own.passes, budget.passes),
        tokens=_least(own.tokens, tokens),
        usd=_least(own.usd, usd),
        seconds=min(own.seconds, max(0.001, state.seconds_left(time.time()) * _SHARE_OF_TIME)),
    )


def _least(*caps: Any) -> Any:
    return min((cap for cap in caps if cap is not None), default=None)
