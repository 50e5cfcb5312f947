"""One budget for a whole workflow: each sub-agent is lent a part of what is left, until it ends."""

import time
from dataclasses import replace
from decimal import Decimal

from rondel.core.costs.budget import Budget
from rondel.core.state import RunState

# A smaller share may not hold one call's worst case, so further sub-agents wait for their turn.
_MOST_SHARES = 8


def share_for(state: RunState, own: Budget, branches: int) -> Budget | None:
    """None if the agent must wait for another to end. `branches` is how many may want a share at once."""
    budget, used = state.budget, state.usage
    seconds = min(own.seconds, max(0.001, state.seconds_left(time.time())))
    share = replace(own, passes=min(own.passes, budget.passes), seconds=seconds)
    if budget.usd is None and budget.tokens is None:
        return share
    lent = [(leg.step.budget, leg.child_usage) for leg in state.open_legs if leg.step and leg.step.budget]
    parts, is_turn = max(1, min(branches, _MOST_SHARES) - len(lent)), len(lent) < _MOST_SHARES
    if budget.usd is not None:
        held = sum((its.usd or 0) - (charged.usd or 0) for its, charged in lent)
        free = Decimal(0) if used.usd is None else max(Decimal(0), budget.usd - used.usd - held)
        if lent and not (free and (is_turn or (own.usd is not None and own.usd <= free))):
            return None
        share = replace(share, usd=min(free / parts, free if own.usd is None else own.usd))
    if state.tokens_left is not None:
        holds = sum((its.tokens or 0) - charged.input_tokens - charged.output_tokens for its, charged in lent)
        left = state.tokens_left - holds
        if lent and not (left > 0 and (is_turn or (own.tokens is not None and own.tokens <= left))):
            return None
        share = replace(share, tokens=max(1, min(left // parts, own.tokens or left)))
    return share
