"""Stage 8, guard out: the guard for one of a run's replies, and the sources that its answer cites."""

import functools
from typing import Any

from rondel.core.secrets import Secrets
from rondel.core.state import RunState
from rondel.guard.outgoing import Guard, Rules

_EXCERPT_CHARS = 500

rules_for = functools.lru_cache(256)(Rules)


class _Markers:
    """Listed only if a reply has one, because a long run has many."""

    def __init__(self, state: RunState) -> None:
        self._state = state

    @functools.cached_property
    def _all(self) -> set[str]:
        state = self._state
        return {*(state.packed.data["items"] if state.packed else ()), *state.marked_legs()}

    def __contains__(self, marker: object) -> bool:
        return marker in self._all


def guard_for(state: RunState, instructions: str, secrets: Secrets) -> Guard:
    markers = _Markers(state)
    if "injection" not in state.flags:
        return Guard(rules_for(secrets, instructions), markers=markers)
    # A sub-agent's input is its parent's model's words, not a person's.
    said = [] if state.parent else [state.input or ""]
    said += [message["content"] for message in state.given_history if message["role"] == "user"]
    allowed = "\n".join([*said, state.pack_text])
    return Guard(rules_for(secrets, instructions), markers=markers, flagged=True, allowed=allowed)


def citations(state: RunState, cited: list[str], guard: Guard) -> list[dict[str, Any]]:
    sources = [{"marker": marker, **_source(state, marker)} for marker in cited]
    # Guarded before it is cut, because the start of a credential would not be known for one.
    return [one | {"text": guard.text(one["text"][: 4 * _EXCERPT_CHARS])[:_EXCERPT_CHARS]} for one in sources]


def _source(state: RunState, marker: str) -> dict[str, Any]:
    if leg := state.marked_legs().get(marker):
        return {"kind": "tool", "id": leg.id, "source": leg.call.name, "text": leg.text}
    assert state.packed and state.packed.body
    chosen = state.packed.data["items"][marker]
    return {"kind": chosen["kind"], "id": chosen["id"], **state.packed.body["items"][marker]}
