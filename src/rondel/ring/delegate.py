"""A sub-agent's run: a thread of its own, under its parent's identity, flags, budget and claim."""

import time
from decimal import Decimal
from typing import Any

from rondel.common.ids import new_id
from rondel.core.budget import Budget
from rondel.core.ending import End
from rondel.core.journal import Entry, Identity
from rondel.core.state import Leg, RunState
from rondel.ring.crew import Crew
from rondel.store.journals import commit, journal, queue, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction

# The rest is for the parent to answer in.
_SHARE_OF_TIME = 0.9


def child_of(state: RunState, leg: Leg, crew: Crew, siblings: int) -> tuple[Identity, Entry]:
    """Who the child is, and its first entry. `crew` is the child's."""
    assert leg.child
    who = state.identity._replace(id=leg.child, agent=crew.agent.name, thread=new_id("thr"))
    data = {
        "parent": state.identity.id,
        "depth": state.depth + 1,
        "flags": list(state.flags),
        "budget": _allowance(state, crew.agent.budget, siblings).to_json(),
        **({"fork": {"of": state.fork.of, "at": state.fork.at}} if state.fork else {}),
        **({"origin": state.origin} if state.origin else {}),
    }
    body = {
        "input": str(leg.arguments["input"]),
        "context": state.context,
        "caution": state.caution.to_json(),
        **({"done_before": state.done_before} if state.done_before else {}),
    }
    return who, Entry(1, "run.queued", time.time(), data, body)


def abandon(tx: Transaction, parent: RunRef, epoch: int, id: str) -> RunState | None:
    """Ends the run of a sub-agent that its parent may no longer use."""
    child = runs.child(tx, parent, id)
    if child is None:
        return None
    queue.lock(tx, parent.top)
    journal.fence(tx, parent, epoch)
    return commit.end(tx, child, End("cancelled"))[0]


def _allowance(state: RunState, own: Budget, siblings: int) -> Budget:
    """A pass's sub-agents and their parent get equal shares of what is left, so no sum can pass it."""
    budget, usage, shares = state.budget, state.usage, siblings + 1
    tokens = usd = None
    if budget.tokens is not None:
        tokens = max(1, (budget.tokens - usage.input_tokens - usage.output_tokens) // shares)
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
